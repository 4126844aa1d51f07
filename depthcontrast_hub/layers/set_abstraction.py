"""Set abstraction: one feature per centre, from the points around it."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from ..ops.ball_query import ball_query
from ..ops.grouping import Balls, distinct_rows, flat_rows
from ..ops.mlp_inference import encode_balls
from ..ops.mlp_training import Population, gather_linear
from .shared_mlp import SharedMLP, fused_scope


class Geometry(NamedTuple):
    """A cheaper sampling than a network's own. The same weights serve any geometry.

    Attributes:
        centres: the number of centres at each level, fine to coarse.
        neighbours: the most neighbours per ball at each level.
    """

    centres: tuple[int, ...]
    neighbours: tuple[int, ...]


class Scale(NamedTuple):
    """One size of ball, and the widths of the layers that read it."""

    radius: float
    neighbours: int
    widths: tuple[int, ...]


class SetAbstraction(nn.Module):
    def __init__(self, in_channels: int, scales: Sequence[Scale], *, divide_by_radius: bool) -> None:
        super().__init__()
        self.scales = tuple(scales)
        self.divide_by_radius = divide_by_radius
        self.mlps = nn.ModuleList(SharedMLP((3 + in_channels, *scale.widths)) for scale in scales)
        self.out_channels = sum(scale.widths[-1] for scale in scales)

    def forward(self, xyz: Tensor, features: Tensor, centres: Tensor, max_neighbours: int) -> Tensor:
        """Maps xyz (B, N, 3) with features (B, N, C) to the features (B, M, C') of centres (B, M, 3)."""
        pooled = []
        for scale, mlp in zip(self.scales, self.mlps, strict=True):
            members = ball_query(xyz, centres, scale.radius, min(scale.neighbours, max_neighbours))
            balls = Balls(
                xyz.flatten(0, 1),
                centres.flatten(0, 1),
                flat_rows(members, xyz.shape[1]),
                1 / scale.radius if self.divide_by_radius else 1.0,
            )
            pooled.append(_encode(cast(SharedMLP, mlp), balls, features.flatten(0, 1)))
        joined = torch.cat(pooled, 1) if len(pooled) > 1 else pooled[0]
        return joined.unflatten(0, centres.shape[:2])


def _encode(mlp: SharedMLP, balls: Balls, features: Tensor) -> Tensor:
    """(G, C') the maximum over each ball of `mlp` on [offset, features], for features (P, C)."""
    route, dtype = mlp.route(balls.xyz, features), mlp.output_dtype(features.device)
    if route == "plain":
        neighbours = features.to(dtype).index_select(0, balls.members.flatten())
        rows = torch.cat([balls.offsets().flatten(0, 1).to(dtype), neighbours], 1)
        return mlp(rows).unflatten(0, balls.members.shape).amax(1)
    features = features.to(mlp.compute_dtype(balls.xyz)).contiguous()
    with fused_scope(balls.xyz):
        if route == "inference":
            return encode_balls(mlp.folded(), balls, features).to(dtype)
        return _encode_training(mlp, balls, features).to(dtype)


def _encode_training(mlp: SharedMLP, balls: Balls, features: Tensor) -> Tensor:
    rows = distinct_rows(balls)
    # The first layer is linear, so its feature columns apply once per point rather than once per neighbour.
    for_offsets, for_features = mlp.units[0].linear.weight.split([3, features.shape[1]], 1)
    projected = features @ for_features.to(features.dtype).T if features.shape[1] else None
    z = gather_linear(projected, for_offsets, rows, features.dtype)
    return mlp.train_from(z, Population(rows.repeats, balls.members.numel()), rows.starts)
