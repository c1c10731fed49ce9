"""Ranks that use PyTorch. Each public function is a program."""

import os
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
