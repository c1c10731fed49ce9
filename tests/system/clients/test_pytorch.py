"""Real PyTorch under torchrun and `ncclwatch run`, on the simulated GPU. train.py holds the scenarios."""

import os
import signal
import subprocess

import pytest

from clients.watching import RANKS, TRAIN, page_of, under_ncclwatch
from harness import wait_for
from harness.daemon import read_incidents
from harness.job import agent_env
from harness.pytorch import NEWEST, OLD_BACKEND

# One at a time: importing PyTorch three times over keeps two cores busy.
pytestmark = pytest.mark.xdist_group("pytorch")

STEPS = 8


@pytest.fixture
def train(processes):
    def start(scenario, daemon=None, launcher_flags=(), pytorch=NEWEST, **more):
        launch = pytorch.torchrun(RANKS, *launcher_flags, TRAIN, scenario, processes.folder)
        command, env = under_ncclwatch(launch, processes.folder, daemon=daemon)
        return processes.start(command, scenario, env=os.environ | pytorch.prepare() | env | more)

    return start


def assert_never_alerted(daemon):
    daemon.wait_for(lambda: all(i["state"] == "resolved" for i in daemon.incidents()), "incidents to resolve")
    assert [incident for incident in daemon.incidents() if incident["alerted_at"]] == []


def wait_for_healthy_wait(run, dump_dir):
    """Its dump is there only while it lasts."""

    def is_seen():
        assert run.poll() is None, "the job ended without one"
        return ("waiting", [0]) in [(each.kind, each.culprits) for each in read_incidents(dump_dir)]

    wait_for(is_seen, "a healthy wait for rank 0")


def announced(processes, event):
    return all((processes.folder / f"{event}-{rank}").exists() for rank in range(RANKS))


@pytest.mark.parametrize(
    ("pytorch", "first"), [(NEWEST, "Broadcast"), (OLD_BACKEND, "AllGather")], ids=["newest", "old backend"]
)
def test_a_stalled_first_collective_is_reported_in_the_jobs_own_output(pytorch, first, train, processes):
    run = train("healthy", pytorch=pytorch, NCCLSIM_STALL_AT="1")
    page = page_of(run, processes.folder / "dumps")

    assert (page.kind, page.culprits) == ("transport_stuck", [])
    assert page["verdict"]["operation"].items() >= {"type": first, "seq": 1, "count": 1}.items()
    wait_for(lambda: "\nDUMP " in run.output, "the report")
    for expected in ("transport_stuck", "ranks 0-1", f"{first} #1", "NCCL_P2P_DISABLE=1", "ACS", "IOMMU"):
        assert expected in run.output


@pytest.mark.parametrize(
    ("scenario", "kind", "culprit"),
    [
        ("blocked_rank", "host_stuck", 1),
        ("collective_on_rank_0", "mismatch", 0),
        ("uneven_batches", "rank_gone", 1),
        ("rank_raises", "rank_gone", 1),
        ("fsdp_skips_a_layer", "mismatch", 1),
        ("rank_stops_replaying", "host_stuck", 1),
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


# DDP's constructor and its second step make the gathers and the broadcasts.
@pytest.mark.parametrize(
    ("pytorch", "gathers", "broadcasts"), [(NEWEST, 0, 6), (OLD_BACKEND, 1, 4)], ids=["newest", "old backend"]
)
def test_a_healthy_run_is_counted_and_opens_no_incident(
    pytorch, gathers, broadcasts, train, start_daemon, processes
):
    daemon = start_daemon()
    run = train("healthy_then_idle", daemon, pytorch=pytorch)
    wait_for(lambda: announced(processes, "trained"), "the last step")

    per_rank = {"AllGather": gathers, "Broadcast": broadcasts, "AllReduce": STEPS}

    def counts():
        return {name: daemon.total("ncclwatch_operations_total", operation=name) / RANKS for name in per_rank}

    daemon.wait_for(lambda: counts()["AllReduce"] >= STEPS, "the metrics")
    assert counts() == per_rank
    subprocess.run(["promtool", "check", "metrics"], input=daemon.scrape(), text=True, check=True)

    (processes.folder / "released").touch()
    assert run.finish() == 0
    assert daemon.incidents() == []


def test_replays_of_a_cuda_graph_are_counted_and_open_no_incident(train, start_daemon, processes):
    daemon = start_daemon()
    run = train("replay_then_idle", daemon)
    wait_for(lambda: announced(processes, "trained") or run.poll() is not None, "the last replay")

    def all_reduces():
        return daemon.total("ncclwatch_operations_total", operation="AllReduce") / RANKS

    daemon.wait_for(lambda: all_reduces() > STEPS or run.poll() is not None, "the metrics")
    assert all_reduces() == 1 + STEPS  # the warm-up, and not the capture
    (processes.folder / "released").touch()
    assert run.finish() == 0
    assert daemon.incidents() == []


def test_checkpoints_through_an_unbuffered_pipe_stay_whole(train, processes):
    run = train("checkpoints_through_a_pipe")
    wait_for_healthy_wait(run, processes.folder / "dumps")  # so the rank was examined while it wrote
    assert run.finish() == 0


def test_without_a_daemon_the_job_runs_as_usual(processes):
    env = os.environ | NEWEST.prepare() | agent_env(processes.folder / "absent.sock")
    assert processes.start(NEWEST.torchrun(RANKS, TRAIN, "healthy", processes.folder), env=env).finish() == 0


def test_a_slow_checkpoint_raises_no_alert(train, daemon):
    run = train("slow_checkpoint", daemon)
    wait_for_healthy_wait(run, daemon.dump_dir)
    assert run.finish() == 0
    assert_never_alerted(daemon)


def test_ctrl_c_raises_no_alert(train, start_daemon, processes):
    daemon = start_daemon()
    run = train("endless", daemon)
    wait_for(lambda: announced(processes, "training"), "training to begin")
    daemon.wait_until_watched(range(RANKS))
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


def test_a_slow_loader_is_named_with_its_lines_at_the_end_of_the_run(processes):
    script = TRAIN.with_name("slow_loader.py")
    command, env = under_ncclwatch(NEWEST.torchrun(RANKS, script), processes.folder, timers=())
    run = processes.start(command, "slow", env=os.environ | NEWEST.prepare() | env)
    assert run.finish() == 0
    logs = script.read_text().splitlines().index("    dist.all_reduce(loss.detach())") + 1
    assert "slow rank: the others wait for rank 1 " in run.output
    assert f"the host is late, between slow_loader.py:{logs} and the backward pass" in run.output
