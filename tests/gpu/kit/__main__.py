"""Checks ncclwatch on this machine's GPU, and measures what it costs."""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from pathlib import Path

from gpu.kit import plan, report
from gpu.kit.outcome import Outcome, Status
from harness import Process, paths

SURVEY_SECONDS = 120  # the first import of PyTorch may read gigabytes from a slow disk
GRACE_SECONDS = 10  # after its deadline, for a check to save its evidence
FEWEST_SECONDS = 5  # no check is started with less


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("patterns", nargs="*", metavar="CHECK", help="only these, such as 'overhead-*'")
    parser.add_argument("--out", type=Path, default="gpu-kit-results", help="default: %(default)s")
    parser.add_argument("--seconds", type=int, default=465, help="the limit on the run; default: %(default)s")
    parser.add_argument("--short", action="store_true", help="fewer cases and fewer timed rounds")
    parser.add_argument("--list", action="store_true", help="print the name of every check")
    arguments = parser.parse_args()
    try:
        arguments.checks = plan.select(arguments.patterns, arguments.short)
    except LookupError as error:
        parser.error(str(error))
    if set(" :") & set(str(paths.AGENT)):
        parser.error(f"LD_PRELOAD cannot name {paths.AGENT}; move the kit to a path with no space or colon")
    return arguments


def run_module(module: str, arguments: list, folder: Path, seconds: float) -> dict:
    """Gives what the module wrote to `folder`/result.json, even if it then failed to end."""
    folder.mkdir()
    process = Process([sys.executable, "-P", "-m", module, folder, *arguments], folder / "output.log")
    try:
        ending = f"exited with {process.wait(seconds)}"
    except subprocess.TimeoutExpired:
        ending = f"was killed after {seconds:.0f} s"
    finally:
        process.end_group()
    result = folder / "result.json"
    if not result.exists():
        raise ChildProcessError(f"it {ending}: {report.last_complaint(process.output)}")
    return json.loads(result.read_text())


def run_check(check: plan.Check, work: Path, seconds_left: float, short: bool) -> Outcome:
    seconds = int(min(check.seconds, seconds_left - GRACE_SECONDS))
    if seconds < FEWEST_SECONDS:
        return Outcome(Status.NOT_RUN, "the run's time was used up")
    arguments = [check.name, seconds, work / "machine", "short" if short else "full"]
    try:
        return Outcome(
            **run_module("gpu.kit.one_check", arguments, work / check.name, seconds + GRACE_SECONDS)
        )
    except ChildProcessError as error:
        return Outcome(Status.FAILED, str(error))


def run_all(arguments: argparse.Namespace, work: Path, results: report.Results) -> int:
    end = time.monotonic() + arguments.seconds
    try:
        machine = run_module("gpu.kit.survey", [], work / "machine", min(SURVEY_SECONDS, arguments.seconds))
    except ChildProcessError as error:
        results.give_up(f"found no GPU, NCCL and CUDA runtime through {sys.executable}'s PyTorch; {error}")
        return 2
    results.begin(machine)
    for check in arguments.checks:
        began = time.monotonic()
        outcome = run_check(check, work, end - began, arguments.short)
        results.add({"name": check.name, "seconds": round(time.monotonic() - began, 1), **asdict(outcome)})
    return 0 if results.finish() else 1


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        print(*plan.CHECKS, sep="\n")
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Not under --out, because the path of a Unix socket ends at 107 bytes.
    with tempfile.TemporaryDirectory(prefix="gpu-kit-", dir="/tmp", ignore_cleanup_errors=True) as work:
        try:
            results = report.Results(arguments.out, Path(work))
        except OSError as error:
            print(f"run: cannot write the results: {error}", file=sys.stderr)
            return 2
        try:
            return run_all(arguments, Path(work), results)
        except KeyboardInterrupt:
            results.give_up("interrupted")
            return 2


sys.exit(main())
