"""The choices of one run, and how it measures time."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import torch

from depthcontrast_hub import DepthContrastEncoder, EncoderOutput, VoxelBatch
from depthcontrast_hub.hub.registry import BUNDLED_FOLDER, MODELS, Bundled

from .scans import REFERENCE_RANGE, ScanSource

_TURNS = 5

BUNDLED = {model.architecture: name for name, model in MODELS.items() if isinstance(model, Bundled)}


@dataclass(frozen=True)
class Bench:
    """What every section is given.

    Attributes:
        models: the architectures asked for, if any.
        seconds: the time that one figure's repeats should take.
    """

    device: torch.device
    scans: ScanSource
    models: tuple[str, ...]
    seconds: float

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    def wanted(self, architectures: Iterable[str]) -> list[str]:
        return [name for name in architectures if not self.models or name in self.models]

    def encoder(self, architecture: str) -> DepthContrastEncoder:
        """In eval mode, with the bundled weights or else random ones: speed does not depend on them."""
        name = BUNDLED.get(architecture)
        if name and (BUNDLED_FOLDER / name).is_dir():
            return DepthContrastEncoder.from_pretrained(name, device=self.device)
        torch.manual_seed(0)
        return DepthContrastEncoder.from_architecture(architecture).to(self.device).eval()

    def reference_encoder(self, architecture: str) -> DepthContrastEncoder:
        """The same, on the grid that the reference scans were voxelised for."""
        encoder = self.encoder(architecture)
        if encoder.config.point_range is None:
            return encoder
        config = replace(encoder.config, point_range=REFERENCE_RANGE)
        return DepthContrastEncoder.from_weights(config, encoder.network.state_dict()).to(self.device)

    def forward(self, encoder: DepthContrastEncoder, batch: torch.Tensor | VoxelBatch) -> EncoderOutput:
        """The bare network, in the precision that `extract_features` uses by default."""
        with torch.no_grad(), torch.autocast(self.device.type, enabled=self.on_gpu):
            return encoder(batch)

    def once(self, call: Callable[..., object], *arguments: object) -> float:
        """The wall-clock seconds of one call, until the device has finished."""
        started = time.perf_counter()
        call(*arguments)
        if self.on_gpu:
            torch.cuda.synchronize(self.device)
        return time.perf_counter() - started

    def median(self, call: Callable[..., object], *arguments: object) -> float:
        for _ in range(3 if self.on_gpu else 1):
            self.once(call, *arguments)
        times = [self.once(call, *arguments)]
        while sum(times) < self.seconds * (5 if len(times) < 3 else 1):
            times.append(self.once(call, *arguments))
        return statistics.median(times)

    def medians(self, *calls: Callable[[], object]) -> list[float]:
        """For ratios. The calls take turns, so that a machine whose speed drifts treats them alike."""
        turn = replace(self, seconds=self.seconds / _TURNS)
        turns = [[turn.median(call) for call in calls] for _ in range(_TURNS)]
        return [statistics.median(times) for times in zip(*turns, strict=True)]
