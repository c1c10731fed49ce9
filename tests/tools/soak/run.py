"""Short jobs come and go beside steady ones, and what the daemon holds must stay flat."""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, fields
from pathlib import Path

from soak import gauges, jobs

ROUNDS = 10
MOST_AT_ONCE = 6
# A short job's hang is seen soon. No pause of a loaded machine makes a page.
TIMERS = ("--stall-after", "1s", "--page-after", "10m")


def play_round(daemon, numbers, end, play):
    """Spreads the jobs over the time until `end`, and returns when all are over."""
    with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
        playing = []
        for left, number in zip(range(len(numbers), 0, -1), numbers, strict=True):
            playing.append(pool.submit(play, daemon, number))
            daemon.scrape()
            time.sleep(max(end - time.monotonic(), 0) / left)
        for job in playing:
            job.result()


def soak(processes, seconds, ranks, short_jobs, play=jobs.play_short_job):
    """Gives a reading after each round, taken when only the steady jobs are left."""
    daemon = gauges.start_daemon(processes, TIMERS)
    jobs.start_steady_jobs(processes, daemon, ranks)

    def is_settled():
        watched = [
            s for s in daemon.samples("ncclwatch_rank_info") if s.labels["job_id"].startswith("steady")
        ]
        return len(watched) == ranks and not daemon.samples("ncclwatch_incident_info")

    daemon.wait_for(
        lambda: is_settled() and daemon.total("ncclwatch_operations_total") > 300 * ranks, interval=1
    )
    print("seconds", "jobs", *(field.name for field in fields(gauges.Reading)), sep="\t")
    began, readings = time.monotonic(), []
    for number in range(1, ROUNDS + 1):
        numbers = range(short_jobs * (number - 1) // ROUNDS, short_jobs * number // ROUNDS)
        play_round(daemon, numbers, began + seconds * number / ROUNDS, play)
        daemon.wait_for(is_settled, "the steady jobs to be watched, with no incident open", interval=0.5)
        readings.append(gauges.read(daemon))
        print(round(time.monotonic() - began), numbers.stop, *astuple(readings[-1]), sep="\t", flush=True)

    paged = [found for found in daemon.incidents("critical") if found["job"]["id"].startswith("steady")]
    assert not paged, f"a steady job was paged for: {paged}"
    assert daemon.total("ncclwatch_refused_agents_total") == 0
    assert daemon.total("ncclwatch_tick_failures_total") == 0
    print(f"The daemon used {daemon.total('ncclwatch_cpu_seconds_total'):.0f} s of CPU.")
    return readings


def main():
    parser = argparse.ArgumentParser("scripts/soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--ranks", type=int, default=64, help="steady ones, in jobs of 8")
    parser.add_argument("--jobs", type=int, default=1000, help="short ones, of 2 ranks")
    options = parser.parse_args()
    if options.ranks <= 0 or options.ranks % jobs.RANKS_PER_STEADY_JOB or options.jobs < ROUNDS:
        parser.error(
            f"--ranks must be a multiple of {jobs.RANKS_PER_STEADY_JOB}, and --jobs {ROUNDS} or more"
        )

    with (
        tempfile.TemporaryDirectory(prefix="ncclwatch-", dir="/tmp") as folder,
        jobs.own_processes(Path(folder) / "soak") as processes,
    ):
        readings = soak(processes, options.minutes * 60, options.ranks, options.jobs)
    grown = gauges.growth(readings, options.minutes)
    for name, (early, late) in grown.items():
        print(f"FAIL: {name} grew from {early} to {late}")
    print("The daemon leaks." if grown else "Flat.")
    return 1 if grown else 0


if __name__ == "__main__":
    sys.exit(main())
