"""Feature propagation: coarse features carried back to finer points."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..ops.interpolate import interpolate_rows
from ..ops.mlp_inference import propagate
from ..ops.mlp_training import Population
from ..ops.nearest import nearest_neighbours
from ..structures import Stage
from .shared_mlp import SharedMLP, fused_scope


class FeaturePropagation(nn.Module):
    def __init__(self, coarse_channels: int, skip_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.mlp = SharedMLP((coarse_channels + skip_channels, *widths))
        self.out_channels = widths[-1]

    def forward(self, coarse: Stage, fine: Stage) -> Tensor:
        """The (B, N, C') features of `fine`'s points, from their own and their three nearest in `coarse`."""
        nearest = nearest_neighbours(fine.xyz, coarse.xyz, 3)
        route = self.mlp.route(fine.xyz, coarse.features, fine.features)
        dtype = self.mlp.output_dtype(fine.xyz.device)
        skip = fine.features.flatten(0, 1)
        if route == "plain":
            spread = interpolate_rows(coarse.features, *nearest)
            rows = self.mlp(torch.cat([spread.to(dtype), skip.to(dtype)], 1))
        else:
            compute = self.mlp.compute_dtype(fine.xyz)
            inputs = coarse.features.to(compute), nearest, skip.to(compute)
            with fused_scope(fine.xyz):
                if route == "inference":
                    rows = propagate(self.mlp.folded(), *inputs)
                else:
                    rows = _propagate_training(self.mlp, *inputs)
        return rows.to(dtype).unflatten(0, fine.xyz.shape[:2])


def _propagate_training(
    mlp: SharedMLP, coarse: Tensor, nearest: tuple[Tensor, Tensor], skip: Tensor
) -> Tensor:
    # Interpolation commutes with the first layer, which is cheaper on the fewer coarse points.
    for_coarse, for_skip = (
        mlp.units[0].linear.weight.to(skip.dtype).split([coarse.shape[2], skip.shape[1]], 1)
    )
    z = interpolate_rows(coarse @ for_coarse.T, *nearest).addmm_(skip, for_skip.T)
    return mlp.train_from(z, Population(z.new_ones(len(z), dtype=torch.float32), len(z)))
