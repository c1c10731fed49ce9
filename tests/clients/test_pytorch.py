"""Real PyTorch under torchrun and `ncclwatch run`, on the simulated GPU. train.py holds the scenarios."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from harness import SHORT_TIMERS, paths, wait_for
from harness.daemon import read_incidents
from harness.job import agent_env
from harness.pytorch import simulated_torch_env, torchrun

# One at a time: importing PyTorch three times over keeps two cores busy.
pytestmark = pytest.mark.xdist_group("pytorch")

TRAIN = Path(__file__).with_name("train.py")
RANKS, STEPS = 2, 8


@pytest.fixture(scope="module")
def torch_env(tmp_path_factory):
    return os.environ | simulated_torch_env(tmp_path_factory.mktemp("torch"))


@pytest.fixture
def train(processes, torch_env):
    """Starts a scenario. Without a daemon, `ncclwatch run` starts its own, which dumps to folder/dumps."""

    def start(scenario, daemon=None, launcher_flags=(), **env):
        folder = processes.folder
        flags = [] if daemon else ["--dump-dir", folder / "dumps", *SHORT_TIMERS]
        command = [paths.CLI, "run", *flags, "--", *torchrun(RANKS, *launcher_flags, TRAIN, scenario, folder)]
        env["NCCLWATCH_SOCKET"] = str(daemon.socket if daemon else folder / "absent.sock")
        env["NCCLWATCH_RUNTIME_DIR"] = str(folder)
        return processes.start(command, scenario, env=torch_env | env)

    return start


def page_of(run, dump_dir):
    def pages():
        ended = run.poll() is not None
        found = read_incidents(dump_dir, "critical")
        assert found or not ended, f"the job ended without a page: {read_incidents(dump_dir)}"
        return found

    (page,) = wait_for(pages, "a page")
    return page


def assert_never_alerted(daemon):
    daemon.wait_for(lambda: all(i["state"] == "resolved" for i in daemon.incidents()), "incidents to resolve")
    assert [incident for incident in daemon.incidents() if incident["alerted_at"]] == []


def announced(processes, event):
    return all((processes.folder / f"{event}-{rank}").exists() for rank in range(RANKS))


def test_a_stalled_first_all_gather_is_reported_in_the_jobs_own_output(train, processes):
    run = train("healthy", NCCLSIM_STALL_AT="1")
    page = page_of(run, processes.folder / "dumps")

    assert (page.kind, page.culprits) == ("transport_stuck", [])
    assert page["verdict"]["operation"].items() >= {"type": "AllGather", "seq": 1, "count": 1}.items()
    wait_for(lambda: "\nDUMP " in run.output, "the report")
    for expected in ("transport_stuck", "ranks 0-1", "AllGather #1", "NCCL_P2P_DISABLE=1", "ACS", "IOMMU"):
        assert expected in run.output


@pytest.mark.parametrize(
    ("scenario", "kind", "culprit"),
    [
        ("blocked_rank", "host_stuck", 1),
        ("collective_on_rank_0", "mismatch", 0),
        ("uneven_batches", "rank_gone", 1),
        ("rank_raises", "rank_gone", 1),
        ("fsdp_skips_a_layer", "mismatch", 1),
    ],
)
def test_a_mistake_is_traced_to_its_rank(scenario, kind, culprit, train, daemon):
    page = page_of(train(scenario, daemon), daemon.dump_dir)
    assert (page.kind, page.culprits) == (kind, [culprit])


def test_a_stuck_loader_worker_is_shown_with_its_python_line(train, daemon):
    page = page_of(train("stuck_loader", daemon), daemon.dump_dir)
    assert (page.kind, page.culprits) == ("host_stuck", [1])

    lines = TRAIN.read_text().splitlines()
    stuck_line = next(number for number, line in enumerate(lines, 1) if "# the stuck line" in line)
    daemon.wait_for(lambda: f"train.py:{stuck_line} " in daemon.cli("show", page["id"]).stdout, "the line")


def test_a_healthy_run_is_counted_and_opens_no_incident(train, start_daemon, processes):
    daemon = start_daemon()
    run = train("healthy_then_idle", daemon)
    wait_for(lambda: announced(processes, "trained"), "the last step")

    # DDP's constructor gathers once and broadcasts twice, and its second step broadcasts the bucket order.
    per_rank = {"AllGather": 1, "Broadcast": 4, "AllReduce": STEPS}

    def counts():
        return {name: daemon.total("ncclwatch_operations_total", operation=name) / RANKS for name in per_rank}

    daemon.wait_for(lambda: counts()["AllReduce"] >= STEPS, "the metrics")
    assert counts() == per_rank
    subprocess.run(["promtool", "check", "metrics"], input=daemon.scrape(), text=True, check=True)

    (processes.folder / "released").touch()
    assert run.finish() == 0
    assert daemon.incidents() == []


def test_without_a_daemon_the_job_runs_as_usual(processes, torch_env):
    env = torch_env | agent_env(processes.folder / "absent.sock")
    assert processes.start(torchrun(RANKS, TRAIN, "healthy", processes.folder), env=env).finish() == 0


def test_a_slow_checkpoint_raises_no_alert(train, daemon):
    assert train("slow_checkpoint", daemon).finish() == 0
    assert ("waiting", [0]) in [(incident.kind, incident.culprits) for incident in daemon.incidents()]
    assert_never_alerted(daemon)


def test_ctrl_c_raises_no_alert(train, start_daemon, processes):
    daemon = start_daemon()
    run = train("endless", daemon)
    wait_for(lambda: announced(processes, "training"), "training to begin")
    os.killpg(run.pid, signal.SIGINT)  # as a terminal does
    assert run.finish() != 0
    assert_never_alerted(daemon)


def test_a_restart_after_a_crash_raises_no_alert(train, start_daemon, processes):
    daemon = start_daemon()
    flags = ["--max-restarts=1"]
    # With torchrun's own store, a restarted rank can read the dead attempt's NCCL id, and fail.
    assert train("crash_once", daemon, flags, TORCH_DISABLE_SHARE_RDZV_TCP_STORE="1").finish() == 0
    assert ("rank_gone", [1]) in [(incident.kind, incident.culprits) for incident in daemon.incidents()]
    assert_never_alerted(daemon)
