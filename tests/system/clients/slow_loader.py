"""A DDP job in which rank 1 takes longer to load its batches."""

import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("nccl")
rank = dist.get_rank()
torch.cuda.set_device(rank)
model = DistributedDataParallel(torch.nn.Linear(256, 256).cuda())
for _ in range(60):
    time.sleep(0.15 if rank == 1 else 0.05)
    loss = model(torch.ones(8, 256, device="cuda")).sum()
    loss.backward()
    dist.all_reduce(loss.detach())
    loss.item()
dist.destroy_process_group()
