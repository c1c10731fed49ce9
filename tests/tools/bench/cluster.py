"""A job of many simulated nodes on a real etcd. CLUSTER_NODES sets their number, a multiple of 16."""

import json
import os
import subprocess
import sys

from harness import paths
from harness.etcd import Etcd

CYCLES = 4  # etcd's file takes three to grow to what it holds between compactions


def play(etcd, nodes, page_after, *phases):
    """Yields each phase's figures as it ends, with etcd's writes during it and its size after it."""
    command = [paths.BUILD / "bench/cluster_cost", etcd.url, str(nodes), page_after, *phases]
    revision = etcd.revision()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as fleet:
        for line in fleet.stdout:
            if not line.startswith("{"):  # the nodes' log
                print(line, end="", file=sys.stderr)
                continue
            before, revision = revision, etcd.revision()
            yield json.loads(line) | {"writes": revision - before, "mebibytes": etcd.size() / 2**20}
    assert fleet.returncode == 0


def measure(processes, row):
    nodes = int(os.environ.get("CLUSTER_NODES", "2048"))
    # With a retention shorter than a cycle, a few cycles show what hours would with that of deploy/etcd.
    etcd = Etcd(
        processes, "--auto-compaction-retention", "30s", "--snapshot-count", "10000", timing=()
    ).start()
    cycle = ["checkpoint:70", "bubbles:9"]
    phases = ["join", "bubbles:15", "bubbles:15", *cycle * CYCLES, "killed_rank"]
    joined, learning, steady, *cycles, killed = play(etcd, nodes, "60s", *phases)
    checkpoints = cycles[::2]

    print(f"{nodes:,} simulated nodes, {killed['ranks']:,} ranks, and etcd, all on this machine")
    row("  until all nodes follow one leader", joined["seconds"], "s")
    row("  rounds in 15 s of pipeline bubbles", steady["rounds"], "", 0)
    row("  writes to etcd meanwhile; digests make about 4 a second", steady["writes"], "")
    row(
        f"  pages in bubbles and {CYCLES} checkpoints of 70 s",
        sum(each["pages"] for each in (learning, steady, *cycles)),
        "",
        0,
    )
    row(
        "  checkpoints that were not `waiting` on every node",
        sum(not each["right"] for each in checkpoints),
        "",
        0,
    )
    row("  rounds in the last checkpoint", checkpoints[-1]["rounds"], "")
    for number, each in enumerate(checkpoints, 1):
        row(f"  etcd's size after checkpoint {number}", each["mebibytes"], "MiB")
    row(
        "  its growth over the last",
        100 * (checkpoints[-1]["mebibytes"] / checkpoints[-2]["mebibytes"] - 1),
        "%",
        10,
    )
    row(
        "  a killed rank, until every node has the right verdict",
        killed["seconds"] if killed["right"] else float("inf"),
        "s",
        10,
    )
    row(
        "  the longest tick of any node", 1000 * max(each["longest_tick"] for each in (*cycles, killed)), "ms"
    )
    print(killed.get("report", "no incident was opened"))
