"""The multi-layer perceptron that the point networks apply to every row alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from ..ops import dispatch
from ..ops.dispatch import is_transformed
from ..ops.mlp_inference import Folded, fold
from ..ops.mlp_training import Population, norm_relu

_plain = ContextVar("plain", default=False)


@contextmanager
def plain_layers() -> Iterator[None]:
    """Runs the point networks module by module, which is slower but allows second derivatives."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


class Unit(nn.Module):
    """Linear without bias, BatchNorm, ReLU, on (R, C) rows."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels, bias=False)
        self.norm = nn.BatchNorm1d(out_channels)
        nn.init.kaiming_normal_(self.linear.weight)

    def forward(self, rows: Tensor) -> Tensor:
        return self.norm(self.linear(rows)).relu()

    def is_standard(self) -> bool:
        """False once a part is replaced, as by SyncBatchNorm, an adapter or a parametrisation."""
        return (
            type(self.linear) is nn.Linear
            and type(self.norm) is nn.BatchNorm1d
            and self.linear.bias is None
            and self.norm.affine
            and self.norm.track_running_stats
        )


class SharedMLP(nn.Sequential):
    """A chain of units. Calling it is the plain route, which the fused ones are tested against."""

    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__(*(Unit(*pair) for pair in pairwise(widths)))

    @property
    def units(self) -> list[Unit]:
        return list(self.children())  # type: ignore[arg-type]

    def route(self, xyz: Tensor, *features: Tensor) -> Literal["plain", "training", "inference"]:
        """The fastest route that gives what calling the modules would."""
        if is_transformed() or _plain.get():
            return "plain"
        if (
            not (xyz.is_cpu or dispatch.uses_triton(xyz))
            or (xyz.requires_grad and torch.is_grad_enabled())
            or not all(type(unit) is Unit and unit.is_standard() for unit in self.units)
            or any(_has_hooks(module) for module in self.modules())
            or self.units[0].linear.weight.dtype == torch.float64
        ):
            return "plain"
        needs_gradient = torch.is_grad_enabled() and any(
            tensor.requires_grad for tensor in (*features, *self.parameters())
        )
        return "training" if needs_gradient or any(unit.norm.training for unit in self.units) else "inference"

    def output_dtype(self, device: torch.device) -> torch.dtype:
        dtype = next(self.parameters()).dtype
        if torch.is_autocast_enabled(device.type) and dtype != torch.float64:
            return torch.get_autocast_dtype(device.type)
        return dtype

    def compute_dtype(self, xyz: Tensor) -> torch.dtype:
        """The fused routes' activations: as the output, except that few CPUs compute in float16."""
        dtype = self.output_dtype(xyz.device)
        return torch.float32 if dtype == torch.float16 and not dispatch.uses_triton(xyz) else dtype

    def folded(self) -> list[Folded]:
        return [fold(unit.linear, unit.norm) for unit in self.units]

    def train_from(self, z: Tensor, population: Population, pool_starts: Tensor | None = None) -> Tensor:
        """The training route from the first linear layer's output `z` (R, C) on."""
        for unit, following in pairwise(self.units):
            z = norm_relu(z, unit.norm, population, then_linear=following.linear.weight.to(z.dtype))
        return norm_relu(z, self.units[-1].norm, population, pool_starts=pool_starts)


@contextmanager
def fused_scope(xyz: Tensor) -> Iterator[None]:
    """The fused routes choose each dtype themselves, and Triton launches on the current device."""
    with torch.autocast(xyz.device.type, enabled=False), torch.cuda.device_of(xyz):
        yield


def _has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )
