"""Exact nearest neighbours."""

import torch
from torch import Tensor

from ...errors import InputError
from ..dispatch import as_positions, define_index_op


def _fake(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    shape = (*queries.shape[:2], k)
    return queries.new_empty(shape), queries.new_empty(shape, dtype=torch.int64)


_search = define_index_op(
    __name__, "nearest_neighbours", "(Tensor queries, Tensor points, int k) -> (Tensor, Tensor)", _fake
)


def nearest_neighbours(queries: Tensor, points: Tensor, k: int = 3) -> tuple[Tensor, Tensor]:
    """The `k` points nearest to each query, nearest first; the lowest index wins a tie.

    Places that cannot be filled, as when N < k, hold point 0 at an infinite distance.

    Args:
        queries: (B, Q, 3).
        points: (B, N, 3).
        k: 1, 2 or 3.

    Returns:
        (B, Q, k) float32 distances, which carry no gradient, and (B, Q, k) int64 indices into `points`.
    """
    if not 1 <= k <= 3:
        raise InputError(f"k must be 1, 2 or 3, not {k}")
    points = as_positions(points, "points")
    return _search(as_positions(queries, "queries", searched_in=points), points, k)
