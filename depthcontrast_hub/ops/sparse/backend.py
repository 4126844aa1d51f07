"""Picks the implementation of the sparse operations for a tensor."""

from types import ModuleType

import torch
from torch import Tensor

from ..dispatch import kernels_for, uses_triton
from . import plain


def select(tensor: Tensor) -> ModuleType:
    """numba on the CPU, Triton on CUDA, and plain torch for float64 and for every other device."""
    if tensor.dtype != torch.float64 and (tensor.is_cpu or uses_triton(tensor)):
        return kernels_for(str(__package__), tensor)
    return plain
