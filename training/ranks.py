"""The processes of one run, as torchrun starts them. A plain process is a group of one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
import torch.distributed as dist
from torch import Tensor

from depthcontrast_hub.errors import DepthContrastError, InputError
from depthcontrast_hub.inference import check_device

# The other ranks wait while the first one runs a probe.
_PATIENCE = timedelta(hours=1)


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


@contextmanager
def process_group(device_name: str) -> Iterator[torch.device]:
    """Joins torchrun's group, if there is one, and yields this process's device."""
    device = _local_device(device_name)
    if "RANK" not in os.environ or dist.is_initialized():
        yield device
        return
    # Unless it is told the device, NCCL's first barrier guesses one from the global rank.
    backend, bound = ("nccl", device) if device.type == "cuda" else ("gloo", None)
    dist.init_process_group(backend, timeout=_PATIENCE, device_id=bound)
    try:
        yield device
    finally:
        dist.destroy_process_group()


def _local_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
    except RuntimeError as error:
        raise InputError(f"unknown device {name!r}; use auto, cpu or cuda") from error
    if device.type == "cuda":
        index = int(os.environ.get("LOCAL_RANK", device.index or 0))
        if index >= torch.cuda.device_count():
            raise InputError(
                f"this process needs GPU {index}, but torch sees {torch.cuda.device_count()} GPUs"
            )
        device = torch.device("cuda", index)
        torch.cuda.set_device(device)
    return check_device(device)


def gather(rows: Tensor) -> Tensor:
    """Every rank's (B, ...) rows in rank order, (world * B, ...), without gradients."""
    if world_size() == 1:
        return rows
    parts = [torch.empty_like(rows, memory_format=torch.contiguous_format) for _ in range(world_size())]
    dist.all_gather(parts, rows.contiguous())
    return torch.cat(parts)


def mean_over_ranks(values: Tensor) -> Tensor:
    return gather(values[None]).mean(0)


def from_first_rank(values: Tensor) -> Tensor:
    if world_size() > 1:
        dist.broadcast(values, 0)
    return values


def wait_for_all() -> None:
    if world_size() > 1:
        dist.barrier()


def on_first_rank(action: Callable[[], object]) -> None:
    """Runs `action` while the other ranks wait. An error that the user can act on is raised on them all."""
    errors: list[Exception | None] = [None]
    if rank() == 0:
        try:
            action()
        except (DepthContrastError, OSError) as error:
            errors[0] = error
    if world_size() > 1:
        dist.broadcast_object_list(errors, 0)
    wait_for_all()
    if errors[0]:
        raise errors[0]
