"""Inverse-distance interpolation of features."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ...errors import InputError
from ..dispatch import suits_numba
from ..grouping import flat_rows


class Source(NamedTuple):
    """Features (B, N, C) with what `nearest_neighbours` found, or with None if they are the queries' own."""

    features: Tensor
    neighbours: tuple[Tensor, Tensor] | None


def interpolate_joined(sources: Sequence[Source]) -> Tensor:
    """(B, Q, C_0 + C_1 + ...): each source interpolated at the same queries, side by side."""
    if suits_numba(*(source.features for source in sources)) and len(sources[0].features) == 1:
        from . import cpu

        return cpu.interpolate_joined(sources)
    parts = [interpolate(features, *found) if found else features for features, found in sources]
    return torch.cat(parts, 2) if len(parts) > 1 else parts[0]


def interpolate(features: Tensor, distances: Tensor, indices: Tensor) -> Tensor:
    """Averages each query's neighbours with weights 1 / (distance + 1e-8). Differentiable in `features`.

    Args:
        features: (B, N, C).
        distances, indices: (B, Q, k), as `nearest_neighbours` returns them.

    Returns:
        (B, Q, C).
    """
    if (
        features.ndim != 3
        or indices.ndim != 3
        or distances.shape != indices.shape
        or len(indices) != len(features)
    ):
        shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (features, distances, indices))
        raise InputError(f"expected features (B, N, C) with distances and indices (B, Q, k), not {shapes}")
    return interpolate_rows(features, distances, indices).view(*indices.shape[:2], features.shape[2])


def interpolate_rows(features: Tensor, distances: Tensor, indices: Tensor) -> Tensor:
    """`interpolate` as (B * Q, C) rows."""
    weights = (distances.detach().flatten(0, 1) + 1e-8).reciprocal()
    weights = (weights / weights.sum(1, keepdim=True)).to(features.dtype)
    rows = flat_rows(indices, features.shape[1])
    return functional.embedding_bag(rows, features.flatten(0, 1), per_sample_weights=weights, mode="sum")
