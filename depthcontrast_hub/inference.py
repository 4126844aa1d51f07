"""Runs a network on views, in batches, without changing it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .config import EncoderConfig
from .errors import InputError
from .layers.set_abstraction import Geometry
from .models import Network
from .models.point_network import PointNetwork
from .ops import dispatch
from .preprocessing import View, collate
from .stages import ScanStages, split_scans
from .structures import EncoderOutput, VoxelBatch

# A CPU gains from batches only while the views are small.
_CPU_BATCH_POINTS = 8_192
_GPU_BATCH_POINTS = 640_000
_LEAST_VIEW_POINTS = 512
_MOST_POINTS_HELD = 16_000_000


@dataclass(frozen=True)
class Runner:
    """A network with the choices of one call.

    Attributes:
        layers: the stages to keep.
        dtype: of the matrix products. None is float32 on a CPU and float16 on a GPU.
    """

    config: EncoderConfig
    network: Network
    layers: tuple[str, ...]
    dtype: torch.dtype | None

    @property
    def device(self) -> torch.device:
        return next(self.network.parameters()).device

    @property
    def channels(self) -> list[int]:
        return [self.network.stage_channels[name] for name in self.layers]

    def batches[Item](self, items: Iterable[Item], points: Callable[[Item], int]) -> Iterator[list[Item]]:
        """Consecutive items that are worth running together, given the number of `points` of each."""
        weight = next(self.network.parameters())
        # Without the fused kernels, the balls of a full batch of points would take tens of gigabytes.
        is_plain = self.config.branch == "point" and not dispatch.uses_triton(weight)
        budget = _CPU_BATCH_POINTS if weight.is_cpu or is_plain else _GPU_BATCH_POINTS
        batch, room = [], 1.0
        for item in items:
            batch.append(item)
            count = points(item)
            sampled = min(count, self.config.num_points or count)
            room -= max(max(sampled, _LEAST_VIEW_POINTS) / budget, count / _MOST_POINTS_HELD)
            if room <= 0:
                yield batch
                batch, room = [], 1.0
        if batch:
            yield batch

    def __call__(self, views: Sequence[View]) -> list[ScanStages]:
        """Each view's stages. Views of about one size share a pass, so that padding stays cheap."""
        stages: dict[int, ScanStages] = {}
        waiting = sorted(range(len(views)), key=lambda number: -len(views[number].xyz))
        while waiting:
            smallest = len(views[waiting[0]].xyz) // 2 if self.config.branch == "point" else 0
            group = [number for number in waiting if len(views[number].xyz) >= smallest]
            stages.update(zip(group, self._forward([views[number] for number in group]), strict=True))
            waiting = waiting[len(group) :]
        return [stages[number] for number in range(len(views))]

    def _forward(self, views: Sequence[View]) -> list[ScanStages]:
        batch = collate(self.config, views, self.device)
        with _frozen(self.network), self._precision():
            return split_scans(forward_as_served(self.network, batch), self.layers)

    def _precision(self) -> torch.autocast:
        stored = next(self.network.parameters()).dtype
        dtype = self.dtype or (
            torch.float16 if self.device.type == "cuda" and stored == torch.float32 else stored
        )
        halved = dtype.itemsize == 2
        return torch.autocast(self.device.type, dtype if halved else None, enabled=halved)


def forward_as_served(network: nn.Module, batch: Tensor | VoxelBatch) -> EncoderOutput:
    """A pass with no more centres than points. Repeats of one centre would skew the BatchNorm statistics."""
    if isinstance(network, PointNetwork) and isinstance(batch, Tensor):
        centres = tuple(min(count, batch.shape[1]) for count in network.geometry.centres)
        return network(batch, Geometry(centres, network.geometry.neighbours))
    return network(batch)


@contextmanager
def _frozen(network: nn.Module) -> Iterator[None]:
    """Eval mode without gradients. Afterwards each module has the mode that it had before."""
    modules = [network]
    for module in modules:  # `modules()` would also build every name, in several times as long.
        modules += [child for child in module._modules.values() if child is not None]
    training = [module for module in modules if module.training]
    if training:
        network.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module in training:
            module.training = True


def check_layers(network: Network, layers: str | Sequence[str]) -> tuple[str, ...]:
    chosen = (layers,) if isinstance(layers, str) else tuple(layers)
    if not chosen or len(set(chosen)) < len(chosen) or not set(chosen) <= set(network.stage_channels):
        raise InputError(
            f"layers must be distinct names from {', '.join(network.stage_channels)}, not {layers!r}"
        )
    return chosen


def check_dtype(dtype: torch.dtype | None) -> torch.dtype | None:
    if dtype not in (None, torch.float32, torch.float16, torch.bfloat16):
        raise InputError(f"dtype must be torch.float32, torch.float16 or torch.bfloat16, not {dtype!r}")
    return dtype


def check_device(device: torch.device | str) -> torch.device:
    try:
        return torch.empty(0, device=device).device
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(f"cannot use the device {device!r}: {str(error).splitlines()[0]}") from error
