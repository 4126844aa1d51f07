"""Neighbourhoods of a fixed radius and size."""

import torch
from torch import Tensor

from ...errors import InputError
from ..dispatch import as_positions, define_index_op

_query = define_index_op(
    __name__,
    "ball_query",
    "(Tensor xyz, Tensor centres, float radius, int k) -> Tensor",
    lambda xyz, centres, radius, k: xyz.new_empty(*centres.shape[:2], k, dtype=torch.int64),
)


def ball_query(xyz: Tensor, centres: Tensor, radius: float, k: int) -> Tensor:
    """The first `k` points, in index order, that are closer to each centre than `radius`.

    A short row is padded with its first point. A ball with no point at all holds point 0.

    Args:
        xyz: (B, N, 3).
        centres: (B, M, 3).

    Returns:
        (B, M, k) int64 indices into `xyz`.
    """
    if k < 1 or not radius > 0:
        raise InputError(f"a ball needs a positive radius and k, not radius={radius} and k={k}")
    xyz = as_positions(xyz, "xyz")
    return _query(xyz, as_positions(centres, "centres", searched_in=xyz), radius, k)
