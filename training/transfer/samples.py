"""Lightly augmented, labelled views for training."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from depthcontrast_hub.config import EncoderConfig
from depthcontrast_hub.predictor_config import UNLABELLED
from depthcontrast_hub.preprocessing import Scan, View, collate, make_view
from depthcontrast_hub.preprocessing.sampling import FINEST_CELL
from depthcontrast_hub.preprocessing.scan import transformed
from depthcontrast_hub.preprocessing.tiling import TILE_CELL, TILE_SHAPE, rows_of_one_view
from depthcontrast_hub.structures import VoxelBatch

from ..batches import BatchLoader, ScanIndices, shuffled_index
from ..evaluation.labelled import LabelledSet
from .settings import Setup


class Batch(NamedTuple):
    """The network's input, (B, Q, 3) positions in its frame, and their (B, Q) labels. Q is 1 for a class."""

    inputs: Tensor | VoxelBatch
    xyz: Tensor
    labels: Tensor


@dataclass(frozen=True, eq=False)
class Samples(BatchLoader):
    """Draws from `scans`, the indices of the training scans in `labelled`."""

    labelled: LabelledSet
    scans: np.ndarray
    config: EncoderConfig
    setup: Setup
    seed: int

    def select_scans(self, samples: range) -> ScanIndices:
        return {
            sample: int(self.scans[shuffled_index(sample, len(self.scans), self.seed)]) for sample in samples
        }

    def load_batch(self, samples: range, scan_indices: ScanIndices) -> Batch:
        views, xyz, labels = zip(
            *(self._load_sample(sample, scan_indices[sample]) for sample in samples), strict=True
        )
        inputs = collate(self.config, views, torch.device("cpu"))
        return Batch(inputs, torch.from_numpy(np.stack(xyz)).float(), torch.from_numpy(np.stack(labels)))

    def _load_sample(self, sample: int, scan_index: int) -> tuple[View, np.ndarray, np.ndarray]:
        random = np.random.default_rng((self.seed, sample, 1))
        scan, labels = self.labelled.prepared(self.config, scan_index)
        is_segmented = self.labelled.task == "segmentation"
        targets = np.flatnonzero(scan.valid & (labels >= 0)) if is_segmented else scan.rows[:0]
        rows = rows_of_one_view(self.config, scan)
        cell = TILE_CELL if rows is None else FINEST_CELL
        if rows is None:
            rows, targets = self._tile(scan, targets, random)
        scan = self._augmented(scan, random)
        view = make_view(self.config, scan, rows, cell)
        if not is_segmented:
            return view, np.zeros((1, 3)), labels
        count = self.labelled.points_per_scan
        if not len(targets):
            return view, np.zeros((count, 3)), np.full(count, UNLABELLED)
        targets = random.choice(targets, count)
        return view, scan.xyz[targets] - view.origin, labels[targets]

    def _tile(
        self, scan: Scan, targets: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows and targets in a tile-sized box that holds a random target."""
        assert self.config.tile_size is not None
        size = self.config.tile_size * TILE_SHAPE
        low, high = scan.bounds()
        point = scan.xyz[random.choice(targets if len(targets) else scan.rows)]
        corner = np.clip(point - size * random.random(3), low, np.maximum(low, high - size))
        inside = ((scan.xyz >= corner) & (scan.xyz <= corner + size + 1e-6)).all(1)
        rows = scan.rows[inside[scan.rows]]
        # A mesh's vertex may have no sample of the surface near it.
        return (rows, targets[inside[targets]]) if len(rows) else self._tile(scan, targets[:0], random)

    def _augmented(self, scan: Scan, random: np.random.Generator) -> Scan:
        setup = self.setup
        angle = random.uniform(-setup.turn, setup.turn)
        linear = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
        if setup.flip and random.random() < 0.5:
            # A LiDAR looks along x, and an upright depth camera along y.
            linear[:, 1 if self.config.is_lidar else 0] *= -1
        linear *= random.uniform(1 - setup.scale, 1 + setup.scale)
        channels = None if random.random() < setup.channel_dropout else scan.channels
        return replace(scan, xyz=transformed(scan.xyz, linear), channels=channels, voxel_rows=None)
