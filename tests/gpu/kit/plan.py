"""Every check, and the order in which they run."""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import partial

from gpu.kit.checks import hardware, mechanisms, overhead, pytorch, scenarios
from gpu.kit.lab import ONE_QUEUE, Lab
from gpu.kit.outcome import Outcome

TIMING, QUEUE = "GPU timing", "single hardware queue"


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[Lab], Outcome]
    seconds: int  # its deadline
    simulator_lacks: str = ""


# Those with one rank come first: if ranks cannot share the GPU, each of the rest uses up its deadline.
OWN_CHECKS = [
    Check("memfd-registration", mechanisms.memfd_registration, 45),
    Check("poller-during-capture", mechanisms.poller_during_capture, 30),
    Check("replay-counting", mechanisms.replay_counting, 30),
    Check("overlap-markers", mechanisms.overlap_of_markers, 30, QUEUE),
    Check("overhead-operation", partial(overhead.per_operation, env={}), 45, TIMING),
    Check("overhead-operation-one-queue", partial(overhead.per_operation, env=ONE_QUEUE), 45, TIMING),
    Check("overhead-step", partial(overhead.per_step, env={}), 90, TIMING),
    Check("overhead-step-one-queue", partial(overhead.per_step, env=ONE_QUEUE), 90, TIMING),
    Check("two-ranks-without-agent", mechanisms.two_ranks_without_agent, 30),
    Check("non-blocking", mechanisms.non_blocking, 30),
    Check("overlap-agent", mechanisms.overlap_with_agent, 45, QUEUE),
    Check("torch-ddp", pytorch.ddp, 60),
    Check("torch-ddp-hang", pytorch.ddp_hang, 75),
    Check("torch-graph", pytorch.graph, 75),
]
HARDWARE_CHECKS = [
    Check("torch-collectives", hardware.many_collectives, 60),
    Check("torch-evaluation", hardware.evaluation, 60),
    Check("torch-gpu-fault", hardware.gpu_fault, 60),
    Check("jax-hang", hardware.jax_hang, 60),
    Check("profiler-plugin", hardware.profiler_plugin, 30),
    Check("link-down", hardware.link_down, 60),
    Check("gpu-power", hardware.gpu_power, 60),
]
CASE_CHECKS = [Check(name, partial(scenarios.play, case=case), 60) for name, case in scenarios.CASES.items()]
CHECKS = {check.name: check for check in OWN_CHECKS + HARDWARE_CHECKS + CASE_CHECKS}

SHORT_CASES = ["core-rank-never-arrives", "core-count-differs", "quiet-checkpoint"]
FURTHER_CASES = [
    "core-rank-killed",
    "cause-frozen-gpu",
    "cause-order-on-one-stream",
    "cause-both-send-first",
    "cause-silent-corruption",
    "reach-graph-healthy",
    "reach-library-handle",
]
FULL = [check.name for check in OWN_CHECKS + HARDWARE_CHECKS] + SHORT_CASES + FURTHER_CASES
SHORT = [check.name for check in OWN_CHECKS if not check.name.endswith("-one-queue")] + SHORT_CASES


def select(patterns: list[str], short: bool) -> list[Check]:
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in CHECKS):
            raise LookupError(f"no check is called {pattern}; --list names them")
    chosen = [name for name in CHECKS if any(fnmatch(name, pattern) for pattern in patterns)]
    return [CHECKS[name] for name in chosen or (SHORT if short else FULL)]
