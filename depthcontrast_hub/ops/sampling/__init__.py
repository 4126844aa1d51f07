"""Farthest point sampling."""

import torch
from torch import Tensor

from ...errors import InputError
from ..dispatch import as_positions, define_index_op

_sample = define_index_op(
    __name__,
    "farthest_point_sample",
    "(Tensor xyz, int count) -> Tensor",
    lambda xyz, count: xyz.new_empty(xyz.shape[0], count, dtype=torch.int64),
)


def farthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    """Starts at point 0, then keeps taking the point farthest from those taken.

    The lowest index wins a tie, so point 0 repeats once every distinct position is taken.

    Args:
        xyz: (B, N, 3).
        count: samples per scan, which may exceed N.

    Returns:
        (B, count) int64 indices, in the order taken.
    """
    if count < 1:
        raise InputError(f"count must be at least 1, not {count}")
    return _sample(as_positions(xyz, "xyz"), count)
