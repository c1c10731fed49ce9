"""The assumptions about CUDA and NCCL on which the agent rests. ranks/probes.py holds the jobs."""

import time

from gpu.kit.checks.scenarios import judge_hang
from gpu.kit.lab import Lab, figures_of
from gpu.kit.outcome import Outcome, Status
from harness import paths

REPLAYS = 100
LONGEST_REPLAY = 60_000_000  # microseconds; only a broken timer gives more
POLLER_PASSES = 0.5  # seconds in which a false completion would show


def memfd_registration(lab: Lab) -> Outcome:
    lab.start_daemon()
    job = lab.start("probes", "write_into_memfd")
    lab.wait_for_marks(job, 1)
    lab.wait_for_count(job, "AllReduce", 1)
    (rank,) = lab.ranks()
    lab.finish(job)
    figures = figures_of(job) | {"tracking": rank["tracking"], "not_observed": rank["not_observed"]}
    status = Status.PASSED if rank["tracking"] == "stream_writes" else Status.FAILED
    return Outcome(status, f"the GPU writes into a memfd; the agent tracks by {rank['tracking']}", figures)


def poller_during_capture(lab: Lab) -> Outcome:
    lab.start_daemon()
    job = lab.start("probes", "finish_during_capture")
    lab.wait_for_marks(job, 1)
    lab.wait_for(lambda: [rank["issued_seq"] for rank in lab.ranks()] == [2], "the second AllReduce", job)
    # Nothing follows it on its stream, so only a query of its event can tell that it is done.
    lab.wait_for(lambda: lab.ranks()[0]["completed_seq"] == 2, "the poller to see it finish", job)
    lab.finish(job)
    return Outcome(Status.PASSED, "the poller saw a completion, and the capture survived", figures_of(job))


def last_warning(lab: Lab) -> Outcome:
    lab.start_daemon()
    job = lab.start("probes", "provoke_warning", env={"NCCL_DEBUG": ""})
    lab.wait_for_marks(job, 1)
    said = " ".join(figures_of(job)["warning"].split())
    assert "invalid root 77" in said, said
    lab.wait_for(lambda: said in [each["text"] for each in lab.dump()[0]["warnings"]], "the warning", job)
    lab.finish(job)
    return Outcome(Status.PASSED, f"the dump has NCCL's warning: {said}")


def replay_counting(lab: Lab) -> Outcome:
    lab.start_daemon()
    program = f"""
        *: allreduce 1024 f32; allgather 1024 f32; sync
        *: capture; allreduce 1024 f32; allreduce 1024 f32; allgather 1024 f32; end_capture G
        *: {REPLAYS}x replay G
        *: sync; mark; hold
    """
    job = lab.job(1).play(program)
    lab.wait_for_marks(job, 1)
    lab.wait_for_count(job, "AllReduce", 1 + 2 * REPLAYS)
    lab.wait_for_count(job, "AllGather", 1 + REPLAYS)
    [rank] = lab.dump()
    lengths = [each["gpu_time_us"] for each in rank["operations"] if each["graph_site"]]
    lab.finish(job)
    assert lengths, "the dump lists no replay"
    assert all(0 < length < LONGEST_REPLAY for length in lengths), f"replays took {lengths} microseconds"
    return Outcome(Status.PASSED, f"{REPLAYS} replays of 3 operations, counted exactly and timed")


def two_ranks_without_agent(lab: Lab) -> Outcome:
    """If this fails, the fault is the kit's or the machine's, and no check with several ranks can pass."""
    lab.finish(lab.job(2, watched=False).play("*: 3x allreduce 1024 f32; allgather 1024 f32; sync"))
    return Outcome(Status.PASSED, "NCCL lets ranks share this GPU")


def non_blocking(lab: Lab) -> Outcome:
    lab.start_daemon()
    job = lab.start("probes", "launch_without_blocking", ranks=2, env={"NCCL_COMM_BLOCKING": "0"})
    lab.wait_for_marks(job, 2)

    def positions() -> list[tuple]:
        return [(rank["completed_seq"], (rank["oldest_pending"] or {}).get("stage")) for rank in lab.ranks()]

    rank_0_waits = [(1, "started"), (1, None)]
    lab.wait_for(lambda: positions() == rank_0_waits, "rank 0's second AllReduce to show as started", job)
    time.sleep(POLLER_PASSES)
    assert positions() == rank_0_waits, (
        f"an AllReduce that lacks its peer did not stay pending: {positions()}"
    )
    (job.folder / "peer-may-join").touch()
    lab.wait_for_count(job, "AllReduce", 4)
    lab.finish(job)
    figures = figures_of(job)
    if not figures["calls_in_progress"]:
        return Outcome(Status.INCONCLUSIVE, "no launch returned ncclInProgress", figures)
    return Outcome(Status.PASSED, "a launch stayed pending until its peer came", figures)


def profiler_plugin(lab: Lab) -> Outcome:
    lab.start_impatient_daemon()
    job = lab.job(2, env={"LD_PRELOAD": "", "NCCL_PROFILER_PLUGIN": str(paths.AGENT)})
    job.play("*: 3x allreduce 1024 f32; sync\n1: mark; block\n0: allreduce 1024 f32; sync")
    return judge_hang(lab, job, {"kind": "host_stuck", "culprits": [1], "operation": {"seq": 4}})


def driver_survey(lab: Lab) -> Outcome:
    """Apart from the survey of the machine, so that a driver that hangs costs only this check."""
    job = lab.start("driver_survey", "ask", watched=False)
    lab.finish(job)
    figures = figures_of(job)
    address, mode = figures["unregistered_memory"], figures["capture_mode_on_a_bare_thread"]
    blockers = [name for name, times in figures["event_query_beside"].items() if times["query_blocked"]]
    detail = (
        f"the address of unregistered memory returns {address['result']}; "
        f"a capture mode without a context returns {mode['result']}; "
        f"cuEventQuery is blocked by: {', '.join(blockers) or 'nothing tried'}"
    )
    return Outcome(Status.MEASURED, detail, figures)
