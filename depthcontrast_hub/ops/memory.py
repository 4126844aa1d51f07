"""Allocates large outputs. On a CPU, page faults would otherwise be most of their cost."""

import numpy as np
import torch
from torch import Tensor

# From this size on, numpy asks the system for huge pages. torch never does.
HUGE_BYTES = 1 << 22
_LINE_BYTES = 64


def empty_rows(rows: int, width: int, dtype: torch.dtype, device: torch.device | str = "cpu") -> Tensor:
    """An uninitialised (rows, width) tensor."""
    size = rows * width * dtype.itemsize
    if size < HUGE_BYTES or str(device) != "cpu":
        return torch.empty(rows, width, dtype=dtype, device=device)
    spare = np.empty(size + _LINE_BYTES, np.uint8)
    start = -spare.ctypes.data % _LINE_BYTES
    # Detached, so that autograd does not take it for a view.
    return torch.frombuffer(spare.data[start : start + size], dtype=dtype).view(rows, width).detach()


def empty_like(rows: Tensor) -> Tensor:
    return empty_rows(len(rows), rows.shape[1], rows.dtype, rows.device)
