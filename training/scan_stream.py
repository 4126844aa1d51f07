"""The endless, numbered sequence of scans that a pretraining run reads."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.config import EncoderConfig
from depthcontrast_hub.errors import ReadError

from .augmentation import Scans
from .batches import BatchLoader, ScanIndices, shuffled_index
from .settings import Recipe
from .shards import ScanSet
from .simulator import SimulatedScan
from .simulator.categories import UNKNOWN

_MAX_UNREADABLE_IN_A_ROW = 100


class ScanStream(BatchLoader):
    """Mixes stored scans, in a new order each epoch, with simulated ones, by sample number alone."""

    def __init__(self, recipe: Recipe, sources: Sequence[ScanSet]) -> None:
        self.recipe = recipe
        self.sources = sources
        self._starts = np.cumsum([0, *map(len, sources)])
        self._simulated_share = recipe.simulated_share if sources else 1.0
        self._reported: set[str] = set()

    def select_scans(self, samples: range) -> ScanIndices:
        """The stored scans of `samples`, and those after them that can replace unreadable ones."""
        if self._simulated_share == 1:
            return {}
        start, stop = (self._count_stored_before(sample) for sample in (samples.start, samples.stop))
        scan_count, seed = int(self._starts[-1]), self.recipe.schedule.seed
        positions = range(start, stop + _MAX_UNREADABLE_IN_A_ROW)
        return {position: shuffled_index(position, scan_count, seed) for position in positions}

    def load_clouds(self, samples: range) -> list[PointCloud]:
        scan_indices = self.select_scans(samples)
        return [self._load_cloud(sample, scan_indices) for sample in samples]

    def load_batch(self, samples: range, scan_indices: ScanIndices) -> Scans:
        clouds = [self._load_cloud(sample, scan_indices) for sample in samples]
        is_lidar = self.recipe.is_lidar
        shape = (len(clouds), max(self.recipe.loss.anchors, *map(len, clouds)))
        xyz, valid = np.zeros((*shape, 3), np.float32), np.zeros(shape, bool)
        missing = 0.0 if is_lidar else EncoderConfig.missing_colour
        channels = np.full((*shape, 1 if is_lidar else 3), missing, np.float32)
        categories = np.full(shape, UNKNOWN, np.int8)
        for row, cloud in enumerate(clouds):
            xyz[row, : len(cloud)] = cloud.xyz if is_lidar else cloud.xyz - cloud.xyz.mean(0)
            valid[row, : len(cloud)] = True
            values = cloud.intensity if is_lidar else cloud.rgb
            if values is not None:
                channels[row, : len(cloud)] = values.reshape(len(cloud), -1)
            if isinstance(cloud, SimulatedScan):
                categories[row, : len(cloud)] = cloud.categories
        return Scans(*map(torch.from_numpy, (xyz, channels, valid, categories)))

    def _count_stored_before(self, sample: int) -> int:
        return sample - int(sample * self._simulated_share)

    def _load_cloud(self, sample: int, scan_indices: ScanIndices) -> PointCloud:
        """One sample, thinned, and perhaps without its colour or intensity."""
        recipe, seed = self.recipe, self.recipe.schedule.seed
        position = self._count_stored_before(sample)
        if self._count_stored_before(sample + 1) <= position:
            cloud: PointCloud = recipe.simulator.scan((seed, sample), recipe.is_lidar)
        else:
            cloud = self._read_stored(position, scan_indices)
        rng = np.random.default_rng((seed, sample, 1))
        if rng.random() < recipe.channel_dropout:
            cloud = replace(cloud, rgb=None, intensity=None)
        if len(cloud) <= recipe.scan_points:
            return cloud
        rows = rng.choice(len(cloud), recipe.scan_points, replace=False)
        rgb, intensity = (None if values is None else values[rows] for values in (cloud.rgb, cloud.intensity))
        if isinstance(cloud, SimulatedScan):
            return SimulatedScan(cloud.xyz[rows], rgb, intensity, categories=cloud.categories[rows])
        return PointCloud(cloud.xyz[rows], rgb, intensity)

    def _read_stored(self, position: int, scan_indices: ScanIndices) -> PointCloud:
        """An unreadable scan gives way to the next one, so that every rank keeps in step."""
        for attempt in range(_MAX_UNREADABLE_IN_A_ROW):
            index = scan_indices[position + attempt]
            source = int(np.searchsorted(self._starts, index, side="right")) - 1
            try:
                return self.sources[source][index - int(self._starts[source])]
            except ReadError as error:
                problem = str(error)
            if problem not in self._reported:
                self._reported.add(problem)
                print(f"Skipping a scan: {problem}", file=sys.stderr)
        raise ReadError(f"{_MAX_UNREADABLE_IN_A_ROW} scans in a row could not be read; the last: {problem}")
