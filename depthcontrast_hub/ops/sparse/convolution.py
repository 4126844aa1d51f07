"""Sparse convolution over a kernel map, with its gradients."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import backend
from .kernel_map import Epilogue, KernelMap


def convolve(features: Tensor, weight: Tensor, pairs: KernelMap) -> Tensor:
    """Maps (V, Cin) features to (O, Cout) through a (K, Cin, Cout) kernel. Differentiable in both."""
    return _Convolve.apply(*_operands(features, weight), pairs)


def convolve_fused(features: Tensor, weight: Tensor, pairs: KernelMap, epilogue: Epilogue) -> Tensor:
    """`convolve` and `epilogue` in one pass over memory, for when no gradient is needed."""
    features, weight = _operands(features, weight)
    return backend.select(features).convolve(features, weight, pairs.forward, epilogue)


def _operands(features: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """Both in the weight's type, or in that of autocast."""
    device = features.device.type
    lowered = torch.is_autocast_enabled(device) and weight.dtype != torch.float64
    dtype = torch.get_autocast_dtype(device) if lowered else weight.dtype
    return features.to(dtype), weight.to(dtype)


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, pairs: KernelMap) -> Tensor:
        ctx.save_for_backward(features, weight)
        ctx.pairs = pairs
        return backend.select(features).convolve(features, weight, pairs.forward)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        features, weight = ctx.saved_tensors
        pairs: KernelMap = ctx.pairs
        operations = backend.select(features)
        gradient = gradient.contiguous()
        of_features = of_weight = None
        if ctx.needs_input_grad[0]:
            mirrored = weight.flip(0) if pairs.is_symmetric else weight
            of_features = operations.convolve(gradient, mirrored.transpose(1, 2), pairs.backward)
        if ctx.needs_input_grad[1]:
            of_weight = operations.weight_gradient(features, gradient, pairs.forward)
        return of_features, of_weight, None
