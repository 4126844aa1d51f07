"""A network's plain operation count: two for each multiply-add of its layers, with nothing skipped."""

from __future__ import annotations

from contextlib import ExitStack

import torch
from torch import Tensor, nn

from depthcontrast_hub import VoxelBatch
from depthcontrast_hub.layers.sparse import SparseConv
from depthcontrast_hub.models.point_network import PointNetwork
from depthcontrast_hub.ops.sparse.kernel_map import KernelMap


def operation_count(network: nn.Module, batch: Tensor | VoxelBatch) -> int:
    if isinstance(network, PointNetwork) and isinstance(batch, Tensor):
        return 2 * len(batch) * _point_products(network, batch.shape[1])
    products = []

    def count(conv: SparseConv, inputs: tuple[Tensor, KernelMap]) -> None:
        products.append(int((inputs[1].forward.rows >= 0).sum()) * conv.weight[0].numel())

    with ExitStack() as hooks, torch.no_grad():
        for module in network.modules():
            if isinstance(module, SparseConv):
                hooks.enter_context(module.register_forward_pre_hook(count))
        network(batch)
    return 2 * sum(products)


def _point_products(network: PointNetwork, points: int) -> int:
    """Each layer reads every neighbour of every ball, or every point that features are carried back to."""
    centres = network.geometry.centres
    stages = [getattr(network, name) for name in network.stage_channels]
    encoder = sum(
        count * scale.neighbours * _weights(mlp)
        for stage, count in zip(stages, centres, strict=False)
        for scale, mlp in zip(stage.scales, stage.mlps, strict=True)
    )
    coarse_to_fine = [*reversed(centres[:-1]), points]
    return encoder + sum(
        count * _weights(stage) for stage, count in zip(stages[len(centres) :], coarse_to_fine, strict=False)
    )


def _weights(module: nn.Module) -> int:
    return sum(layer.weight.numel() for layer in module.modules() if isinstance(layer, nn.Linear))
