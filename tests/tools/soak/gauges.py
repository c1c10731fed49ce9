"""What the daemon holds, and whether that stays flat."""

import math
import os
import re
import statistics
import struct
import time
from collections import Counter
from dataclasses import asdict, dataclass
from pathlib import Path

from harness import Daemon, paths
from harness.daemon import parse_metrics

# The allocator keeps freed pages, and how many depends on what happened to run at the same time.
MEMORY_SLACK_KIB = 2048
# What is in use is counted exactly, so a few hundred bytes or one block for each job are enough to show.
HEAP_SLACK = {"heap_kib": 128, "heap_blocks": 128}
# The daemon remembers jobs for two minutes after their end, so in a shorter soak its heap is still filling.
MINUTES_TO_JUDGE_HEAP = 5
# Left out of the judgement, while caches fill.
WARM_UP = 0.3
# The last incidents keep these for two minutes, so they have a limit in place of being flat.
LINGERING, MOST_LINGERING = ("ncclwatch_incident_idle_gpu_seconds", "ncclwatch_incident_suspect_info"), 64


@dataclass(frozen=True)
class Reading:
    memory_kib: int  # Without the agents' own memory, of which the daemon maps ever more pages.
    heap_kib: int  # In use.
    heap_blocks: int
    descriptors: int
    mappings: int  # Of agents' memory.
    threads: int
    series: int


def start_daemon(processes, flags):
    env = {
        "LD_PRELOAD": str(paths.BUILD / "tests/libheap_gauge.so"),
        "HEAP_GAUGE": str(processes.folder / "heap"),
    }
    return Daemon(processes, flags, env=env).start()


def heap_between_ticks(daemon):
    """Its blocks and bytes. Both swing either way during a tick, which is the smaller part of the time."""
    samples = []
    for _ in range(30):
        time.sleep(0.01)
        samples.append(struct.unpack("qq", daemon.socket.with_name("heap").read_bytes()))
    return map(statistics.median_low, zip(*samples, strict=True))


def status_of(daemon):
    return dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{daemon.process.pid}/status").read_text()))


def memory_kib(daemon):
    status = status_of(daemon)
    return int(status["RssAnon"]) + int(status["VmSwap"])


def read_once(daemon, heap_blocks, heap_bytes):
    folder = Path(f"/proc/{daemon.process.pid}")
    names = Counter(sample.name for sample in parse_metrics(daemon.scrape()))
    for name in LINGERING:
        assert names.pop(name, 0) <= MOST_LINGERING + names["ncclwatch_incident_info"], name
    return Reading(
        memory_kib=memory_kib(daemon),
        heap_kib=heap_bytes // 1024,
        heap_blocks=heap_blocks,
        descriptors=len(os.listdir(folder / "fd")),
        mappings=(folder / "maps").read_text().count("/memfd:"),
        threads=int(status_of(daemon)["Threads"]),
        series=names.total(),
    )


def lowest(readings):
    return Reading(*map(min, zip(*(asdict(reading).values() for reading in readings), strict=True)))


def read(daemon):
    """The lowest of a few readings, since a probe or a request holds things for a moment."""
    heap, readings = tuple(heap_between_ticks(daemon)), []
    for _ in range(3):
        time.sleep(0.1)
        readings.append(read_once(daemon, *heap))
    return lowest(readings)


def growth(readings, minutes):
    """Maps each gauge that has grown to its values, early and late. What leaks raises even the lowest."""
    judged = readings[int(len(readings) * WARM_UP) :]
    third = max(len(judged) // 3, 1)
    early, late = asdict(lowest(judged[:third])), asdict(lowest(judged[-third:]))
    slack = {"memory_kib": MEMORY_SLACK_KIB}
    slack |= HEAP_SLACK if minutes >= MINUTES_TO_JUDGE_HEAP else dict.fromkeys(HEAP_SLACK, math.inf)
    return {
        name: (early[name], late[name]) for name in early if late[name] > early[name] + slack.get(name, 0)
    }
