"""`ncclwatch trace` on one node."""

import gzip
import json

import pytest

from harness import SHORT_TIMERS, paths
from harness.cli import User, can_switch_user
from harness.handmade import Clients
from harness.terminal import Terminal
from harness.traces import PROBLEMS, Trace, ask_perfetto, wait_for_trace

HEALTHY = "*: 3x allreduce 1 f32\n*: sync; hold"
STUCK = "*: allreduce 1 f32; sync\n0: allgather 8 f32; allreduce 2 f32; allreduce 3 f32; sync\n1: hold"
VARIED = """
*: 70x allreduce 256 f32
*: sync; allgather 8 bf16 stream=1; sync
0: group_start; send 4 f32 1; recv 8 f32 1; group_end
1: group_start; recv 4 f32 0; send 8 f32 0; group_end
*: sync; capture; reducescatter 16 f32; end_capture step
*: 20x replay step
*: sync; broadcast 1 u8; sync; hold
"""


@pytest.fixture
def daemon(start_daemon):
    return start_daemon(*SHORT_TIMERS, "--unwind", "false")


@pytest.fixture
def user(processes, daemon):
    return User(processes, daemon.socket)


def is_stuck(trace):
    return trace.names(0, "thread")[-3:] == ["AllGather (unfinished)"] + ["AllReduce (unfinished)"] * 2


def test_a_running_job_with_streams_groups_and_replays(processes, start_daemon, job):
    daemon = start_daemon("--stall-after", "1h")
    user = User(processes, daemon.socket)
    name = 'sft "\\\x1b[2J</script>é'
    job(2, daemon.socket, env={"SLURM_JOB_ID": "48211", "SLURM_JOB_NAME": name}).play(VARIED)
    (user.home / "48211").touch()  # A job goes before a file of its name.

    def is_whole(trace):
        is_timed = any(
            each["args"]["exact_length"] for each in trace.on(0, "stream 1") if each["name"] == "AllReduce"
        )
        return is_timed and all("Broadcast" in trace.names(rank, "stream") for rank in (0, 1))

    trace = wait_for_trace(user, is_whole, "48211")
    trace.check_with_perfetto()
    assert (trace.processes, trace.stderr) == (["rank 0 (node)", "rank 1 (node)"], "")
    assert (trace.about["job"], trace.about["name"]) == ("48211", name)
    assert trace.about["exactness"] in " ".join(user.cli("trace", "--help").stdout.split())
    assert not user.dump_dir.exists()
    assert not daemon.incidents()

    group = "Send + Recv (2 operations)"
    assert trace.names(0, "stream 1") == ["AllReduce"] * 70 + [group, "Broadcast"]
    assert trace.names(0, "stream 2") == ["AllGather"]
    assert trace.names(0, "thread") == ["Init"] + ["AllReduce"] * 70 + ["AllGather", group, "Broadcast"]
    *eager, transfers, _ = (each["args"] for each in trace.on(0, "stream 1"))
    assert [(args["seq"], args["bytes"]) for args in eager] == [(seq, 1024) for seq in range(1, 71)]
    assert all(args["source"].startswith("rank.py:") for args in eager)
    assert (transfers["bytes"], [each["bytes"] for each in transfers["operations"]]) == (48, [16, 32])
    assert {args["exact_length"] for args in eager} == {True, False}

    replays = trace.on(0, "graph replays")
    assert [(each["args"]["seq"], each["args"]["exact_length"]) for each in replays] == [
        (seq, True) for seq in range(1, 21)
    ]


def test_a_hang_live_and_from_its_dump(user, daemon, job):
    job(2, daemon.socket).play(STUCK)
    incident = daemon.wait_for_incident("critical")
    dumps = (incident["id"], incident.folder, incident.folder / "incident.json", daemon.dump_dir)
    traces = [wait_for_trace(user, is_stuck), *(wait_for_trace(user, is_stuck, dump) for dump in dumps)]
    for trace in traces:
        _, running, queued = trace.on(0, "stream")
        assert (running["track"], running["args"]["unfinished"]) == ("stream 1", "started on the GPU")
        assert (queued["track"], queued["args"]["bytes"]) == ("stream 1, next in line", 8)
        assert running["end"] == queued["end"] == max(each["end"] for each in trace.slices)
        assert trace.names(1, "") == ["Init", "AllReduce", "AllReduce"]
    for trace in traces[:2]:
        trace.check_with_perfetto()


def test_timed_launches_get_their_length_and_replays_of_one_read_their_order(user, daemon, job):
    job(2, daemon.socket).play(HEALTHY)
    wait_for_trace(user, lambda trace: trace.names(0, "stream") == ["AllReduce"] * 3)
    user.json("dump")
    (file,) = user.dump_dir.glob("*/incident.json")
    dump = json.loads(file.read_text())
    model = dump["ranks"][0]["operations"][-1]

    def launch(number, started, completed, length, **more):
        start, end = (f"2026-01-01T00:00:00.{ms:03}000Z" for ms in (started, completed))
        times = {"entered_at": start, "returned_at": start, "started_at": start, "completed_at": end}
        return model | times | {"launch": number, "seq": number, "gpu_time_us": length} | more

    replay = {"graph_site": 1, "stream": 0}
    dump["ranks"][0]["operations"] = [
        launch(1, 0, 4, 0),
        launch(2, 10, 14, 2500),
        *(launch(3, 100, 100, 3000, **replay), launch(4, 100, 100, 2000, **replay)),
        launch(5, 100, 200, 7000, **replay),
    ]
    file.write_text(json.dumps(dump))
    trace = Trace(user.cli("trace", file))
    slices = trace.on(0, "stream") + trace.on(0, "graph")
    placed = [(each["ts"] - slices[0]["ts"], each["dur"], each["args"]["exact_length"]) for each in slices]
    assert placed == [
        (0, 4000, False),
        (10000, 2500, True),
        (95000, 3000, True),
        (98000, 2000, True),
        (100000, 7000, True),
    ]


def test_dumps_of_an_older_release(processes):
    user, files = User(processes), sorted(paths.ROOT.glob("tests/system/frozen/v1/dumps/*.json.gz"))
    assert files
    for file in files:
        content = gzip.decompress(file.read_bytes())
        (user.home / "old.json").write_bytes(content)
        assert len(Trace(user.cli("trace", "old.json")).processes) == len(json.loads(content)["ranks"])


def test_one_of_several_jobs_must_be_named(user, daemon, job):
    for number, ranks in (("7", 1), ("8", 2)):
        job(ranks, daemon.socket, env={"SLURM_JOB_ID": number}).play(HEALTHY)
    wait_for_trace(user, lambda trace: len(trace.processes) == 1, "7")
    wait_for_trace(user, lambda trace: len(trace.processes) == 2, "8")
    for arguments, message in (([], "several jobs fit: "), (["9"], 'no job "9" is running; yours are ')):
        result = user.cli("trace", *arguments)
        assert (result.returncode, result.stdout) == (1, "")
        assert message in result.stderr


def test_a_job_under_run_that_two_daemons_watch_is_one_job(user):
    user.run_job(HEALTHY)
    wait_for_trace(user, lambda trace: trace.names(1, "stream") == ["AllReduce"] * 3)


@pytest.mark.skipif(not can_switch_user(), reason="switching users needs root")
def test_another_users_job_is_not_traced(processes, daemon):
    owner, other = (User(processes, daemon.socket, uid) for uid in (61001, 61002))
    owner.run_job(STUCK)
    incident = daemon.wait_for_incident("critical")
    wait_for_trace(owner, is_stuck)
    wait_for_trace(owner, is_stuck, incident["id"])

    for subject in ([], [incident["job"]["key"]], [incident["id"]], [incident.folder]):
        result = other.cli("trace", *subject)
        assert (result.returncode, result.stdout) == (1, "")
    with Clients(daemon.socket, 61002).connect(control=True) as client:
        client.sendall(json.dumps({"command": "trace", "job": incident["job"]["key"]}).encode() + b"\n")
        assert json.loads(client.makefile().readline()) == {"error": "no such job of yours is running"}


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        ([], 1, "no daemon is running at"),
        ([""], 2, "JOB_OR_DUMP is empty"),
        (["nothing"], 1, '"nothing" is neither a readable path nor an incident of yours'),
        (["empty"], 1, "empty holds no incident"),
        (["broken"], 1, "is not JSON"),
        (["broken/incident.json"], 1, "is not JSON"),
    ],
)
def test_a_mistake_is_named(processes, arguments, code, message):
    user = User(processes)
    for folder in ("empty", "broken"):
        (user.home / folder).mkdir()
    (user.home / "broken/incident.json").write_text('{"schema": 1, "id": ')
    result = user.cli("trace", *arguments)
    assert (result.returncode, result.stdout) == (code, "")
    assert message in result.stderr


def test_no_job_and_a_terminal_are_named(processes, user):
    assert "no job of yours is running" in user.cli("trace").stderr
    terminal = Terminal(processes, user)
    terminal.run("ncclwatch trace")
    terminal.wait_for('add "> trace.json"')


@pytest.mark.skipif(not paths.PERFETTO.exists(), reason="`scripts/setup test` installs Perfetto with conda")
def test_perfetto_does_complain_of_a_bad_trace():
    events = [{"ph": "X", "name": "late", "pid": 1, "tid": 2, "dur": 1}]
    assert ask_perfetto(json.dumps({"traceEvents": events}), PROBLEMS) != [[]]
