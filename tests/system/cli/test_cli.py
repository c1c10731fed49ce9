"""`ncclwatch status`, `show`, `dump` and `analyze`."""

import json
import re
import socket
import subprocess

import pytest

from harness import SHORT_TIMERS, paths, wait_for
from harness.cli import SYSTEM_PYTHON, User, can_switch_user, wait_for_output
from harness.daemon import read_incidents

HEALTHY = "*: 3x allreduce 1 f32\n*: sync; hold"
STUCK = "*: allreduce 1 f32; sync\n0: allgather 8 f32; sync\n1: hold; allgather 8 f32"


@pytest.fixture
def user(processes, daemon):
    return User(processes, daemon.socket)


def completed(user):
    return [rank["completed_seq"] for job in user.json("status")["jobs"] for rank in job["ranks"]]


def wait_until_resolved(daemon):
    daemon.wait_for(lambda: {incident["state"] for incident in daemon.incidents()} == {"resolved"})


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["stauts"], 2, "did you mean status?"),
        (["status", "--jsno"], 2, "did you mean --json?"),
        (["run", "--stal-after", "1s", "--", "true"], 2, "did you mean --stall-after?"),
        (["run", "--dump-dir", "--", "true"], 2, "--dump-dir needs a value"),
        (["run", "--"], 2, "COMMAND is required"),
        ([], 2, "subcommand is required"),
        (["status"], 1, "no daemon is running at"),
        (["dump"], 1, "no daemon is running at"),
        (["top"], 1, "no daemon is running at"),
        (["top", "--interval", "2"], 2, '--interval: "2" is not a duration'),
        (["top", "--interval", "0s"], 2, "at least 100ms"),
        (["top", "--count=-1"], 2, '--count: "-1" is not a number'),
        (["show"], 1, "no daemon has an incident of yours"),
        (["show", "nothing"], 1, '"nothing" is neither'),
        (["show", "."], 1, "holds no incident"),
        (["analyze", "nothing"], 1, "nothing"),
    ],
)
def test_a_mistake_is_named(processes, arguments, code, message):
    result = User(processes).cli(*arguments)
    assert (result.returncode, result.stdout) == (code, "")
    assert message in result.stderr


def test_the_manual_has_every_command_and_flag(processes):
    user, manual = User(processes), (paths.ROOT / "docs/cli.md").read_text()
    commands = re.findall(r"^## (\w+)$", manual, re.MULTILINE)
    assert commands == re.findall(r"^  (\w+)  ", user.cli("--help").stdout, re.MULTILINE)
    for command in commands:
        for flag in re.findall(r"^  (--[\w.-]+)", user.cli(command, "--help").stdout, re.MULTILINE):
            assert f"`{flag}" in manual


def test_status_of_a_healthy_job(processes, start_daemon, job):
    daemon = start_daemon("--stall-after", "1h")
    user = User(processes, daemon.socket)
    assert "no jobs" in user.cli("status").stdout
    env = {"SLURM_JOB_ID": "48211", "SLURM_JOB_NAME": "sft\x1b[2J"}
    running = job(2, daemon.socket, env=env).play(HEALTHY)
    wait_for(lambda: completed(user) == [3, 3])

    [status] = user.json("status")["jobs"]
    assert (status["id"], status["incident"]) == ("48211", None)
    assert [rank["pid"] for rank in status["ranks"]] == [rank.pid for rank in running.ranks]
    text = user.cli("status").stdout
    assert "job 48211 (sft\\x1b[2J): 2 of 2 ranks" in text
    assert re.search(rf"^ +1 +{running.ranks[1].pid} +\d +3 +3 +0 .* nothing pending$", text, re.MULTILINE)


def test_status_show_and_analyze_agree_with_the_daemon(user, daemon, job):
    stuck = job(2, daemon.socket).play(STUCK)
    incident = daemon.wait_for_incident("critical")

    [status] = user.json("status")["jobs"]
    assert {"id": incident["id"], "kind": "host_stuck", "culprits": [1]}.items() <= status["incident"].items()
    assert "started AllGather #2" in user.cli("status").stdout
    for subject in (
        [],
        [incident["id"]],
        [incident.folder],
        [incident.folder / "incident.json"],
        [daemon.dump_dir],
    ):
        assert user.json("show", *subject)["id"] == incident["id"]
        assert re.search(
            rf"^CULPRIT +rank 1 (?s:.*){incident.folder}", user.cli("show", *subject).stdout, re.M
        )

    stuck.release()
    wait_until_resolved(daemon)
    assert user.json("show", incident["id"])["state"] == "resolved"
    daemon.process.terminate()
    daemon.process.finish()
    [judged] = user.json("analyze", incident.folder)
    for field in ("kind", "culprits", "operation"):
        assert judged["verdict"][field] == incident["verdict"][field]


def test_analyze_judges_afresh_and_goes_on_past_a_damaged_file(user, daemon, job):
    job(2, daemon.socket).play(STUCK)
    incident = daemon.wait_for_incident("critical")
    incident["verdict"] |= {"kind": "mismatch", "culprits": [0]}
    (user.home / "edited.json").write_text(json.dumps(incident))
    (user.home / "cut.json").write_text(json.dumps(incident)[:100])

    result = user.cli("analyze", "cut.json", "edited.json", "--json")
    [verdict] = [judged["verdict"] for judged in json.loads(result.stdout)]
    assert (verdict["kind"], verdict["culprits"]) == ("host_stuck", [1])
    assert result.returncode == 1
    assert "cut.json" in result.stderr


def test_dump_captures_a_healthy_job_and_raises_nothing(processes, start_daemon, job):
    daemon = start_daemon("--stall-after", "1h")
    user = User(processes, daemon.socket)
    running = job(2, daemon.socket, env={"SLURM_JOB_ID": "48211"}).play(HEALTHY)
    job(1, daemon.socket, env={"SLURM_JOB_ID": "48212"}).play(HEALTHY)
    wait_for(lambda: completed(user) == [3, 3, 3])
    assert re.search('no job "7" is running; yours are 4821., 4821.', user.cli("dump", "7").stderr)

    [made] = user.json("dump", "48211")
    [saved] = read_incidents(user.dump_dir)
    assert made == {"id": saved["id"], "job": "48211", "path": str(saved.folder)}
    assert saved.kind == "none"
    for rank in saved["ranks"]:
        assert [op["seq"] for op in rank["operations"] if op["type"] == "AllReduce"] == [1, 2, 3]
        assert rank["evidence"]["stacks"]
    assert user.json("show")["id"] == saved["id"]

    assert len(user.cli("dump", "--dump-dir", "all").stdout.splitlines()) == 2
    assert len(read_incidents(user.home / "all")) == 2
    assert not daemon.incidents()
    running.release()
    assert running.finish() == [0, 0]


def test_another_terminal_finds_a_private_daemon_and_later_its_dumps(processes):
    user = User(processes)
    run = user.run_job(STUCK, *SHORT_TIMERS)
    incident_id = wait_for_output(run, r"critical incident (\S+)")[1]
    assert [job["incident"]["id"] for job in user.json("status")["jobs"]] == [incident_id]
    assert user.json("show")["id"] == incident_id
    user.json("dump", "--dump-dir", "mine")
    assert [(dump.kind, dump.culprits) for dump in read_incidents(user.home / "mine")] == [
        ("host_stuck", [1])
    ]

    user.release()
    assert run.finish() == 0
    assert user.json("show")["id"] == user.json("show", incident_id)["id"] == incident_id


def control_request_as(uid, daemon, request):
    """What the command would not ask for, since `status` does not list it."""
    client = (
        f"import socket, sys; s = socket.socket({socket.AF_UNIX.value}); s.connect(sys.argv[1]);"
        "s.sendall(sys.stdin.buffer.read()); print(s.makefile().read())"
    )
    command = [SYSTEM_PYTHON, "-c", client, f"{daemon.socket}.ctl"]
    line = json.dumps(request) + "\n"
    return json.loads(subprocess.check_output(command, input=line, text=True, user=uid, cwd="/"))


@pytest.mark.skipif(not can_switch_user(), reason="switching users needs root")
def test_users_see_their_own_jobs_and_nobody_elses(processes, daemon, user):
    owner, other = (User(processes, daemon.socket, uid) for uid in (61001, 61002))
    owner.run_job(STUCK)
    incident = daemon.wait_for_incident("critical")

    for allowed in (owner, user):
        assert [job["uid"] for job in allowed.json("status")["jobs"]] == [61001]
        assert allowed.json("show", incident.folder)["id"] == incident["id"]
    owner.json("dump")
    [own_dump] = read_incidents(owner.dump_dir)
    assert (own_dump.folder / "incident.json").stat().st_uid == 61001

    assert other.json("status")["jobs"] == []
    assert other.cli("dump", incident["job"]["id"]).returncode == 1
    assert "error" in control_request_as(61002, daemon, {"command": "capture", "job": incident["job"]["key"]})
    follow = {"command": "run", "tag": incident["job"]["run_tag"]}
    assert control_request_as(61001, daemon, follow)["notices"]
    assert control_request_as(61002, daemon, follow) == {"notices": [], "used_nccl": False, "kill": False}

    def others_views():
        return [other.cli("show", *subject).stdout for subject in ([], [incident["id"]], [incident.folder])]

    assert others_views() == ["", "", ""]
    owner.release()
    wait_until_resolved(daemon)
    assert others_views() == ["", "", ""]
    assert owner.json("show", incident["id"])["state"] == "resolved"
