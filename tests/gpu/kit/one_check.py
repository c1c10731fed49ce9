"""Runs one check in a process of its own: `one_check.py FOLDER NAME SECONDS SURVEY_FOLDER short|full`."""

import json
import signal
import sys
import traceback
from dataclasses import asdict
from pathlib import Path

from gpu.kit.lab import Lab
from gpu.kit.outcome import Outcome, Status
from gpu.kit.plan import CHECKS, HARDWARE_CHECKS, Check


class DeadlineError(Exception):
    """Not an OSError, which the code that it interrupts might catch."""


def outcome_of(check: Check, lab: Lab, seconds: int) -> Outcome:
    def expire(*_: object) -> None:
        raise DeadlineError(f"after {seconds} s, still waiting for {lab.awaited}")

    if lab.simulated and check in HARDWARE_CHECKS:
        return Outcome(Status.SKIPPED, "it needs a real GPU")
    signal.signal(signal.SIGALRM, expire)
    signal.alarm(seconds)
    try:
        outcome = check.run(lab)
    except Exception as error:
        traceback.print_exc()
        return Outcome(Status.FAILED, str(error) or repr(error))
    finally:
        signal.alarm(0)
    if lab.simulated and check.simulator_lacks:
        return Outcome(Status.SKIPPED, f"its code ran, but the simulator has no {check.simulator_lacks}")
    return outcome


def main() -> None:
    folder, name, seconds, survey, form = sys.argv[1:]
    lab = Lab(Path(folder), Path(survey), short=form == "short")
    outcome = outcome_of(CHECKS[name], lab, int(seconds))
    (lab.folder / "result.json").write_text(json.dumps(asdict(outcome)))
    try:
        lab.save_evidence(with_dump=outcome.status == Status.FAILED)
    finally:
        lab.processes.end_all()


main()
