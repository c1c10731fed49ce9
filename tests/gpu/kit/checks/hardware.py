"""Faults, clients and readings that only a real GPU and a real NCCL can give."""

import ctypes
import fcntl
import importlib.util
import json
import socket
import struct
from functools import partial
from pathlib import Path

from gpu.kit.checks import pytorch
from gpu.kit.checks.scenarios import assert_ends_quietly, judge_hang
from gpu.kit.lab import Lab
from gpu.kit.outcome import Outcome, Status
from harness import free_port, paths

CLONE_NEWNET, SIOCSIFFLAGS, IFF_UP = 0x40000000, 0x8914, 1
LOADS = ("spin", "copy", "small_matmul", "matmul")


def set_loopback(up: bool) -> None:
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP if up else 0))


def link_down(lab: Lab) -> Outcome:
    """The link is the loopback interface of a network namespace that only this check is in."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNET) != 0:
        return Outcome(Status.SKIPPED, "a network namespace of its own needs root")
    set_loopback(up=True)
    daemon = lab.start_impatient_daemon()
    job = lab.job(2).play("*: 3x allreduce 1024 f32; sync\n*: mark; hold; mark; allreduce 1024 f32; sync")
    lab.wait_for_marks(job, 2)
    set_loopback(up=False)
    try:
        job.release()
        expect = {"kind": "transport_stuck", "culprits": [], "operation": {"seq": 4}}
        outcome = judge_hang(lab, job, expect, earlier_marks=2)
    finally:
        set_loopback(up=True)
    lab.finish(job)
    lab.wait_for(lambda: all(found["state"] == "resolved" for found in daemon.incidents()), "the resolution")
    outcome.detail += "; the job ended once the link was back"
    return outcome


def gpu_fault(lab: Lab) -> Outcome:
    job = pytorch.start(lab, "ddp_until_rank_1_faults")
    return judge_hang(lab, job, {"kind": "device_stuck|rank_gone|host_stuck", "culprits": [1]})


def gpu_power(lab: Lab) -> Outcome:
    """What NVML tells the daemon under each kind of load. Only power tells work from a spinning kernel."""
    daemon = lab.start_daemon()
    job = lab.start("training", "run_loads", *LOADS)
    readings = {}
    for number, load in enumerate(LOADS, 1):
        lab.wait_for_marks(job, number)
        (dump,) = json.loads(daemon.cli("dump", "--json", "--dump-dir", lab.folder / load).stdout)
        evidence = json.loads((Path(dump["path"]) / "incident.json").read_text())["ranks"][0]["evidence"]
        assert evidence.get("gpu"), f"the dump has no reading from NVML: {evidence['gaps']}"
        assert evidence["waits_for_gpu"], f"under {load}, the rank was not seen to wait for its GPU"
        readings[load] = evidence["gpu"]
        (job.folder / f"{load}-seen").touch()
    lab.finish(job)
    watts = ", ".join(f"{load} {reading['power_watts']}" for load, reading in readings.items())
    return Outcome(Status.MEASURED, f"of {readings['spin']['power_limit_watts']} W: {watts}", readings)


def evaluation(lab: Lab) -> Outcome:
    """It lasts longer than `page_after`, and the host does little but wait for the GPU."""
    daemon = lab.start_daemon(lab.slowness, 4 * lab.slowness)
    job = lab.start("training", "evaluate_on_rank_0", 6 * lab.slowness, ranks=2)
    assert_ends_quietly(lab, job)
    waits = [found for found in daemon.incidents() if found.kind == "waiting" and found.culprits == [0]]
    assert waits, f"the wait for rank 0 was not noticed: {daemon.incidents()}"
    return Outcome(Status.PASSED, f"no page: {waits[-1]['verdict']['summary']}")


def many_collectives(lab: Lab) -> Outcome:
    job = pytorch.start(lab, "use_every_collective")
    lab.wait_for_marks(job, 2)
    for operation in ("AllReduce", "AllGather", "ReduceScatter", "Broadcast", "Reduce", "Send", "Recv"):
        lab.wait_for(partial(lab.count, operation), f"a counted {operation}", job)
    assert_ends_quietly(lab, job)
    return Outcome(Status.PASSED, "FSDP, subgroups and every kind of call: right results, and no page")


def profiler_plugin(lab: Lab) -> Outcome:
    lab.start_impatient_daemon()
    job = lab.job(2, env={"LD_PRELOAD": "", "NCCL_PROFILER_PLUGIN": str(paths.AGENT)})
    job.play("*: 3x allreduce 1024 f32; sync\n1: mark; block\n0: allreduce 1024 f32; sync")
    return judge_hang(lab, job, {"kind": "host_stuck", "culprits": [1], "operation": {"seq": 4}})


def jax_hang(lab: Lab) -> Outcome:
    if importlib.util.find_spec("jax") is None:
        return Outcome(Status.SKIPPED, "JAX is not installed")
    lab.start_daemon(lab.slowness, 5 * lab.slowness)
    env = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    job = lab.start("jax_sums", "sum_until_rank_1_blocks", f"127.0.0.1:{free_port()}", ranks=2, env=env)
    return judge_hang(lab, job, pytorch.RANK_1_IS_STUCK)
