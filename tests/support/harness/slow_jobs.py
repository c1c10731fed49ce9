"""Jobs of four ranks with a planted delay, each beside the same job without it. Rank 0 marks every step."""

import json
from dataclasses import dataclass

RANKS = 4
FLOATS = 65536
# On the simulator, one float more makes a transfer slow.
SLOW_TRANSFERS = {"NCCLSIM_SLOW_BYTES": str(4 * (FLOATS + 1))}
MESH = {"a": [0, 1], "b": [2, 3], "c": [0, 2], "d": [1, 3]}
SUM = "allreduce 1024 f32; sync"


@dataclass(frozen=True)
class SlowJob:
    slow: str
    cured: str
    kind: str
    ranks: list
    side: str = "unknown"
    comms: dict | None = None
    slow_node: int | None = None  # On real NCCL, this host's link is what is slow.


def loop(step_of, before=""):
    lines = [f"{rank}: 20000x {step_of(rank)}{'; mark' * (rank == 0)}" for rank in range(RANKS)]
    return "\n".join([f"*: {before}"] * bool(before) + lines)


def one_late(work, late, call=SUM, before=""):
    return loop(lambda rank: f"{work} {late if rank == 2 else 0.06}; {call}", before)


def alternating(late, early):
    return loop(
        lambda rank: "; ".join(f"sleep {late if rank % 2 == odd else early}; {SUM}" for odd in (0, 1))
    )


def pipeline(last_stage, microbatches=4):
    def step_of(stage):
        steps = []
        for way in (1, -1):
            receive = [f"recv 256 f32 peer={stage - way}; sync"] * (0 <= stage - way < RANKS)
            send = [f"send 256 f32 peer={stage + way}; sync"] * (0 <= stage + way < RANKS)
            work = f"sleep {last_stage if stage == RANKS - 1 else 0.02}"
            steps += [*receive, work, *send] * microbatches
        return "; ".join([*steps, SUM])

    return loop(step_of)


def mesh(names, slow):
    def step_of(rank):
        own = [name for name in names if rank in MESH[name]]
        calls = [f"sleep 0.04; allreduce {FLOATS + (name in slow)} f32 on={name}; sync" for name in own]
        return "; ".join([*calls, SUM])

    return loop(step_of)


def replayed(late):
    return one_late(
        "kernel", late, "replay step; sync", f"{SUM}; capture; allreduce 1024 f32; end_capture step"
    )


SLOW_JOBS = {
    "late host": SlowJob(one_late("sleep", 0.11), one_late("sleep", 0.06), "slow_rank", [2], "host"),
    "late GPU": SlowJob(one_late("kernel", 0.11), one_late("kernel", 0.06), "slow_rank", [2], "gpu"),
    "late GPU in replays": SlowJob(replayed(0.11), replayed(0.06), "slow_rank", [2], "gpu"),
    "slow last stage": SlowJob(pipeline(0.04), pipeline(0.02), "slow_stage", [3], "host"),
    "turns": SlowJob(alternating(0.1, 0.02), alternating(0.06, 0.06), "turns", [0, 1, 2, 3]),
    "slow group": SlowJob(mesh("ab", "b"), mesh("ab", ""), "slow_group", [2, 3], comms=MESH, slow_node=3),
    "slow node": SlowJob(mesh("abcd", "bd"), mesh("abcd", ""), "slow_node", [3], comms=MESH, slow_node=3),
}


def perf_of(daemon):
    """What `ncclwatch perf` says of all four ranks, or None while it has not measured them."""
    result = daemon.cli("perf", "--json")
    summary = json.loads(result.stdout) if result.returncode == 0 else None
    return summary if summary and len(summary["ranks"]) == RANKS else None


def finding(summary):
    """Like a SlowJob's kind, ranks and side. A node, gpu-N, stands for its rank N."""
    found = summary["conclusion"]
    nodes = [int(node.rpartition("-")[2]) for node in found["nodes"] if found["kind"] == "slow_node"]
    return found["kind"], nodes or found["ranks"], found["side"]
