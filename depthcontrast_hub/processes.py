"""Lets an encoder cross into worker processes under fork, forkserver and spawn."""

from __future__ import annotations

import ctypes
import os
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

_OMP_PAUSE_SOFT = 1
_ALIGNMENT_BYTES = 64


@cache
def get_openmp_function(name: str) -> Callable[..., Any] | None:
    """A C function of the OpenMP runtime that torch uses, or None where it is not reachable."""
    if sys.platform != "linux" or not torch.backends.openmp.is_available():
        return None
    return getattr(ctypes.CDLL(torch._C.__file__), name, None)


def _stop_openmp_threads() -> None:
    """A forked child would wait for ever on its parent's OpenMP threads. They restart on demand."""
    if pause := get_openmp_function("omp_pause_resource_all"):
        pause(_OMP_PAUSE_SOFT)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_stop_openmp_threads)


def reduce_encoder(encoder: nn.Module) -> tuple[Any, ...]:
    """The `multiprocessing` reducer. Plain pickles do not use it, so they hold no path of this machine."""
    _share_tensors(encoder)
    checkout = Path(__file__).parents[1]
    if (checkout / "hubconf.py").is_file() and str(checkout) not in sys.path:
        # torch.hub restores sys.path after a load, so the worker must import the package through it too.
        allocate = partial(torch.hub.load, str(checkout), "_allocate_encoder", source="local")
    else:
        allocate = partial(object.__new__, type(encoder))
    return allocate, (), encoder.__getstate__()


def _share_tensors(module: nn.Module) -> None:
    """Moves CPU parameters and buffers into one shared storage per dtype.

    torch would share each tensor through a file descriptor of its own, and forkserver passes at most 256.
    """
    tensors_by_dtype: dict[torch.dtype, list[Tensor]] = defaultdict(list)
    for tensor in (*module.parameters(), *module.buffers()):
        if tensor.is_cpu and not tensor.is_shared():
            tensors_by_dtype[tensor.dtype].append(tensor)
    for dtype, tensors in tensors_by_dtype.items():
        sizes = [(tensor.nbytes + -tensor.nbytes % _ALIGNMENT_BYTES) // dtype.itemsize for tensor in tensors]
        # `data` only accepts an inference tensor in place of an inference tensor.
        with torch.inference_mode(tensors[0].is_inference()), torch.no_grad():
            storage = torch.zeros(sum(sizes), dtype=dtype, device="cpu").share_memory_()
            for tensor, segment in zip(tensors, storage.split(sizes), strict=True):
                tensor.data = segment[: tensor.numel()].view_as(tensor).copy_(tensor)
