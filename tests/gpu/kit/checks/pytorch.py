"""PyTorch with two ranks. ranks/training.py holds the jobs."""

from gpu.kit.checks.scenarios import assert_ends_quietly, judge_hang
from gpu.kit.lab import Lab, figures_of
from gpu.kit.outcome import Outcome, Status
from harness import Job

RANKS = 2
RANK_1_IS_STUCK = {"kind": "host_stuck", "culprits": [1], "operation": {"type": "AllReduce"}}


def start(lab: Lab, program: str) -> Job:
    # Ranks load their kernels at the first step, each at its own pace.
    lab.start_daemon(lab.slowness, 5 * lab.slowness)
    return lab.start("training", program, ranks=RANKS)


def assert_counted(lab: Lab, job: Job) -> int:
    lab.wait_for_marks(job, RANKS)
    all_reduces = figures_of(job)["all_reduces"]
    lab.wait_for_count(job, "AllReduce", RANKS * all_reduces)
    return all_reduces


def ddp(lab: Lab) -> Outcome:
    job = start(lab, "ddp")
    all_reduces = assert_counted(lab, job)
    assert_ends_quietly(lab, job)
    return Outcome(
        Status.PASSED, f"{all_reduces} AllReduce a rank counted; a right sum, a clean end, no page"
    )


def ddp_hang(lab: Lab) -> Outcome:
    return judge_hang(lab, start(lab, "ddp_until_rank_1_blocks"), RANK_1_IS_STUCK)


def graph(lab: Lab) -> Outcome:
    job = start(lab, "replay_until_rank_1_blocks")
    all_reduces = assert_counted(lab, job)
    assert not lab.pages(), f"healthy replays paged: {lab.pages()}"
    job.release()
    outcome = judge_hang(lab, job, RANK_1_IS_STUCK, earlier_marks=RANKS)
    outcome.detail = f"{all_reduces} AllReduce a rank counted; a missing replay {outcome.detail}"
    return outcome
