"""The sparse convolution module, and its combination with BatchNorm that both U-Nets are made of."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import wraps

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..ops.sparse.convolution import convolve, convolve_fused
from ..ops.sparse.kernel_map import Epilogue, KernelMap


def never_compiled[**Arguments, Result](forward: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Keeps `torch.compile` out of a forward pass in which every shape depends on the data."""

    @wraps(forward)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        # `disable` imports dynamo, which takes seconds. Until something else does, nothing is being compiled.
        guarded = torch.compiler.disable(forward) if "torch._dynamo" in sys.modules else forward
        return guarded(*arguments, **options)

    return run


class SparseConv(nn.Module):
    """A convolution without bias. Its map makes it submanifold, strided, transposed or inverse.

    Attributes:
        weight: (size**3, Cin, Cout), x fastest.
    """

    def __init__(self, in_channels: int, out_channels: int, size: int = 3, *, fan: int | None = None) -> None:
        super().__init__()
        bound = (size**3 * (fan or in_channels)) ** -0.5
        self.weight = nn.Parameter(torch.empty(size**3, in_channels, out_channels))
        nn.init.uniform_(self.weight, -bound, bound)

    def extra_repr(self) -> str:
        return "slots={}, in_channels={}, out_channels={}".format(*self.weight.shape)

    def forward(self, features: Tensor, pairs: KernelMap) -> Tensor:
        """(V, Cin) to (O, Cout)."""
        return convolve(features, self.weight, pairs)


def conv_norm(
    conv: nn.Module,
    norm: nn.Module,
    features: Tensor,
    pairs: KernelMap,
    *,
    residual: Tensor | None = None,
    relu: bool = True,
) -> Tensor:
    """`relu(norm(conv(features)) + residual)`, as one kernel where nothing could tell the difference."""
    if type(conv) is SparseConv and type(norm) is nn.BatchNorm1d and _unobserved(conv, norm):
        mean, variance = norm.running_mean, norm.running_var
        operands = (features, conv.weight, norm.weight, norm.bias, residual)
        tracked = torch.is_grad_enabled() and any(x is not None and x.requires_grad for x in operands)
        if norm.affine and not (norm.training or tracked or mean is None or variance is None):
            epilogue = Epilogue(mean, variance, norm.weight, norm.bias, norm.eps, residual, relu)
            return convolve_fused(features, conv.weight, pairs, epilogue)
    out = _normalise(norm, conv(features, pairs))
    out = out if residual is None else out + residual
    return out.relu() if relu else out


def _unobserved(*modules: nn.Module) -> bool:
    return not any(module._forward_hooks or module._forward_pre_hooks for module in modules)


def _normalise(norm: nn.Module, features: Tensor) -> Tensor:
    if len(features) < 2 and isinstance(norm, nn.BatchNorm1d):
        # One row has no variance, so it is normalised by the running statistics and leaves them alone.
        mean, variance = (x if x is None else x.clone() for x in (norm.running_mean, norm.running_var))
        return functional.batch_norm(features, mean, variance, norm.weight, norm.bias, eps=norm.eps)
    return norm(features)


class SparseUnit(nn.ModuleList):
    """Convolution (key `0`), BatchNorm (key `1`) and, unless turned off, ReLU."""

    def __init__(self, conv: SparseConv, norm: nn.BatchNorm1d, *, relu: bool = True) -> None:
        super().__init__([conv, norm])
        self.relu = relu

    def forward(self, features: Tensor, pairs: KernelMap) -> Tensor:
        conv, norm = self
        return conv_norm(conv, norm, features, pairs, relu=self.relu)
