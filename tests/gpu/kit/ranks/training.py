"""Ranks that use PyTorch. Each public function is a program."""

import contextlib
import os
import sys
import threading
import time
from statistics import median

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from clients import train
from gpu.kit import SIMULATOR_NAME
from gpu.kit.ranks.common import FOLDER, PROGRAM, RANK, WORLD, hold, mark, report, take_turns

REPLAYS = 20


def _assert_sums(tensor: torch.Tensor, all_reduce) -> None:
    """The values are made and compared on the CPU, because the simulator's kernels compute nothing."""
    values = torch.arange(len(tensor), dtype=torch.float32)
    tensor.copy_(values * (RANK + 1))
    all_reduce()
    assert torch.equal(tensor.cpu(), values * sum(range(1, WORLD + 1))), "the AllReduce gave a wrong sum"


def _block_rank_1() -> None:
    if RANK == 1:
        mark()
        os.read(os.pipe()[0], 1)


def ddp() -> None:
    steps = len(list(train.train(train.batches())))  # its gradients fit one bucket
    tensor = torch.empty(1024, device="cuda")
    _assert_sums(tensor, lambda: dist.all_reduce(tensor))
    report(all_reduces=steps + 1)
    mark()
    hold()


def ddp_until_rank_1_blocks() -> None:
    for step in train.train(train.batches()):
        if step == train.FAULTY_STEP:
            _block_rank_1()


def ddp_until_rank_1_faults() -> None:
    """Rank 1 swallows a failed assertion on its GPU, which spoils only its own context."""
    for step in train.train(train.batches()):
        if step == train.FAULTY_STEP and RANK == 1:
            with contextlib.suppress(RuntimeError):
                torch._assert_async(torch.zeros(1, device="cuda"))
                torch.cuda.synchronize()
            _block_rank_1()


def _gpu_loads() -> dict:
    """Each keeps the GPU busy for far longer than it takes the host to launch."""
    large, small = (torch.randn(size, size, device="cuda", dtype=torch.bfloat16) for size in (16384, 512))
    source, target = torch.randn(2, 1 << 29, device="cuda")
    many_small = torch.cuda.CUDAGraph()
    torch.mm(small, small)  # cuBLAS cannot set itself up during a capture
    with torch.cuda.graph(many_small):
        for _ in range(2000):
            torch.mm(small, small)
    return {
        "spin": lambda: torch.cuda._sleep(1 << 28),
        "copy": lambda: [target.copy_(source) for _ in range(100)],
        "small_matmul": lambda: [many_small.replay() for _ in range(10)],
        "matmul": lambda: [(large @ large).shape for _ in range(10)],
    }


def run_loads() -> None:
    loads = _gpu_loads()
    dist.barrier()
    for name in sys.argv[3:]:
        settled = threading.Timer(2, mark)  # NVML averages power over a second
        settled.start()
        while not (FOLDER / f"{name}-seen").exists():
            loads[name]()
            torch.cuda.synchronize()


def evaluate_on_rank_0() -> None:
    evaluate_batch = _gpu_loads()["matmul"]
    for step in train.train(train.batches()):
        end = time.monotonic() + float(sys.argv[3])
        while step == train.FAULTY_STEP and RANK == 0 and time.monotonic() < end:
            evaluate_batch()
            torch.cuda.synchronize()


def use_every_collective() -> None:
    from torch.distributed.fsdp import fully_shard  # slow to import

    model = train.Blocks().cuda()
    for module in [*model.blocks, model]:
        fully_shard(module)
    for batch in train.batches():
        model(batch.cuda()).sum().backward()

    peer, tensor = 1 - RANK, torch.empty(1024, device="cuda")
    for group in (None, dist.new_group([0, 1])):
        _assert_sums(tensor, lambda: dist.all_reduce(tensor, group=group, async_op=True).wait())  # noqa: B023
    own, other = torch.full((4,), float(RANK), device="cuda"), torch.empty(4, device="cuda")
    for request in dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, own, peer), dist.P2POp(dist.irecv, other, peer)]
    ):
        request.wait()
    assert other.tolist() == [peer] * 4
    dist.all_to_all_single(other, own)
    assert other.tolist() == [0, 0, 1, 1]
    (dist.send if RANK == 0 else dist.recv)(own, peer)
    dist.reduce(other, 0)
    dist.broadcast(other, 0)
    assert (own.tolist(), other.tolist()) == ([0] * 4, [0, 0, 2, 2])
    dist.barrier()
    mark()
    hold()


def replay_until_rank_1_blocks() -> None:
    tensor, graph = torch.empty(1024, device="cuda"), torch.cuda.CUDAGraph()
    _assert_sums(tensor, lambda: dist.all_reduce(tensor))
    # Some releases' own watchdog spoils a capture in global mode while it still tracks earlier work.
    time.sleep(0.5)
    with torch.cuda.graph(graph):
        dist.all_reduce(tensor)
    for _ in range(REPLAYS):
        _assert_sums(tensor, graph.replay)
    report(all_reduces=1 + REPLAYS)
    mark()
    hold()
    _block_rank_1()
    graph.replay()
    torch.cuda.synchronize()


def time_steps() -> None:
    gpu = torch.cuda.get_device_properties(0)
    torch.backends.cuda.enable_cudnn_sdp(False)  # it compiles kernels at run time
    if gpu.name == SIMULATOR_NAME:  # its memory is the host's, and it cannot launch fused attention
        torch.backends.cuda.enable_flash_sdp(False)
        torch.backends.cuda.enable_mem_efficient_sdp(False)
        layers, width, tokens, batch, steps = 1, 32, 8, 2, 2
    else:  # eight of these processes share the GPU's memory
        layers, width, tokens, batch, steps = 6, 1024, 512, min(32, gpu.total_memory >> 31), 12
    place = {"device": "cuda", "dtype": torch.bfloat16}
    blocks = [
        nn.TransformerEncoderLayer(width, 8, 4 * width, dropout=0, batch_first=True, norm_first=True, **place)
        for _ in range(layers)
    ]
    model = DistributedDataParallel(nn.Sequential(*blocks))
    # The weights stay as they are, since the GPU's speed depends on the values that it multiplies.
    optimizer = torch.optim.SGD(model.parameters(), lr=0)
    data = torch.randn(batch, tokens, width).to(**place)

    def step_ms() -> float:
        began = time.perf_counter()
        optimizer.zero_grad()
        model(data).square().mean().backward()
        optimizer.step()
        torch.cuda.synchronize()
        return (time.perf_counter() - began) * 1000

    take_turns(lambda: {"step_ms": median(step_ms() for _ in range(steps))}, steps)


train.belong_to_the_test()
torch.manual_seed(0)
torch.cuda.set_device(0)
# A file, because the TCP store would listen on every address.
dist.init_process_group("nccl", init_method=f"file://{FOLDER}/store", rank=RANK, world_size=WORLD)
globals()[PROGRAM]()
dist.destroy_process_group()
