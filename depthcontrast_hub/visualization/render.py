"""A picture of a coloured cloud, drawn without a display."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import torch

from ..cloud import PointCloud
from ..errors import InputError
from ..ops.nearest import nearest_neighbours
from .viewpoint import below_ceiling, best_view

if TYPE_CHECKING:
    from PIL.Image import Image

_MOST_POINTS = 1_000_000
_BACKGROUND = 255
_MARGIN = 0.02


def render(
    cloud: PointCloud,
    colours: np.ndarray,
    *,
    size: int = 1280,
    cut_ceiling: bool = True,
    marker: int | None = None,
) -> Image:
    """A camera's frame as that camera saw it, and any other cloud from above and to one side.

    Args:
        colours: (N, 3) uint8.
        size: the picture's longer side in pixels.
        cut_ceiling: leave out a ceiling that would hide the room.
        marker: the number of a point to ring.
    """
    from PIL import Image, ImageDraw

    if colours.shape != (len(cloud), 3) or colours.dtype != np.uint8:
        raise InputError(
            f"colours must be uint8 of shape ({len(cloud)}, 3), not {colours.dtype} {colours.shape}"
        )
    if not 16 <= size <= 8192:
        raise InputError(f"a picture's size must be 16 to 8192 pixels, not {size}")
    if cloud.image_shape is not None and cloud.up in ("y", "-y"):
        pixels, marked = _camera_view(cloud, cloud.image_shape, colours, marker or 0)
    else:
        pixels, marked = _oblique_view(cloud, colours, size, cut_ceiling, marker or 0)
    zoom = size / max(pixels.shape[:2])
    height, width = (max(round(side * zoom), 1) for side in pixels.shape[:2])
    picture = Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR)
    if marker is not None:
        for radius, colour in ((11, "black"), (9, "white")):
            ImageDraw.Draw(picture).circle(tuple(marked * zoom), radius, outline=colour, width=3)
    return picture


def _camera_view(
    cloud: PointCloud, shape: tuple[int, int], colours: np.ndarray, marker: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, and the column and row of the marker."""
    distance = np.abs(np.where(cloud.valid, cloud.xyz[:, 2], np.inf)).reshape(shape)
    # The logarithm makes a step in depth about as many units high as it is pixels wide.
    depth = np.log(np.maximum(distance, 1e-6)) * max(shape) / 4
    return _shade(colours.reshape(*shape, 3), depth, 1), np.array(divmod(marker, shape[1])[::-1]) + 0.5


def _oblique_view(
    cloud: PointCloud, colours: np.ndarray, size: int, cut_ceiling: bool, marker: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, and the column and row of the marker."""
    from .splat import splat

    rows = np.flatnonzero((np.abs(cloud.xyz) < 1e12).all(1))
    if len(rows) == 0:
        raise InputError("the cloud has no valid point to draw")
    if len(rows) > _MOST_POINTS:
        rows = np.random.default_rng(0).choice(rows, _MOST_POINTS, replace=False)
    xyz = cloud.xyz[rows] @ cloud.to_model_frame.T
    if cut_ceiling:
        shown = below_ceiling(xyz)
        rows, xyz = rows[shown], xyz[shown]
    view = best_view(xyz)
    seen = xyz @ view.T

    low, high = _frame(seen)
    longest = max((high - low)[:2].max(), 1e-6)
    low, high = low - _MARGIN * longest, high + _MARGIN * longest
    zoom = size / (high - low)[:2].max()
    width, height = np.round((high - low)[:2] * zoom).astype(int)
    seen = (seen - low) * zoom
    # One point for each cube a pixel wide is enough, and shows how far apart the points are on screen.
    kept = np.unique(np.floor(seen) @ (1.0, 2.0**17, 2.0**34), return_index=True)[1]
    rows, seen = rows[kept], seen[kept]

    positions = torch.from_numpy(seen).float()[None]
    spacing = nearest_neighbours(positions, positions, 3)[0][0, :, 2].numpy().astype(np.float64)
    typical = min(np.median(spacing), size / 100)
    radii = np.clip(spacing, max(typical, 1.5), max(1.3 * typical, size / 500, 1.5))
    depth, owner = np.full((height, width), np.inf), np.zeros((height, width), np.int64)
    splat(seen, radii, depth, owner)
    depth = np.where(np.isfinite(depth), seen[owner, 2], np.inf)
    marked = (cloud.xyz[marker] @ cloud.to_model_frame.T @ view.T - low)[:2] * zoom
    reach = max(round(typical), 1)
    return _shade(colours[rows[owner]], depth / (3 * reach), reach), marked


def _frame(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Corners of a box that holds a room whole, but not the thin fringe of a laser scan."""
    low, high = np.percentile(seen, [2, 98], axis=0)
    slack = 0.15 * (high - low)
    return np.maximum(seen.min(0), low - slack), np.minimum(seen.max(0), high + slack)


def _shade(colours: np.ndarray, depth: np.ndarray, reach: int) -> np.ndarray:
    """Darkens pixels that lie behind their neighbours `reach` away, which outlines shapes."""
    drawn = np.isfinite(depth)
    own = np.where(drawn, depth, 0)
    padded = np.pad(depth, reach, mode="edge")
    height, width = depth.shape
    behind = sum(
        np.clip(own - padded[row : row + height, column : column + width], 0, 6)
        for row, column in ((0, reach), (2 * reach, reach), (reach, 0), (reach, 2 * reach))
    )
    light = 0.45 + 0.55 * np.exp(-0.15 * behind)
    return np.where(drawn[..., None], colours * light[..., None], _BACKGROUND).astype(np.uint8)
