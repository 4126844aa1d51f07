"""The scans that are timed: real ones from a data folder, or simulated ones of about their sizes."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from depthcontrast_hub import DepthContrastEncoder, PointCloud, VoxelBatch, read_point_cloud
from depthcontrast_hub.cloud import ROTATION_TO_Z_UP
from training.simulator import room_scan, street_scan

REFERENCE_RANGE = (0.0, -75.0, -3.0, 75.0, 75.0, 3.0)

_DISTINCT_SCANS = 8


class ScanSource(ABC):
    origin: str

    @abstractmethod
    def small(self, lidar: bool) -> PointCloud:
        """A 32-beam sweep, or a 256x192 depth frame."""

    @abstractmethod
    def large(self, lidar: bool) -> PointCloud:
        """A 64-beam sweep, or a 640x480 depth frame."""

    @abstractmethod
    def several(self, lidar: bool) -> list[PointCloud]:
        """Distinct sweeps or depth frames."""

    @abstractmethod
    def room(self) -> PointCloud:
        """A whole room, with z up."""

    @abstractmethod
    def reference_pair(self, encoder: DepthContrastEncoder) -> Tensor | VoxelBatch:
        """The network's input for the two scans that the targets are set on."""

    def reference_batch(self, encoder: DepthContrastEncoder, count: int) -> Tensor | VoxelBatch:
        """Those two in turn, on the encoder's device."""
        pair = self.reference_pair(encoder).to(encoder.device)
        order = [number % 2 for number in range(count)]
        if isinstance(pair, Tensor):
            return pair[order]
        scan_of_row, rows = (torch.tensor(order).to(pair.coords)[:, None] == pair.coords[:, 0]).nonzero().T
        coords = pair.coords[rows]
        coords[:, 0] = scan_of_row
        return VoxelBatch(coords, pair.features[rows])

    def write_folder(self, folder: Path, lidar: bool, count: int = _DISTINCT_SCANS) -> Path:
        """Writes `several` in turn, as `count` .npz files."""
        folder.mkdir()
        for number, cloud in enumerate(islice(cycle(map(upright, self.several(lidar))), count)):
            write_npz(folder / f"{number:03}.npz", cloud)
        return folder


@dataclass(frozen=True)
class RealScans(ScanSource):
    folder: Path
    origin = "The scans are real."

    def small(self, lidar: bool) -> PointCloud:
        return self._read("lidar_files/nuscenes_lidar_top.pcd.bin") if lidar else self._frames("iphone")[0]

    def large(self, lidar: bool) -> PointCloud:
        return self._read("lidar_files/kitti_08_000000.bin") if lidar else self._frames("7scenes")[0]

    def several(self, lidar: bool) -> list[PointCloud]:
        if not lidar:
            return self._frames()
        with np.load(self.folder / "data" / "semantickitti.npz") as sweeps:
            xyz, intensity, offsets = sweeps["points_cm"], sweeps["intensity_pct"], sweeps["offsets"]
        parts = [slice(*offsets[2 * sequence : 2 * sequence + 2]) for sequence in range(_DISTINCT_SCANS)]
        return [PointCloud(xyz[part] / np.float32(100), intensity=intensity[part] / 100) for part in parts]

    def room(self) -> PointCloud:
        return self._read("formats/pcldata_room_scan1.pcd")

    def reference_pair(self, encoder: DepthContrastEncoder) -> Tensor | VoxelBatch:
        config = encoder.config
        name = config.architecture.removesuffix("_small")
        with np.load(self.folder / "reference" / name / "expected.npz") as stored:
            if config.branch == "point":
                return torch.from_numpy(stored["points"])
            coords = stored["coords"][:, [0, 3, 2, 1]] if config.is_lidar else stored["coords"]
            return VoxelBatch(torch.from_numpy(coords), torch.from_numpy(stored["features"]))

    def _read(self, name: str) -> PointCloud:
        return read_point_cloud(self.folder / "data" / name)

    def _frames(self, prefix: str = "") -> list[PointCloud]:
        folder = self.folder / "data" / "depth_frames"
        return [
            read_point_cloud(
                folder / frame["depth"],
                colour=folder / frame["colour"],
                intrinsics=frame["fx_fy_cx_cy"],
                depth_scale=frame["units_per_metre"],
                depth_encoding=frame["encoding"].partition(":")[0],
            )
            for frame in json.loads((folder / "frames.json").read_bytes())
            if frame["depth"].startswith(prefix)
        ]


class SimulatedScans(ScanSource):
    origin = "The scans are simulated, since no data folder was given; the targets are set on real ones."

    def small(self, lidar: bool) -> PointCloud:
        return self._scan(0, lidar, beams=32, rays=256 * 192)

    def large(self, lidar: bool) -> PointCloud:
        return self._scan(0, lidar, beams=64, rays=640 * 480)

    def several(self, lidar: bool) -> list[PointCloud]:
        return [self._scan(seed, lidar, beams=64, rays=100_000) for seed in range(_DISTINCT_SCANS)]

    def room(self) -> PointCloud:
        return room_scan(np.random.default_rng(0), 120_000, cameras=6)

    def reference_pair(self, encoder: DepthContrastEncoder) -> Tensor | VoxelBatch:
        lidar = encoder.config.is_lidar
        return encoder.preprocess(self._scan(seed, lidar, beams=64, rays=256 * 192) for seed in range(2))

    def _scan(self, seed: int, lidar: bool, beams: int, rays: int) -> PointCloud:
        random = np.random.default_rng(seed)
        return street_scan(random, beams=beams) if lidar else room_scan(random, rays, cameras=1)


def upright(cloud: PointCloud) -> PointCloud:
    """The valid points, with z up, which is what a file without a frame of its own is taken to hold."""
    valid, rotation = cloud.valid, np.array(ROTATION_TO_Z_UP[cloud.up], np.float32)
    rgb, intensity = (None if values is None else values[valid] for values in (cloud.rgb, cloud.intensity))
    return PointCloud(cloud.xyz[valid] @ rotation.T, rgb, intensity)


def write_npz(path: Path, cloud: PointCloud) -> Path:
    arrays = {name: getattr(cloud, name) for name in ("xyz", "rgb", "intensity")}
    np.savez(path, **{name: values for name, values in arrays.items() if values is not None})
    return path
