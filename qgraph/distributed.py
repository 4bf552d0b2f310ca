"""Several processes, as ``torchrun`` starts them. With one process, all of this does nothing."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist
from torch import Tensor


def rank() -> int:
    return dist.get_rank() if dist.is_available() and dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


@contextmanager
def joined(device: str) -> Iterator[str]:
    """Join the group that ``torchrun`` describes, if any. Gives this process's own device."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield device
        return
    if device == "cuda" or (device == "auto" and torch.cuda.is_available()):
        device = f"cuda:{os.environ['LOCAL_RANK']}"
    if device.startswith("cuda"):
        torch.cuda.set_device(device)
    stdout = os.dup(1)  # gloo in torch 2.8 greets on standard output, which is for results
    os.dup2(2, 1)
    try:
        dist.init_process_group("nccl" if device.startswith("cuda") else "gloo")
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)
    try:
        yield device
    finally:
        dist.destroy_process_group()


def add_up(*tensors: Tensor) -> None:
    """Replace each tensor with its sum over all processes."""
    if world_size() > 1:
        for tensor in tensors:
            dist.all_reduce(tensor)


def share(*tensors: Tensor) -> None:
    """Give every process the first one's values."""
    if world_size() > 1:
        for tensor in tensors:
            dist.broadcast(tensor, 0)


def own_part(count: int) -> slice:
    """This process's share of ``count`` items. The shares cover them with no repeats."""
    return slice(count * rank() // world_size(), count * (rank() + 1) // world_size())


@contextmanager
def first_goes_first() -> Iterator[None]:
    """Let each machine's first process download or unpack before the others look."""
    waits = world_size() > 1 and os.environ.get("LOCAL_RANK", "0") != "0"
    if waits:
        dist.barrier()
    yield
    if world_size() > 1 and not waits:
        dist.barrier()
