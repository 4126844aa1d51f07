"""A caller's cloud, checked, in metres with z up."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..cloud import PointCloud, as_array
from ..config import EncoderConfig
from ..errors import InputError
from ..files import StrPath
from ..ops.voxel_groups import group_points
from ..voxelize import voxel_grid
from .meshes import face_areas, sample_surface

Cloud = StrPath | PointCloud | np.ndarray | Tensor

# The most points that a pass over a scan works on at once, so that memory does not grow with the scan.
CHUNK = 1 << 19

_MESH_SAMPLES = 20_000
_MESH_SAMPLES_PER_SQUARE_METRE = 150
_MOST_MESH_SAMPLES = 30_000_000
_FEWEST_TO_JUDGE_UNIT = 1000
_LARGEST_DRAWN_AREA = 2_000
_FARTHEST_SENSOR = 5_000.0
_UNIT_ADVICE = (
    'State its unit, such as unit="mm" (--unit mm) for millimetres or unit="m" if metres are right, '
    "or for a CAD object use fit_unit_sphere (--fit-unit-sphere)"
)


@dataclass(frozen=True, eq=False)
class Scan:
    """A cloud in the axes and unit of a model. It is not yet recentred: each view has its own origin.

    Attributes:
        name: what errors call it.
        xyz: (P, 3): the caller's N points, then the surface samples if they are a mesh's vertices. It is
            float64 unless float32 holds it exactly.
        channels: (P, 3) colour or (P, 1) intensity, if the model reads it and the cloud has it.
        valid: (N,) bool: which of the caller's points have a position within the model's range.
        usable: (P,) bool: which rows of `xyz` the network may see.
        to_caller: (3, 3) matrix A such that `xyz @ A.T` is in the caller's frame.
        dtype: of the caller's coordinates.
        image_shape: (H, W), if the caller's points are pixels.
        voxel_rows: (P,) each point's voxel, for a network that voxelises every point.
    """

    name: str
    xyz: np.ndarray
    channels: np.ndarray | None
    valid: np.ndarray
    usable: np.ndarray
    to_caller: np.ndarray
    dtype: np.dtype
    image_shape: tuple[int, int] | None
    voxel_rows: np.ndarray | None = None

    @cached_property
    def count(self) -> int:
        """The number of usable points."""
        return int(np.count_nonzero(self.usable))

    @cached_property
    def rows(self) -> np.ndarray:
        """(count,) uint32: the usable rows. For a large scene, use `chunks`."""
        from . import kernels

        return kernels.true_rows(self.usable, 0)

    def chunks(self) -> Iterator[np.ndarray]:
        """`rows`, at most `CHUNK` at a time. Some may be empty."""
        from . import kernels

        if len(self.usable) <= CHUNK:
            return iter([self.rows])
        starts = range(0, len(self.usable), CHUNK)
        return (kernels.true_rows(self.usable[start : start + CHUNK], start) for start in starts)

    def chunks_within(self, box: np.ndarray) -> Iterator[np.ndarray]:
        """`chunks` with only the points in a (2, 3) box."""
        from . import kernels

        return (kernels.rows_in_box(self.xyz, rows, box) for rows in self.chunks())

    def bounds(self, rows: np.ndarray | None = None) -> np.ndarray:
        """(2, 3): the lowest and the highest corner of some distinct usable rows, by default of all."""
        from . import kernels

        if rows is None or len(rows) == self.count:
            return self._own_bounds
        parts = (kernels.take(self.xyz, rows[start : start + CHUNK]) for start in range(0, len(rows), CHUNK))
        return kernels.enclosing([kernels.bounds(xyz) for xyz in parts])

    @cached_property
    def _own_bounds(self) -> np.ndarray:
        from . import kernels

        return kernels.bounds(self.xyz, self.usable)


def transformed(xyz: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """(N, 3) float64 `xyz @ matrix.T`. After numpy's own product, its threads spin and stall torch's."""
    from . import kernels

    return kernels.transform(xyz, np.ascontiguousarray(matrix), np.float64)[0]


def prepare_scan(
    config: EncoderConfig, cloud: Cloud, *, fit_unit_sphere: bool = False, name: str = "the scan"
) -> Scan:
    """Reads, converts and checks a cloud. A path replaces `name` in errors."""
    from . import kernels

    if isinstance(cloud, str | os.PathLike):
        from ..io import read_point_cloud

        name, cloud = os.fspath(cloud), read_point_cloud(cloud)
    elif not isinstance(cloud, PointCloud):
        try:
            cloud = PointCloud(as_array(cloud, "xyz"))
        except (TypeError, ValueError) as error:
            raise InputError(
                f"{name} must be a path, an (N, 3) array or a PointCloud(xyz, rgb, intensity): {error}"
            ) from error
    if fit_unit_sphere and config.is_lidar:
        raise InputError(
            f"fit_unit_sphere is for indoor models, and {config.architecture} reads LiDAR sweeps"
        )

    matrix = cloud.to_model_frame
    # Swapping axes loses nothing in float32, and scaling would.
    is_exact = cloud.unit in (None, "m") and cloud.faces is None and not fit_unit_sphere
    dtype = cloud.xyz.dtype.type if is_exact else np.float64
    xyz, valid = kernels.transform(np.require(cloud.xyz, requirements=["C", "W", "A"]), matrix, dtype)
    if not valid.any():
        lacking = f"none of its {len(cloud):,} points has a valid position" if len(cloud) else "it is empty"
        raise InputError(f"{name} has no points{_in_range(config)}: {lacking}")
    scale = _unit_sphere_scale(xyz[valid]) if fit_unit_sphere else 1.0
    if fit_unit_sphere:
        xyz *= scale
    to_caller = np.sign(matrix).T / (np.abs(matrix).max() * scale)  # The inverse of scaled, swapped axes.
    scan = Scan(
        name, xyz, _channels(config, cloud), valid, valid, to_caller, cloud.xyz.dtype, cloud.image_shape
    )

    check_unit = cloud.unit is None and not fit_unit_sphere
    if cloud.faces is not None:
        scan = _sample_mesh(config, scan, cloud.faces, check_unit)
    elif check_unit:
        _check_unit(config, scan)
    return _crop_to_range(config, scan)


def _channels(config: EncoderConfig, cloud: PointCloud) -> np.ndarray | None:
    values = cloud.intensity if config.is_lidar else cloud.rgb if config.branch == "voxel" else None
    return None if values is None else np.require(values.reshape(len(cloud), -1), np.float32, ["C", "W", "A"])


def _unit_sphere_scale(xyz: np.ndarray) -> float:
    radius = np.linalg.norm(xyz - (xyz.min(0) + xyz.max(0)) / 2, axis=1).max()
    return 1 / radius if radius > 0 else 1.0


def _sample_mesh(config: EncoderConfig, scan: Scan, faces: np.ndarray, check_unit: bool) -> Scan:
    faces = faces[scan.valid[faces].all(1)]
    areas = face_areas(scan.xyz, faces)

    def with_samples(count: int) -> Scan:
        def extend(values: np.ndarray) -> np.ndarray:
            return np.concatenate([values, sample_surface(values, faces, areas, count)])

        channels = None if scan.channels is None else extend(scan.channels)
        usable = np.repeat([False, True], [len(scan.xyz), count])
        return replace(scan, xyz=extend(scan.xyz), channels=channels, usable=usable)

    fewest = config.num_points or _MESH_SAMPLES
    sampled = with_samples(fewest) if areas.any() else scan
    if check_unit:
        _check_unit(config, sampled)
        # Scanned buildings have small faces. A CAD model in inches would pass for a building with huge ones.
        if areas.sum() > max(len(faces), _LARGEST_DRAWN_AREA):
            raise InputError(
                f"{scan.name} may not be in metres: its {len(faces):,} faces would cover "
                f"{areas.sum():,.0f} square metres. {_UNIT_ADVICE}"
            )
    count = int(areas.sum() * _MESH_SAMPLES_PER_SQUARE_METRE)
    if count > _MOST_MESH_SAMPLES:
        raise InputError(
            f"{scan.name} is a mesh of {areas.sum():,.0f} square metres, and the limit is "
            f"{_MOST_MESH_SAMPLES // _MESH_SAMPLES_PER_SQUARE_METRE:,}; check its unit or use fit_unit_sphere"
        )
    return with_samples(count) if count > fewest else sampled


def _check_unit(config: EncoderConfig, scan: Scan) -> None:
    from . import kernels, sampling_kernels

    if scan.count < _FEWEST_TO_JUDGE_UNIT:
        return
    extent = np.ptp(scan.bounds(), axis=0).max()
    radius = 1.0 if config.is_lidar else 0.5
    # A laser scan in millimetres has some such neighbours overhead, but it is also thousands of units wide.
    wanted = int(np.clip(extent / 50, 2, 40))
    if extent <= 2 * radius or kernels.have_neighbours(scan.xyz, scan.usable, radius, 128, wanted):
        return
    cells = np.sort(sampling_kernels.hash_cells(scan.xyz, scan.rows, np.zeros(3), radius)[1])
    if 1 + np.count_nonzero(np.diff(cells)) >= _FEWEST_TO_JUDGE_UNIT // 2:  # Not a few points, repeated.
        raise InputError(
            f"{scan.name} does not look like metres: it spans {extent:,.0f} units, and few points have a "
            f"neighbour within {radius}. {_UNIT_ADVICE}"
        )


def _in_range(config: EncoderConfig) -> str:
    limits = config.point_range
    return "" if limits is None else f" within the model's range, {limits[:3]} to {limits[3:]} m"


def _crop_to_range(config: EncoderConfig, scan: Scan) -> Scan:
    if config.point_range is not None:
        if config.is_lidar and config.branch == "voxel":
            # Rounding decides the voxel of a point on an edge, so only the voxeliser can say which it is.
            xyz, zeros = torch.from_numpy(scan.xyz), torch.from_numpy(np.zeros(len(scan.xyz), np.int64))
            voxel_rows = group_points(xyz, zeros, voxel_grid(config), 1).rows.numpy()
            inside = voxel_rows >= 0
            if config.num_points is None and len(scan.xyz) == len(scan.valid):
                scan = replace(scan, voxel_rows=voxel_rows)
        else:
            inside = np.all(
                (scan.xyz >= config.point_range[:3]) & (scan.xyz < config.point_range[3:]), axis=1
            )
        scan = replace(scan, valid=scan.valid & inside[: len(scan.valid)], usable=scan.usable & inside)
        if scan.count == 0:
            raise InputError(f"{scan.name} has no points{_in_range(config)} around the sensor")
    elif config.is_lidar:
        distance = np.linalg.norm(np.clip(0, *scan.bounds()))
        if distance > _FARTHEST_SENSOR:
            raise InputError(
                f"{scan.name} lies {distance:,.0f} m from the origin, and a LiDAR model needs the sensor's "
                "frame; subtract the sensor's position"
            )
    return scan
