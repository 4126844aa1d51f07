"""Shared MLPs at inference, with each BatchNorm folded into its linear layer."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..dispatch import kernels_for
from ..grouping import Balls
from ..interpolate import interpolate_rows
from ..linear import linear


class Folded(NamedTuple):
    """A layer `relu(rows @ weight.T + bias)`, in float32: weight (C', C), bias (C',)."""

    weight: Tensor
    bias: Tensor


def fold(layer: nn.Linear, norm: Any) -> Folded:
    """Cheap enough to redo at every call, so no edit of the weights can leave a stale copy."""
    scale = norm.weight.detach() * (norm.running_var.float() + norm.eps).rsqrt()
    return Folded(layer.weight.detach() * scale[:, None], norm.bias.detach() - norm.running_mean * scale)


def encode_balls(layers: Sequence[Folded], balls: Balls, features: Tensor) -> Tensor:
    """(G, C') the maximum over each ball of three layers on [offset, features], for features (P, C)."""
    first, second, third = layers
    if features.shape[1]:
        projected = linear(features, first.weight[:, 3:].to(features.dtype), first.bias)
    else:
        projected = first.bias[None].to(features.dtype)
    for_offsets = first.weight[:, :3].T.contiguous()
    return kernels_for(__name__, features).encode_balls(balls, projected, for_offsets, second, third)


def propagate(
    layers: Sequence[Folded], coarse: Tensor, nearest: tuple[Tensor, Tensor], skip: Tensor
) -> Tensor:
    """(R, C') two layers on [interpolated, skip], for coarse (B, M, C) and skip (R, S)."""
    first, second = layers
    for_coarse, for_skip = first.weight.split([coarse.shape[2], skip.shape[1]], 1)
    # Interpolation weights sum to one, so the bias can be added on the coarse points too.
    projected = linear(coarse.flatten(0, 1), for_coarse.to(skip.dtype), first.bias)
    hidden = interpolate_rows(projected.unflatten(0, coarse.shape[:2]), *nearest)
    if skip.shape[1] == 1:
        hidden.addcmul_(skip, for_skip.T.to(skip.dtype, memory_format=torch.contiguous_format))
    else:
        hidden += linear(skip, for_skip.to(skip.dtype))
    return linear(hidden.relu_(), second.weight.to(skip.dtype), second.bias).relu_()
