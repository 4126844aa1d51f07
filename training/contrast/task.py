"""Pretraining as a task for the training loop."""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from depthcontrast_hub import DepthContrastEncoder, VoxelBatch
from depthcontrast_hub.errors import InputError

from ..augmentation import Scans
from ..calibration import calibrate_batch_norm
from ..scan_stream import ScanStream
from ..simulator import Simulator
from ..task import Task
from .objective import Objective

Probe = Callable[[DepthContrastEncoder], dict[str, float]]

_CALIBRATION_BATCH = 8


class Pretraining(Task):
    """`provenance` describes the run. It is part of the checkpoint, and is saved with each model."""

    def __init__(
        self,
        stream: ScanStream,
        provenance: dict[str, Any],
        license: str | None = None,
        probe: Probe | None = None,
    ) -> None:
        super().__init__()
        self.load = self.stream = stream
        self.recipe = stream.recipe
        self.objective = Objective(self.recipe)
        self.outputs = tuple(self.objective.branches)
        self.has_unused_parameters = len({query for query, _ in self.recipe.terms}) < len(self.outputs)
        self.provenance, self.license, self.probe = provenance, license, probe

    def get_extra_state(self) -> dict[str, Any]:
        return self.provenance

    def set_extra_state(self, state: dict[str, Any]) -> None:
        # The first start's command may hold limits, such as --stop-at, that the finished run has passed.
        self.provenance = {**state, "command": self.provenance.get("command")}

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def forward(self, scans: Scans) -> dict[str, Tensor]:
        return self.objective(Scans(*(values.to(self.device, non_blocking=True) for values in scans)))

    def finish_step(self, applied: bool) -> None:
        self.objective.finish_step(applied)

    def evaluate(self) -> dict[str, float]:
        if self.probe is None:
            return {}
        scores = {name: self.probe(self._encoder(name, {})) for name in self.outputs}
        return {f"probe/{name}/{metric}": value for name in scores for metric, value in scores[name].items()}

    def export(self, folder: Path, record: dict[str, Any]) -> None:
        for name in self.outputs:
            self._encoder(name, {**self.provenance, **record}).save_pretrained(folder / name)

    def _encoder(self, name: str, provenance: dict[str, Any]) -> DepthContrastEncoder:
        """A copy of one format's trained network, ready to serve."""
        projector = self.objective.branches[name].query
        config = replace(projector.config, license=self.license, provenance=provenance)
        encoder = DepthContrastEncoder(config, copy.deepcopy(projector.network))
        if count := self.recipe.calibration_scans:
            full_size = replace(
                self.recipe.simulator, rays=config.num_points or Simulator.rays, sector=Simulator.sector
            )
            stream = ScanStream(
                replace(self.recipe, simulator=full_size, scan_points=10**7), self.stream.sources
            )
            if batches := list(_calibration_batches(encoder, stream, range(count))):
                calibrate_batch_norm(encoder.network, batches)
        return encoder.eval()


def _calibration_batches(
    encoder: DepthContrastEncoder, stream: ScanStream, samples: range
) -> Iterator[Tensor | VoxelBatch]:
    """Training takes scans that the encoder refuses, such as one out of range. They are left out here."""
    for first in samples[::_CALIBRATION_BATCH]:
        clouds = []
        for cloud in stream.load_clouds(samples[first : first + _CALIBRATION_BATCH]):
            try:
                encoder.preprocess([cloud])
                clouds.append(cloud)
            except InputError as error:
                print(f"Leaving a scan out of the calibration: {error}", file=sys.stderr)
        if clouds:
            yield encoder.preprocess(clouds)
