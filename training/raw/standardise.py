"""Brings a scan from its file's frame to the one that training uses."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.errors import ReadError
from depthcontrast_hub.preprocessing.meshes import face_areas, sample_surface

_MESH_SAMPLES = 50_000
_PROBED_POINTS = 4096
_SURVEY_OFFSET_METRES = 1000
_LIDAR_REACH_METRES = 15
_SUSPICIOUS_EXTENT = 300


def standardise(
    cloud: PointCloud, choose: Callable[[PointCloud, np.ndarray], np.ndarray] | None = None
) -> PointCloud:
    """The valid points in float32 metres with z up. A mesh gives points on its surface.

    The origin stays where it is, as a LiDAR sweep needs, unless it is too far away for float32.

    Args:
        choose: given the cloud and its valid rows, returns the rows to keep, in their new order.
    """
    cloud = _surface_points(cloud)
    rows = np.flatnonzero(cloud.valid)
    if cloud.unit is None and len(rows) >= 1000:
        _check_metres(cloud, rows)
    if choose is not None:
        rows = choose(cloud, rows)
    xyz = _in_model_frame(cloud, rows)
    centre = np.median(_probe(xyz), axis=0)
    if np.abs(centre).max() > _SURVEY_OFFSET_METRES:
        xyz -= centre
    if not np.abs(xyz).max() < np.finfo(np.float32).max:
        raise ReadError("its coordinates are too large to be a scan's")
    rgb, intensity = (
        None if values is None else values.take(rows, axis=0) for values in (cloud.rgb, cloud.intensity)
    )
    return PointCloud(xyz.astype(np.float32), rgb, intensity, unit="m")


def _surface_points(cloud: PointCloud) -> PointCloud:
    """Samples of a mesh's faces. Any other cloud is returned as it is."""
    if cloud.faces is None:
        return cloud
    faces = cloud.faces[cloud.valid[cloud.faces].all(axis=1)]
    areas = face_areas(cloud.xyz, faces)
    if not areas.any():
        return cloud

    def sample(values: np.ndarray) -> np.ndarray:
        return sample_surface(values.reshape(len(cloud), -1), faces, areas, _MESH_SAMPLES)

    rgb, intensity = (None if values is None else sample(values) for values in (cloud.rgb, cloud.intensity))
    return PointCloud(sample(cloud.xyz.astype(np.float64)), rgb, intensity, unit=cloud.unit, up=cloud.up)


def is_sweep(cloud: PointCloud, rows: np.ndarray) -> bool:
    """Whether these valid rows start near the origin and reach farther from it than a room does."""
    if cloud.image_shape is not None and cloud.up == "-y":
        return False
    ranges = np.linalg.norm(_in_model_frame(cloud, _probe(rows)), axis=1)
    near, far = np.quantile(ranges, (0.02, 0.98))
    return bool(near < _LIDAR_REACH_METRES < far)


def _in_model_frame(cloud: PointCloud, rows: np.ndarray) -> np.ndarray:
    """The matrix only swaps and scales axes. A product would start BLAS threads in every worker."""
    matrix = cloud.to_model_frame
    return cloud.xyz.take(rows, axis=0).take(np.abs(matrix).argmax(axis=1), axis=1) * matrix.sum(axis=1)


def _probe(values: np.ndarray) -> np.ndarray:
    return values[:: len(values) // _PROBED_POINTS + 1]


def _check_metres(cloud: PointCloud, rows: np.ndarray) -> None:
    extent = np.ptp(cloud.xyz[_probe(rows)], axis=0).max()
    if extent < _SUSPICIOUS_EXTENT:
        return
    from depthcontrast_hub.preprocessing.kernels import have_neighbours

    if not have_neighbours(np.ascontiguousarray(cloud.xyz, np.float64), cloud.valid, 1.0, 128, 13):
        raise ReadError(
            f"it does not look like metres: it spans {extent:,.0f} units, and few points have a neighbour "
            "within 1; state its unit, as in --unit mm, or --unit m if it really is this sparse"
        )
