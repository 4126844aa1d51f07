"""The layout in which both kernels scan points: one bit of a 32-bit mask per point of a block."""

import math

from torch import Tensor
from torch.nn.functional import pad

BLOCK = 32


def in_blocks(xyz: Tensor) -> Tensor:
    """(B, N, 3) as (B, blocks, 3, BLOCK), filled up with points that no ball can hold."""
    padded = pad(xyz, (0, 0, 0, -xyz.shape[1] % BLOCK), value=math.inf)
    return padded.unflatten(1, (-1, BLOCK)).transpose(2, 3).contiguous()
