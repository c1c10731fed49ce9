"""Measures what ncclwatch costs, each figure beside its baseline, and prints a table. See scripts/bench."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

from bench import log_speed
from bench.cluster import measure as measure_cluster
from bench.diagnosis import diagnosis_figures
from bench.flight_recorder import measure as measure_flight_recorder
from bench.links import measure as measure_links
from bench.listing import measure as measure_listing
from bench.private import measure as measure_private
from bench.slow_jobs import measure as measure_slow_jobs
from bench.stopwatch import time_all_reduce
from bench.usage import cpu_seconds, resident_mebibytes
from bench.wheel import measure as measure_wheel
from harness import Daemon, Job, Processes, paths
from harness.job import agent_env
from harness.pytorch import NEWEST

PROGRAMS = paths.BUILD / "bench"
RANKS, SECONDS = 8, 10
UNSAMPLED = {"CUDA_DEVICE_MAX_CONNECTIONS": "1", "NCCLWATCH_MARKERS": "writes"}  # One queue turns timing off.
PROOFS = {
    "mismatch": "core-count-differs",
    "rank_gone": "core-rank-killed",
    "deadlock": "cause-order-on-one-stream",
}


def row(what, value, unit, target=None):
    verdict = "" if target is None else f"{target:g} {unit}: {'met' if value <= target else 'MISSED'}"
    print(f"{what:<66}{value:>8.2f} {unit:<6}{verdict}", flush=True)


def launch_figures(socket, repetitions, **env):
    """The medians of launch_cost's benchmarks, by name."""
    command = [PROGRAMS / "launch_cost", "--benchmark_format=json", f"--benchmark_repetitions={repetitions}"]
    command.append("--benchmark_enable_random_interleaving")
    results = json.loads(subprocess.check_output(command, env=os.environ | agent_env(socket) | env))
    medians = [result for result in results["benchmarks"] if result.get("aggregate_name") == "median"]
    return {result["name"].removeprefix("measure/").split("/")[0]: result for result in medians}


def launch(_processes, daemon):
    usual, bare = (launch_figures(daemon.socket, 301, NCCLWATCH_SITES=switch) for switch in "10")
    unsampled = launch_figures(daemon.socket, 3, **UNSAMPLED)
    alone, grouped, baseline = usual["alone"], usual["in_a_group"], usual["direct"]["real_time"]
    row("Agent's time per collective, without call sites", bare["alone"]["real_time"] - baseline, "ns", 100)
    row("  with its native caller", alone["real_time"] - baseline, "ns")
    row("  and as a group of one, which is three calls", grouped["real_time"] - baseline, "ns")
    row("  on its polling thread", alone["poller_ns"], "ns")
    row("Allocations per collective", alone["allocations"] + grouped["allocations"], "", 0)
    row("System calls in 512 launches and 256 waits", usual["count_system_calls"]["system_calls"], "", 0)
    row("Driver calls per launch", unsampled["alone"]["driver_calls"], "", 3)
    row("  with sampled timing", alone["driver_calls"], "")
    waiting = usual["watched_wait"]["real_time"] - usual["direct_wait"]["real_time"]
    row("Agent's time per CUDA wait", waiting, "ns", 100)


def pytorch(processes, daemon):
    timer, null = PROGRAMS / "libcall_timer.so", PROGRAMS / "libnull_collective.so"
    plain = os.environ | NEWEST.prepare() | {"TORCH_FR_BUFFER_SIZE": "0", "LD_PRELOAD": f"{timer}:{null}"}
    watched = plain | agent_env(daemon.socket) | {"LD_PRELOAD": f"{timer}:{paths.AGENT}:{null}"}
    watched["NCCLSIM_FAIL"] = "cuDevicePrimaryCtxRetain"  # so that it calls no driver
    # Whole calls differ from process to process, so these two have several.
    variants = [("plain", plain), ("recorder", plain | {"TORCH_FR_BUFFER_SIZE": "2000"})] * 3
    variants += [("sites", watched), ("bare", watched | {"NCCLWATCH_SITES": "0"})]
    depths = 0, 30
    for modules, times in zip(depths, time_all_reduce(processes, variants, depths), strict=True):
        recorder = times["recorder"].whole - times["plain"].whole
        sites, bare = (times[name].in_nccl - times["plain"].in_nccl for name in ("sites", "bare"))
        row(f"PyTorch's time per all_reduce, {6 + 3 * modules} frames deep", times["plain"].whole, "ns")
        row("  added by Flight Recorder", recorder, "ns")
        row("  added by the agent", sites, "ns", round(recorder / 10))
        row("  added by the agent without call sites", bare, "ns")


def start_up(_processes, daemon):
    def once(env):
        began = time.perf_counter()
        os.waitpid(os.posix_spawn("/bin/true", ["true"], env), 0)
        return time.perf_counter() - began

    plain = dict(os.environ)
    watched = plain | agent_env(daemon.socket)
    variants = [plain, watched, watched | {"RANK": "0", "MASTER_PORT": "1"}]
    samples = [[once(env) for env in variants] for _ in range(300)]
    baseline, preloaded, announced = map(statistics.median, zip(*samples, strict=True))
    row("Start-up of a process that never calls NCCL", (preloaded - baseline) * 1e3, "ms", 1)
    row("  if a launcher gave it a rank", (announced - baseline) * 1e3, "ms", 1)


def shared_mebibytes(pid):
    """The part that is resident, whoever touched it."""
    descriptors = Path(f"/proc/{pid}/fd").iterdir()
    memory = next(path for path in descriptors if "memfd:ncclwatch" in str(path.readlink()))
    return memory.stat().st_blocks / 2048


def steady_job(processes, daemon, per_millisecond):
    """Gives the ranks, and the percent of a core that the daemon and one rank use."""
    first = int(time.monotonic() * 1000) + 500
    command = [PROGRAMS / "paced_rank", RANKS]
    env = os.environ | agent_env(daemon.socket)
    ranks = [processes.start([*command, rank, first, per_millisecond], env=env) for rank in range(RANKS)]
    time.sleep(3)
    pids = daemon.process.pid, ranks[0].pid
    before = [cpu_seconds(pid) for pid in pids]
    time.sleep(SECONDS)
    used = [(cpu_seconds(pid) - earlier) / SECONDS * 100 for pid, earlier in zip(pids, before, strict=True)]
    assert daemon.total("ncclwatch_operations_total") >= RANKS * max(per_millisecond * 1000 * SECONDS, 1)
    return ranks, *used


def busy(processes, daemon):
    ranks, daemon_share, _ = steady_job(processes, daemon, per_millisecond=10)
    row("Resident shared memory per process", shared_mebibytes(ranks[0].pid), "MiB", 2)
    row("Daemon with 8 ranks at 10,000 operations a second each", daemon_share, "%", 2)
    row(
        "  its resident memory, the ranks' shared pages included",
        resident_mebibytes(daemon.process.pid),
        "MiB",
        30,
    )


def idle(processes, daemon):
    _, daemon_share, agent_share = steady_job(processes, daemon, per_millisecond=0)
    row("Daemon with 8 idle ranks", daemon_share, "%", 0.2)
    row("Agent's threads in an idle rank", agent_share, "%")


def proof(processes, daemon):
    cases = tomllib.loads((paths.ROOT / "tests/support/cases.toml").read_text())
    for kind, name in PROOFS.items():
        case, known = cases[name], {incident["id"] for incident in daemon.incidents()}
        job = Job(processes, case["ranks"], daemon.socket).play(case["program"], case.get("comms"))
        daemon.wait_for(lambda known=known: any(i["id"] not in known for i in daemon.incidents("critical")))
        row(f"From a fault to its proof in incident.json: {kind}", time.time() - max(job.marks()), "s", 1)
        for rank in job.ranks:
            rank.end_group()


def diagnosis(_processes, _daemon):
    large, small = 1024, 102
    figures = diagnosis_figures(large, small, repetitions=5)
    for each in figures:
        assert each["right"], each
        row(f"Diagnosis of 131,072 ranks: {each['fault'].replace('_', ' ')}", each["seconds"], "s", 1)
        row("  as a multiple of the time for 13,056", each["seconds"] / each["small_seconds"], "", 12)
    row("  the most memory, with both jobs' own states", figures[-1]["peak_mebibytes"], "MiB", 1024)
    for each in diagnosis_figures(8192, 1024, 5, "groups"):
        assert each["right"], each
        row(f"Diagnosis of 8 ranks in a group of 8,192, {each['fault']}", 1000 * each["seconds"], "ms", 100)
        row("  as a multiple of the time for 1,024", each["seconds"] / each["small_seconds"], "", 16)


def doctor_log(_processes, _daemon):
    log_speed.measure(row)


def cluster(processes, _daemon):
    measure_cluster(processes, row)


def private(processes, _daemon):
    measure_private(processes, row)


def links(processes, _daemon):
    measure_links(processes, row)


def perf(processes, _daemon):
    measure_slow_jobs(processes, row)


def flight_recorder(processes, _):
    measure_flight_recorder(processes, row)


def listing(processes, _daemon):
    measure_listing(processes, row)


def wheel(_processes, _daemon):
    measure_wheel(row)


PARTS = {
    part.__name__: part
    for part in (
        launch,
        pytorch,
        start_up,
        busy,
        idle,
        proof,
        links,
        perf,
        diagnosis,
        doctor_log,
        listing,
        flight_recorder,
        cluster,
        private,
        wheel,
    )
}


def main():
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"unknown part {unknown.pop()!r}; the parts are {', '.join(PARTS)}")
    print(f"{'No GPU takes part. % is of one core.':<66}{'Measured':<15}Target")
    for name in sys.argv[1:] or PARTS:
        with tempfile.TemporaryDirectory(prefix="ncclwatch-", dir="/tmp") as folder:
            processes = Processes(Path(folder))
            try:
                PARTS[name](processes, Daemon(processes).start())
            finally:
                processes.end_all()


if __name__ == "__main__":
    main()
