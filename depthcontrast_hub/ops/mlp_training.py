"""Differentiable shared-MLP steps that keep one tensor per layer for the backward pass: the norm's input."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..errors import DepthContrastError
from .grouping import Rows, most_filler
from .linear import linear, weight_gradient
from .memory import empty_like, empty_rows
from .mlp_passes import passes_for


class Population(NamedTuple):
    """What batch statistics are taken over: rows that each occur `repeats` (R,) times, `size` in all."""

    repeats: Tensor
    size: int


def gather_linear(projected: Tensor | None, weight: Tensor, rows: Rows, dtype: torch.dtype) -> Tensor:
    """A ball's first layer, `projected[rows.sources] + rows.offsets @ weight.T`, as (R, C).

    Args:
        projected: (P, C) the points' features times their columns of the layer, or None without features.
        weight: (C, 3) the layer's columns for the offsets.
    """
    return _GatherLinear.apply(projected, weight.float(), rows, dtype)


def norm_relu(
    z: Tensor,
    norm: nn.BatchNorm1d,
    population: Population,
    *,
    then_linear: Tensor | None = None,
    pool_starts: Tensor | None = None,
) -> Tensor:
    """`relu(norm(z))` for z (R, C), updating the norm's statistics as calling it would.

    Args:
        then_linear: (C', C) a weight to apply next, which spares keeping the activation.
        pool_starts: (G + 1,) the balls to take the maximum over, which gives (G, C).
    """
    with torch.no_grad():
        mean, variance = _statistics(z, norm, population)
        inverse_std = (variance + norm.eps).rsqrt()
    return _NormRelu.apply(
        z,
        norm.weight.float(),
        norm.bias.float(),
        then_linear,
        mean,
        inverse_std,
        norm.training,
        population,
        pool_starts,
    )


def _statistics(z: Tensor, norm: Any, population: Population) -> tuple[Tensor, Tensor]:
    if not norm.training:
        return norm.running_mean.to(torch.float32, copy=True), norm.running_var.float()
    size = population.size
    drift, square = passes_for(z).moments(z, population.repeats).sum(0) / size
    mean, variance = drift + z[0], square.addcmul(drift, drift, value=-1).clamp_(min=0)
    norm.num_batches_tracked += 1
    momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    norm.running_mean.mul_(1 - momentum).add_(mean, alpha=momentum)
    norm.running_var.mul_(1 - momentum).add_(variance, alpha=momentum * size / max(size - 1, 1))
    return mean, variance


def _refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():
        raise DepthContrastError(
            "create_graph=True needs a forward pass under depthcontrast_hub.layers.shared_mlp.plain_layers()"
        )


class _GatherLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, projected: Tensor | None, weight: Tensor, rows: Rows, dtype: torch.dtype) -> Tensor:
        z = empty_rows(len(rows.sources), len(weight), dtype, weight.device)
        table = z.new_zeros(1, len(weight)) if projected is None else projected
        passes_for(z).gather(table, weight.T.contiguous(), rows.sources, rows.offsets, z)
        ctx.save_for_backward(rows.sources, rows.offsets)
        ctx.points = len(table)
        return z

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        _refuse_second_derivatives()
        sources, offsets = ctx.saved_tensors
        for_projected = for_weight = None
        if ctx.needs_input_grad[0]:
            for_projected = passes_for(upstream).scatter(upstream.contiguous(), sources, ctx.points)
        if ctx.needs_input_grad[1]:
            for_weight = weight_gradient(upstream, offsets.to(upstream.dtype))
        return for_projected, for_weight, None, None


class _NormRelu(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        z: Tensor,
        gain: Tensor,
        bias: Tensor,
        weight: Tensor | None,
        mean: Tensor,
        inverse_std: Tensor,
        from_batch: bool,
        population: Population,
        starts: Tensor | None,
    ) -> Tensor:
        passes = passes_for(z)
        scale = gain * inverse_std
        shift = bias.addcmul(mean, scale, value=-1)
        # Norm and ReLU are monotonic, so only a ball's winner needs them. Low z wins under a negative scale.
        kept, slots = (
            (z, None) if starts is None else passes.pool(z, starts, torch.ones_like(scale).copysign_(scale))
        )
        ctx.save_for_backward(
            z, kept, slots, starts, population.repeats, weight, scale, shift, mean, inverse_std
        )
        ctx.from_batch, ctx.size = from_batch, population.size
        activation = passes.activate(kept, scale, shift)
        return activation if weight is None else linear(activation, weight)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        _refuse_second_derivatives()
        z, kept, slots, starts, repeats, weight, scale, shift, mean, inverse_std = ctx.saved_tensors
        passes = passes_for(z)
        upstream = upstream.contiguous()
        for_z = for_weight = None
        if weight is not None:
            if ctx.needs_input_grad[3]:
                for_weight = weight_gradient(upstream, passes.activate(kept, scale, shift))
            upstream = linear(upstream, weight.T)
        for_bias, centred = passes.gradient_sums(upstream, kept, scale, shift, mean).sum(0)
        for_gain = centred * inverse_std
        if ctx.needs_input_grad[0]:
            # Through the batch's mean and variance, every occurrence of a row gets constant + slope * z.
            constant = slope = zero = torch.zeros_like(scale)
            if ctx.from_batch:
                share = scale / -ctx.size
                slope = share * for_gain * inverse_std
                constant = (share * for_bias).addcmul_(slope, mean, value=-1)
            if starts is None:
                for_z = passes.gradient(upstream, z, repeats, scale, shift, constant, slope)
            else:
                direct = passes.gradient(upstream, kept, repeats, scale, shift, zero, zero)
                for_z = empty_like(z)
                for_z[-most_filler(len(z)) :] = 0
                passes.unpool(direct, slots, z, repeats, starts, constant, slope, for_z)
        return for_z, for_gain, for_bias, for_weight, None, None, None, None, None
