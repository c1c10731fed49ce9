"""Where the time goes on one node: `ncclwatch perf`, and what `run`, `top` and the metrics take from it."""

import re

import pytest

from harness import Job
from harness.cli import User, can_switch_user
from harness.real_nccl import NEWEST
from harness.slow_jobs import RANKS, SLOW_JOBS, SLOW_TRANSFERS, finding, perf_of

LATE = "0: 40x allreduce 1024 f32; sync\n1: 40x sleep 0.1; allreduce 1024 f32; sync\n"
NOTHING = ("none", [], "unknown")


def wait_for_finding(daemon, wanted):
    def found():
        summary = perf_of(daemon)
        return summary and finding(summary) == wanted and summary

    return daemon.wait_for(found, str(wanted), interval=0.5)


@pytest.mark.parametrize("name", [name for name, case in SLOW_JOBS.items() if case.kind != "slow_node"])
def test_a_planted_delay_gets_its_conclusion(start_daemon, job, name):
    daemon, case = start_daemon(), SLOW_JOBS[name]
    job(RANKS, daemon.socket, env=SLOW_TRANSFERS).play(case.slow, case.comms)
    wait_for_finding(daemon, (case.kind, case.ranks, case.side))


@pytest.mark.parametrize("name", ["late GPU in replays", "slow last stage", "turns", "slow group"])
def test_the_same_job_without_it_gets_none(start_daemon, job, name):
    daemon, case = start_daemon(), SLOW_JOBS[name]
    job(RANKS, daemon.socket, env=SLOW_TRANSFERS).play(case.cured, case.comms)
    # Before that, there may be too few steps for any conclusion.
    daemon.wait_for(lambda: (perf_of(daemon) or {}).get("span_seconds", 0) > 5, interval=0.5)
    wait_for_finding(daemon, NOTHING)


def test_a_late_gpu_is_found_in_replays_of_real_nccl(start_daemon, processes):
    daemon = start_daemon()
    NEWEST.job(processes, RANKS, daemon.socket).play(SLOW_JOBS["late GPU in replays"].slow)
    wait_for_finding(daemon, ("slow_rank", [2], "gpu"))


def test_the_table_top_and_the_metrics_show_the_same_job(start_daemon, job):
    daemon = start_daemon()
    job(RANKS, daemon.socket, env={"SLURM_JOB_ID": "7", "SLURM_JOB_NAME": "a\x1b[2Jb"}).play(
        SLOW_JOBS["late host"].slow
    )
    summary = wait_for_finding(daemon, ("slow_rank", [2], "host"))
    [call] = summary["calls"]
    assert (call["group"], call["operation"], call["ranks"]) == ("4 ranks", "AllReduce", RANKS)
    assert (call["calls"], call["bytes"]) == pytest.approx((1, 4096), rel=0.1)
    assert re.fullmatch(r"rank\.py:\d+", call["line"])
    assert min(summary["ranks"], key=lambda rank: rank["waiting_share"])["rank"] == 2

    text = daemon.cli("perf", "7").stdout
    assert "\x1b" not in text
    assert re.search(
        r"^GROUP +LINE +OPERATION +RANKS +CALLS +BYTES +WAITING +TRANSFER +BUS BANDWIDTH$", text, re.MULTILINE
    )
    assert re.search(
        r"^4 ranks +rank.py:\d+ +AllReduce +4 +1 +4.\d* kB +[\d.]+ ms +[\d.]+ ms ", text, re.MULTILINE
    )
    assert re.search(r"WAITS .*\n(.* \d+% .*\n){4}", daemon.cli("top").stdout)
    assert len(daemon.samples("ncclwatch_rank_waiting_ratio")) == RANKS
    assert summary["standstill_seconds"] is None
    assert 0 < daemon.total("ncclwatch_group_waiting_ratio", group="4 ranks") < 1


def test_a_job_that_stands_still_has_no_current_figures(start_daemon, job):
    daemon = start_daemon()
    job(2, daemon.socket).play(LATE + "0: allreduce 1 f32; sync\n1: block")
    daemon.wait_for(lambda: "has finished no call for" in daemon.cli("perf").stdout, interval=0.5)
    assert not daemon.samples("ncclwatch_rank_waiting_ratio")
    assert "%" not in daemon.cli("top").stdout.partition("WAITS")[2]


def test_grouped_transfers_to_all_are_one_call(start_daemon, job):
    daemon = start_daemon()
    exchange = "; ".join(f"{way} 256 f32 peer={peer}" for peer in range(RANKS) for way in ("send", "recv"))
    job(RANKS, daemon.socket).play(f"*: 5000x sleep 0.05; group_start; {exchange}; group_end; sync")
    [call] = daemon.wait_for(lambda: perf_of(daemon), interval=0.5)["calls"]
    assert (call["operation"], call["ranks"]) == ("SendRecv", RANKS)
    assert call["bytes"] / call["calls"] == pytest.approx(3 * 1024, rel=0.01)


def test_a_job_with_many_groups_has_series_for_six(start_daemon, job):
    daemon, sizes = start_daemon(), range(1, 9)
    comms = {f"first{size}": list(range(size)) for size in sizes}
    calls = [[f"allreduce 8 f32 on=first{size}" for size in sizes if rank < size] for rank in range(8)]
    job(8, daemon.socket).play(
        "\n".join(f"{rank}: 5000x {'; '.join(own)}; sync; sleep 0.05" for rank, own in enumerate(calls)),
        comms,
    )
    daemon.wait_for(lambda: len(daemon.samples("ncclwatch_rank_waiting_ratio")) == 8)
    assert len(daemon.samples("ncclwatch_group_transfer_ratio")) == 6


def test_it_says_why_it_has_nothing_to_show(start_daemon, job):
    daemon = start_daemon()
    assert daemon.cli("perf").returncode != 0
    job(2, daemon.socket).play("*: allreduce 1 f32; sync; hold")
    daemon.wait_until_watched(range(2))
    early, unknown = daemon.cli("perf"), daemon.cli("perf", "no-such-job")
    assert (early.returncode, early.stdout) == (1, "")
    assert "too few calls" in early.stderr
    assert "no-such-job" in unknown.stderr


@pytest.mark.skipif(not can_switch_user(), reason="needs root")
def test_another_user_sees_nothing(processes, start_daemon):
    daemon = start_daemon()
    Job(processes, RANKS, daemon.socket).play(SLOW_JOBS["late host"].slow)
    daemon.wait_for(lambda: perf_of(daemon), interval=0.5)
    result = User(processes, daemon.socket, uid=54321).cli("perf")
    assert (result.returncode, result.stdout) == (1, "")


def test_a_run_ends_with_three_lines(user):
    run = user.run_job(LATE)
    assert run.finish() == 0
    assert re.search(
        r"^ncclwatch: slow rank: the others wait for rank 1 on \S+ for \d+% of the time, .* a step\n"
        r"ncclwatch: the host is late, between one call at rank.py:\d+ and the next\n"
        r"ncclwatch: over .*\n\Z",
        run.output,
        re.MULTILINE,
    )


def test_a_run_that_hangs_ends_with_the_hang(user):
    run = user.run_job(
        LATE + "0: allreduce 1 f32; sync\n1: block", "--kill", "--stall-after", "1s", "--page-after", "3s"
    )
    assert run.finish() != 0
    assert "host_stuck" in run.output
    assert "the average rank" not in run.output
