"""Turns a depth image into points in the camera's frame."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..cloud import PointCloud, as_array
from ..errors import InputError

_SATURATED = 65535
_DISTINCT_DEPTHS = 100


def depth_to_cloud(
    depth: Any, intrinsics: Any, *, depth_scale: float, colour: Any = None, encoding: str | None = None
) -> PointCloud:
    """One point for each pixel, in raster order, in metres with x right, y down and z forward.

    Pixels that hold 0, a negative number, NaN, infinity or 65535 become NaN points.

    Args:
        depth: (H, W) distances along the optical axis.
        intrinsics: (fx, fy, cx, cy) in pixels, or the 3x3 or 4x4 camera matrix.
        depth_scale: stored units per metre: 1000 for millimetres, 1 for metres.
        colour: (H, W, 3) image registered to the depth.
        encoding: "plain" or "sunrgbd". By default plain, and values that look like SUN RGB-D's are refused.
    """
    depth = as_array(depth, "depth")
    if depth.ndim == 3 and depth.shape[2] == 1:
        depth = depth[..., 0]
    if depth.ndim != 2:
        raise InputError(f"depth must have shape (H, W), not {depth.shape}")
    fx, fy, cx, cy = pinhole_parameters(intrinsics)
    if not 1 <= depth_scale < np.inf:
        raise InputError(
            f"depth_scale is stored units per metre, such as 1000 for millimetres, not {depth_scale}"
        )
    valid = (depth > 0) & np.isfinite(depth) & (depth != np.float32(_SATURATED))
    if not valid.any():
        raise InputError("the depth image has no valid pixel: each is 0, negative, NaN, infinite or 65535")
    depth = _decoded(depth, valid, encoding)

    height, width = depth.shape
    z = np.where(valid, depth.astype(np.float32) / np.float32(depth_scale), np.float32("nan"))
    xyz = np.empty((height, width, 3), np.float32)
    xyz[..., 0] = z * ((np.arange(width) - cx) / fx).astype(np.float32)
    xyz[..., 1] = z * ((np.arange(height) - cy) / fy).astype(np.float32)[:, None]
    xyz[..., 2] = z
    if colour is not None:
        colour = as_array(colour, "colour")
        if colour.shape not in ((height, width, 3), (height, width, 4)):
            raise InputError(
                f"colour must have shape {(height, width, 3)}, like the depth, not {colour.shape}"
            )
        colour = colour[..., :3].reshape(-1, 3)
    return PointCloud(xyz.reshape(-1, 3), colour, unit="m", up="-y", image_shape=(height, width))


def pinhole_parameters(intrinsics: Any) -> tuple[float, float, float, float]:
    """(fx, fy, cx, cy) from those four numbers or from a camera matrix."""
    values = as_array(intrinsics, "intrinsics")
    if values.shape in ((3, 3), (4, 4)):
        if values[2, :2].any():
            raise InputError("the camera matrix is transposed: cx and cy belong in its third column")
        values = values[[0, 1, 0, 1], [0, 1, 2, 2]]
    if values.shape != (4,) or not np.isfinite(values).all() or values[:2].min() <= 0:
        raise InputError(
            f"intrinsics must be fx, fy, cx, cy with fx and fy positive, or 3x3, not {values.tolist()}"
        )
    fx, fy, cx, cy = map(float, values)
    return fx, fy, cx, cy


def check_encoding(encoding: str | None) -> None:
    if encoding not in (None, "plain", "sunrgbd"):
        raise InputError(f"the depth encoding must be plain or sunrgbd, not {encoding!r}")


def _decoded(depth: np.ndarray, valid: np.ndarray, encoding: str | None) -> np.ndarray:
    """SUN RGB-D rotates millimetres left by three bits, so that the lowest three are zero within 8 m."""
    check_encoding(encoding)
    if encoding == "plain" or (encoding is None and depth.dtype.kind == "f"):
        return depth
    if depth.dtype.kind == "f":
        raise InputError("the sunrgbd encoding applies to 16-bit integers, and this depth is floating point")
    values = depth[valid]
    share_rotated = np.count_nonzero(values & 7 == 0) / len(values)
    if encoding is None:
        if share_rotated > 0.6 and len(np.unique(values[values & 7 == 0])) > _DISTINCT_DEPTHS:
            raise InputError(
                "the depths are mostly multiples of 8, as when SUN RGB-D rotates their bits; say sunrgbd or "
                "plain with depth_encoding= (--depth-encoding), or with encoding= to depth_to_cloud"
            )
        return depth
    if share_rotated < 0.3:
        raise InputError("the depths are not bit-rotated as SUN RGB-D's are; leave out the sunrgbd encoding")
    stored = depth.astype(np.uint16)
    return (stored >> 3) | (stored << 13)
