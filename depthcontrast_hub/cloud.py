"""A scan as the caller holds it, with its unit and up axis."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch

from .errors import InputError

METRES_PER_UNIT = {"m": 1.0, "cm": 0.01, "mm": 0.001, "in": 0.0254, "ft": 0.3048}

# Proper rotations, so that a scan is never mirrored. The last row is the up direction.
ROTATION_TO_Z_UP = {
    "z": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "-z": ((1, 0, 0), (0, -1, 0), (0, 0, -1)),
    "y": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "-y": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
    "x": ((0, 1, 0), (0, 0, 1), (1, 0, 0)),
    "-x": ((0, 1, 0), (0, 0, -1), (-1, 0, 0)),
}

_COLOUR_LEVELS = (255, 65535)
_INTENSITY_LEVELS = (255, 4095, 65535)
_MISSING_COLOUR = 0.5


@dataclass(eq=False)
class PointCloud:
    """Points in the caller's own frame. Arrays, tensors and nested lists are accepted.

    The caller's arrays are never modified, and a float32 or float64 `xyz` is shared, not copied.
    Colour and intensity may come as fractions, or as 8-bit or 16-bit levels.

    Attributes:
        xyz: (N, 3) float32 or float64. A point with no valid position is NaN.
        rgb: (N, 3) float32 in [0, 1], or None.
        intensity: (N,) float32 in [0, 1], or None.
        unit: "m", "cm", "mm", "in" or "ft". None means metres, checked for plausibility.
        up: the axis that points up, such as "z" or "-y".
        faces: (F, 3) vertex indices, if the points are the vertices of a mesh.
        image_shape: (H, W), if the points are the pixels of an image in raster order.
    """

    xyz: np.ndarray
    rgb: np.ndarray | None = None
    intensity: np.ndarray | None = None
    _: KW_ONLY
    unit: str | None = None
    up: str = "z"
    faces: np.ndarray | None = None
    image_shape: tuple[int, int] | None = None

    def __post_init__(self) -> None:
        check_frame(self.unit, self.up)
        xyz = as_array(self.xyz, "xyz")
        if xyz.ndim != 2 or xyz.shape[1] != 3:
            raise InputError(f"xyz must have shape (N, 3), not {xyz.shape}")
        self.xyz = xyz.astype(position_dtype(xyz.dtype), copy=False)
        if self.rgb is not None:
            self.rgb = _scaled_colour(self._channel(self.rgb, "rgb", (len(self), 3)))
        if self.intensity is not None:
            self.intensity = _scaled_intensity(self._channel(self.intensity, "intensity", (len(self),)))
        if self.faces is not None:
            self.faces = _checked_faces(as_array(self.faces, "faces"), len(self))
        if self.image_shape is not None:
            shape = tuple(int(side) for side in self.image_shape)
            if len(shape) != 2 or min(shape) < 1 or shape[0] * shape[1] != len(self):
                raise InputError(f"image_shape {shape} is not the (height, width) of {len(self)} points")
            self.image_shape = (shape[0], shape[1])

    def __len__(self) -> int:
        return len(self.xyz)

    def __repr__(self) -> str:
        held = [name for name in ("rgb", "intensity", "faces") if getattr(self, name) is not None]
        return (
            f"PointCloud({', '.join([f'{len(self):,} points', *held])}, unit={self.unit!r}, up={self.up!r})"
        )

    @property
    def valid(self) -> np.ndarray:
        """(N,) bool: the points whose three coordinates are finite."""
        finite = np.isfinite(self.xyz)
        return finite[:, 0] & finite[:, 1] & finite[:, 2]  # Several times faster than all(axis=1).

    @property
    def to_model_frame(self) -> np.ndarray:
        """(3, 3) float64 matrix A such that `xyz @ A.T` is in metres with z up."""
        return METRES_PER_UNIT[self.unit or "m"] * np.array(ROTATION_TO_Z_UP[self.up], dtype=np.float64)

    @staticmethod
    def _channel(values: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
        array = as_array(values, name)
        if array.shape not in (shape, (*shape, 1)):
            raise InputError(f"{name} must have shape {shape}, one row for each point, not {array.shape}")
        return array.reshape(shape)


def check_frame(unit: str | None, up: str) -> None:
    if unit not in (None, *METRES_PER_UNIT):
        raise InputError(f"unit must be one of {', '.join(METRES_PER_UNIT)}, not {unit!r}")
    if up not in tuple(ROTATION_TO_Z_UP):
        raise InputError(f"up must be one of {', '.join(ROTATION_TO_Z_UP)}, not {up!r}")


def position_dtype(stored: np.dtype) -> np.dtype:
    """float32 where that holds every value of `stored` exactly, else float64."""
    return np.dtype(np.float32 if np.can_cast(stored, np.float32) else np.float64)


def as_array(values: Any, name: str) -> np.ndarray:
    """Real numbers from an array, a tensor on any device or nested lists, shared where possible."""
    if isinstance(values, torch.Tensor):
        narrow = values.is_floating_point() and values.element_size() < 4  # numpy has no bfloat16.
        values = (values.float() if narrow else values).numpy(force=True)
    elif isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(position_dtype(values.dtype)), np.nan)
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} must be a rectangular array of numbers: {error}") from error
    if array.dtype.kind not in "fiu":
        raise InputError(f"{name} must hold real numbers, not {array.dtype} ({type(values).__name__})")
    return array


def _scaled_colour(rgb: np.ndarray) -> np.ndarray | None:
    bounds = _finite_bounds(rgb)
    if bounds is None:
        return None
    low, high = bounds
    top = _full_scale(rgb, high, _COLOUR_LEVELS)
    if top is None or low < -0.1 * top:  # Interpolation may overshoot a little.
        raise InputError(f"rgb must lie in 0..1, 0..255 or 0..65535, but spans {low:g} to {high:g}")
    return _to_fractions(rgb, 0, top, _MISSING_COLOUR)


def _scaled_intensity(intensity: np.ndarray) -> np.ndarray | None:
    bounds = _finite_bounds(intensity)
    if bounds is None:
        return None
    low, high = bounds
    top = _full_scale(intensity, high, _INTENSITY_LEVELS)
    if top is None or low < -0.1 * top:  # Decibels or raw counts, which have no fixed ends.
        return _to_fractions(intensity, low, high if high > low else low + 1, 0)
    return _to_fractions(intensity, 0, top, 0)


def _finite_bounds(values: np.ndarray) -> tuple[float, float] | None:
    if values.size == 0:
        return 0, 0
    low, high = float(values.min()), float(values.max())
    if np.isfinite(low) and np.isfinite(high):
        return low, high
    finite = values[np.isfinite(values)]
    return _finite_bounds(finite) if finite.size else None


def _full_scale(values: np.ndarray, high: float, levels: tuple[int, ...]) -> int | None:
    """The value that stands for full brightness. A few glints above 1 do not turn fractions into levels."""
    if values.dtype.kind == "f" and (
        high < 2 or np.count_nonzero((values > 0) & (values < 1)) > np.count_nonzero(values > 1)
    ):
        return 1
    return next((top for top in levels if high < top + 1), None)


def _to_fractions(values: np.ndarray, low: float, high: float, missing: float) -> np.ndarray:
    fractions = np.subtract(values, low, dtype=np.float32, order="C")
    fractions /= high - low
    if values.dtype.kind == "f":
        fractions[~np.isfinite(fractions)] = missing
    return fractions.clip(0, 1, out=fractions)


def _checked_faces(faces: np.ndarray, vertices: int) -> np.ndarray | None:
    if faces.size == 0:
        return None
    if faces.ndim != 2 or faces.shape[1] != 3 or faces.dtype.kind == "f":
        raise InputError(f"faces must be integers of shape (F, 3), not {faces.dtype} {faces.shape}")
    if faces.min() < 0 or faces.max() >= vertices:
        raise InputError(f"faces use vertices {faces.min()} to {faces.max()}, but there are only {vertices}")
    return faces.astype(np.int64, copy=False)
