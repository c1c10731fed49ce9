"""Writes the dump of a large job with a planted fault, for `ncclwatch analyze` to judge.

The job has 8 ranks on each node. A step is an AllGather within the node, then an AllReduce across nodes.
"""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import cache

START = datetime(2026, 12, 25, 3, 7, 0, tzinfo=UTC)
PER_NODE = 8
CULPRIT = 37
SPLIT = 14  # The key of the channel that holds Split calls.


@cache
def at(seconds):
    return (START + timedelta(seconds=seconds)).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def node_of(rank):
    return f"gpu-{rank // PER_NODE:04}"


class Rank:
    def __init__(self, number, world):
        self.number, self.operations, self.issued, self.completed = number, [], Counter(), Counter()
        node, local = divmod(number, PER_NODE)
        self.comms = {
            "world": ("aa" * 8, world, number),
            "tensor": (f"b{node:05x}{0:010}", PER_NODE, local),
            "data": (f"d{local:05x}{0:010}", world // PER_NODE, node),
        }
        self.progress_at, self.place, self.fields, self.evidence = 0, "train.py:214 step", {}, {}

    def issue(self, kind, comm, when, state, count=4096, peer=-1):
        """`state` is queued, started, in_call, or the time at which it completed."""
        channel = {"Recv": ("recv", peer), "Split": ("host_call", SPLIT)}.get(kind, ("collective", 0))
        done = not isinstance(state, str)
        self.issued[comm, channel] += 1
        self.completed[comm, channel] += done
        self.progress_at = state if done else when
        operation = {"type": kind, "seq": self.issued[comm, channel], "count": count, "dtype": "bf16"}
        operation |= {"peer": peer, "comm": self.comms[comm][0], "launch": len(self.operations) + 1}
        operation |= {"stream": 1, "entered_at": at(when)}
        operation["returned_at"] = None if state == "in_call" else at(when)
        operation["started_at"] = None if state in ("queued", "in_call") else at(when)
        self.operations.append(operation | {"completed_at": at(state) if done else None})

    def as_json(self, now):
        pid, communicators = 1000 + self.number % PER_NODE, []
        for name, (comm, size, member) in self.comms.items():
            positions = [
                {"channel": {"lane": lane, "key": key}, "issued": issued, "completed": completed}
                for ((used, (lane, key)), issued), completed in zip(
                    self.issued.items(), self.completed.values(), strict=True
                )
                if used == name
            ]
            view = {"id": comm, "size": size, "rank": member, "state": "ready", "positions": positions}
            communicators.append(view)
        evidence = {
            "sampled_at": at(now),
            "window": "1s",
            "own_threads": [{"pid": pid, "tid": pid, "state": "S", "wait": "lock"}],
            "stacks": [{"pid": pid, "tid": pid, "python": [self.place, "train.py:301 main"]}],
        }
        return {
            "rank": self.number,
            "node": node_of(self.number),
            "pid": pid,
            "program": "python3",
            "gpu": {"index": self.number % PER_NODE},
            "nccl_version": "2.32.3",
            "observed_at": at(now),
            "last_progress_at": at(self.progress_at),
            "communicators": communicators,
            "operations": self.operations,
            "evidence": evidence | self.evidence,
        } | self.fields


def plant(kind, rank, world, when):
    """What one rank does in the step that goes wrong."""
    if kind == "deadlock":
        rank.issue("Recv", "world", when, "started", peer=(rank.number + 1) % world)
    elif kind == "transport_stuck":
        rank.issue("AllReduce", "world", when, "started")
    elif rank.number == CULPRIT:
        rank.place = "data.py:88 next_batch"
        if kind == "mismatch":
            rank.issue("AllGather", "tensor", when, "started", count=17)
        elif kind == "device_stuck":
            rank.issue("AllGather", "tensor", when, "queued")
        elif kind == "rank_gone":
            rank.fields["exited_at"] = at(when)
        elif kind == "waiting":
            rank.evidence = {"io_bytes_per_second": 1e9, "busiest_file": "/ckpt/step-900.pt"}
    elif kind == "init_stuck":
        rank.issue("Split", "world", when, "in_call")
    elif node_of(rank.number) == node_of(CULPRIT):
        rank.issue("AllGather", "tensor", when, "started")
    else:
        rank.issue("AllGather", "tensor", when, when + 0.01)
        rank.issue("AllReduce", "data", when + 0.01, "started", count=25_000_000)


def straggler(rank, steps):
    """Its verdict, which rests on more than a dump holds."""
    facts = {"times_late": steps, "average": "500ms", "total": f"{steps / 2}s", "span": f"{steps}s"}
    verdict = {"kind": "straggler", "severity": "info", "culprits": [CULPRIT], "cause": {"Straggler": facts}}
    return verdict | {"operation": rank["operations"][-2], "since": at(0)}


def big_dump(kind, world, steps=4):
    """The content of an incident.json that has no verdict yet, unless it is a straggler's."""
    now = steps + (0 if kind in ("none", "straggler") else 70)
    ranks = [Rank(number, world) for number in range(world)]
    for rank in ranks:
        for step in range(steps):
            is_late = kind == "straggler" and rank.number == CULPRIT
            has_come = step + (0.5 if kind == "straggler" else 0)
            rank.issue("AllGather", "tensor", has_come if is_late else step, has_come + 0.01)
            rank.issue("AllReduce", "data", has_come + 0.01, has_come + 0.2, count=25_000_000)
        if kind not in ("none", "silent", "straggler"):
            plant(kind, rank, world, steps)

    lost = [rank.number for rank in ranks if kind == "unknown" and node_of(rank.number) == node_of(CULPRIT)]
    seen = [rank.as_json(now) for rank in ranks if rank.number not in lost]
    port = {"port": "mlx5_0/1", "state": "ACTIVE"}
    return {
        "schema": 1,
        "id": "20261225T030714Z-48211",
        "verdict": straggler(seen[CULPRIT], steps) if kind == "straggler" else {},
        "node": node_of(0),
        "opened_at": at(now),
        "captured_at": at(now),
        "job": {"id": "48211", "name": "llama-sft", "world_size": world},
        "nodes": [{"node": node, "ports": [port]} for node in sorted({rank["node"] for rank in seen})],
        "ranks": seen,
        "absent": [{"node": node_of(CULPRIT), "ranks": lost, "state": "lost", "since": at(steps)}][
            : len(lost)
        ],
    }


def judged(user, dump):
    """The dump with the verdict that the product gives it."""
    (user.home / "planted.json").write_text(json.dumps(dump))
    [incident] = user.json("analyze", "planted.json")
    return incident | {"severity": incident["verdict"]["severity"]}


def shown(user, incident, *flags):
    (user.home / "shown.json").write_text(json.dumps(incident))
    result = user.cli("show", "shown.json", *flags)
    assert result.returncode == 0, result.stderr
    return result.stdout
