"""The table, the JSON and the archive of logs. All are saved after each check, as any may be the last."""

import json
import re
import tarfile
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

from gpu.kit.outcome import Status
from harness import paths

SIMULATED = "*** SIMULATED GPU: this run says nothing about real hardware, and its timings mean nothing ***"


def last_complaint(output: str) -> str:
    """The last Python exception, which libraries bury under their parting words, or else the last line."""
    exceptions = re.findall(r"\w+Error: .*", output)
    return (exceptions or output.strip().splitlines() or ["no output"])[-1]


def without_checkpoints(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if member.name.endswith(".pt") else member


class Results:
    def __init__(self, out: Path, work: Path) -> None:
        self._out, self._work, self._began = out, work, time.monotonic()
        self._lines: list[str] = []
        self._document = {
            "schema": 1,
            "revision": (paths.ROOT / "REVISION").read_text().strip(),
            "started_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "finished": False,
            "checks": [],
        }
        out.mkdir(parents=True, exist_ok=True)
        self._save()

    def begin(self, machine: dict) -> None:
        self._document |= {"simulated": machine["simulated"], "machine": machine}
        self._warn_if_simulated()
        self._say(f"ncclwatch {self._document['revision']} on {machine['gpu']}, {machine['gpu_gib']} GiB")
        self._say("CUDA driver {cuda_driver}, NCCL {nccl}, PyTorch {torch}".format(**machine))
        self._say("{cpu}, {cores} cores; {system}, Linux {kernel}\n".format(**machine))
        self._say(f"{'CHECK':34} {'RESULT':18} {'TIME':>5}  DETAIL")
        self._save()

    def add(self, check: dict) -> None:
        self._document["checks"].append(check)
        status = check["status"]
        if status == Status.PASSED and self._document["simulated"]:
            status += " (simulated)"
        self._say(f"{check['name']:34} {status:18} {check['seconds']:4.0f}s  {check['detail']}")
        self._save()

    def finish(self) -> bool:
        """Whether every check ran and none failed."""
        counts = Counter(check["status"] for check in self._document["checks"])
        self._document["finished"] = True
        totals = ", ".join(f"{counts[status]} {status}" for status in Status if counts[status])
        self._say(f"\n{totals}, in {time.monotonic() - self._began:.0f} s. Results and logs: {self._out}")
        self._warn_if_simulated()
        self._save()
        return not counts[Status.FAILED] and not counts[Status.NOT_RUN]

    def give_up(self, reason: str) -> None:
        self._document["error"] = reason
        self._say(f"Stopped: {reason}")
        self._save()

    def _warn_if_simulated(self) -> None:
        if self._document["simulated"]:
            self._say(SIMULATED)

    def _say(self, line: str) -> None:
        print(line)
        self._lines.append(line)

    def _save(self) -> None:
        self._document["seconds"] = round(time.monotonic() - self._began, 1)
        (self._out / "results.json").write_text(json.dumps(self._document, indent=2) + "\n")
        (self._out / "report.txt").write_text("".join(f"{line}\n" for line in self._lines))
        unfinished = self._out / "logs.partial"
        with tarfile.open(unfinished, "w:gz", compresslevel=3) as archive:
            archive.add(self._work, "logs", filter=without_checkpoints)
        unfinished.replace(self._out / "logs.tar.gz")
