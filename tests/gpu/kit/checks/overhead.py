"""What the agent adds. Processes with it and without it take turns on the GPU, round after round.

Each has one rank: several on one GPU would measure the driver's time slices. Two processes can differ by
more than the agent costs, so the interval comes from the differences between processes, not between rounds.
"""

import math
from statistics import mean, median, variance

from gpu.kit.lab import Lab, figures_of
from gpu.kit.outcome import Outcome, Status

STEP_TARGET_PERCENT = 0.2
STUDENT_95 = {2: 4.303, 4: 2.447}  # by the processes on each side


def compare(without: list[list[float]], with_agent: list[list[float]]) -> dict:
    """Each side has a list for each process, with a figure for each round."""
    before, after = [median(rounds) for rounds in without], [median(rounds) for rounds in with_agent]
    return {
        "without_agent": mean(before),
        "added": mean(after) - mean(before),
        "margin": STUDENT_95[len(before)] * math.sqrt((variance(before) + variance(after)) / len(before)),
        "rounds_without_agent": without,
        "rounds_with_agent": with_agent,
    }


def take_turns(lab: Lab, module: str, program: str, env: dict) -> dict:
    """Compares each figure that the program measures in a turn."""
    lab.start_daemon()
    each, rounds = (2, 2) if lab.short else (4, 8)
    seats = 2 * each
    turns = lab.folder / "turns"
    turns.mkdir()
    jobs = [
        lab.start(module, program, turns, seat, seats, rounds, watched=seat % 2 == 1, env=env)
        for seat in range(seats)
    ]
    without, with_agent = jobs[0::2], jobs[1::2]
    lab.wait_for(lambda: all(job.marks() for job in jobs), "the processes to warm up", *jobs)
    (turns / "0").touch()
    lab.wait_for(lambda: all(len(job.marks()) == 2 for job in jobs), "the last round", *jobs)

    issued = sum(figures_of(job)["fewest_all_reduces"] for job in with_agent)
    lab.wait_for(lambda: lab.count("AllReduce") >= issued, "the timed operations to be counted", *jobs)
    tracking = [rank["tracking"] for rank in lab.ranks()]
    assert len(tracking) == each, f"{len(tracking)} processes are watched, and {each} should be"
    for job in jobs:
        job.release()
    for job in jobs:
        lab.finish(job)

    def side(members: list, name: str) -> list[list[float]]:
        return [[turn[name] for turn in figures_of(job)["turns"]] for job in members]

    names = figures_of(jobs[0])["turns"][0]
    figures = {name: compare(side(without, name), side(with_agent, name)) for name in names}
    return figures | {"tracking": sorted(set(tracking))}


def per_operation(lab: Lab, env: dict) -> Outcome:
    figures = take_turns(lab, "probes", "time_operations", env)
    places = {"host_us": "on the host", "stream_us": "on the stream", "graph_us": "in a graph"}
    parts = ["{added:+.2f} +/- {margin:.2f} us ".format(**figures[name]) + places[name] for name in places]
    return Outcome(Status.MEASURED, ", ".join(parts), figures)


def judge_step(figures: dict) -> Outcome:
    step = figures["step_ms"]
    added, margin = (100 * step[name] / step["without_agent"] for name in ("added", "margin"))
    if added + margin <= STEP_TARGET_PERCENT:
        status = Status.PASSED
    elif added - margin > STEP_TARGET_PERCENT:
        status = Status.FAILED
    else:
        status = Status.INCONCLUSIVE
    detail = (
        f"{added:+.2f}% +/- {margin:.2f}% of {step['without_agent']:.1f} ms; target {STEP_TARGET_PERCENT}%"
    )
    return Outcome(status, detail, figures | {"added_percent": added, "margin_percent": margin})


def per_step(lab: Lab, env: dict) -> Outcome:
    return judge_step(take_turns(lab, "training", "time_steps", env))
