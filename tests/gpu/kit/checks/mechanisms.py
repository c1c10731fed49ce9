"""The assumptions about CUDA and NCCL on which the agent rests. ranks/probes.py holds the jobs."""

import time

from gpu.kit.lab import ONE_QUEUE, Lab, figures_of
from gpu.kit.outcome import Outcome, Status

REPLAYS = 100
OVERLAPPED_BELOW = 1.5  # two equal kernels take 1 kernel's time side by side, and 2 in turn
AGENTS_MARKERS = ("stream_write before", "untimed_event after")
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
    lab.finish(job)
    return Outcome(Status.PASSED, f"{REPLAYS} replays of 3 operations, counted exactly")


def judge_markers(times: dict[str, float]) -> Outcome:
    """`times` are those of two kernels on two streams, in units of one kernel's."""
    blocking = [case for case, taken in times.items() if taken >= OVERLAPPED_BELOW]
    if "no marker" in blocking or "one stream" not in blocking:
        return Outcome(Status.INCONCLUSIVE, "the controls do not tell overlap from its absence", times)
    blocking.remove("one stream")
    status = Status.FAILED if set(AGENTS_MARKERS) & set(blocking) else Status.PASSED
    return Outcome(status, f"markers that prevent overlap: {', '.join(blocking) or 'none'}", times)


def overlap_of_markers(lab: Lab) -> Outcome:
    job = lab.start("probes", "time_kernels_around_markers", watched=False, env=ONE_QUEUE)
    lab.finish(job)
    return judge_markers(figures_of(job))


def overlap_with_agent(lab: Lab) -> Outcome:
    lab.start_daemon()
    overlaps = {}
    for side, watched in (("without_agent", False), ("with_agent", True)):
        job = lab.start("probes", "compute_beside_collective", ranks=2, watched=watched, env=ONE_QUEUE)
        lab.wait_for_marks(job, 2)
        lab.wait_for_count(job, "AllReduce", 4 if watched else 0)
        lab.finish(job)
        overlaps[side] = figures_of(job)["overlapped"]
    if overlaps["with_agent"]:
        return Outcome(Status.PASSED, "a kernel ran beside a waiting AllReduce", overlaps)
    if overlaps["without_agent"]:
        return Outcome(Status.FAILED, "a kernel runs beside an AllReduce only without the agent", overlaps)
    return Outcome(Status.INCONCLUSIVE, "no kernel runs beside an AllReduce, agent or not", overlaps)


def two_ranks_without_agent(lab: Lab) -> Outcome:
    """If this fails, later failures are the kit's or the machine's, and not the product's."""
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
