"""Redwood's zips of depth/<frame>-<time>.png and rgb/<frame>-<time>.jpg, read without unpacking."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.errors import ReadError
from depthcontrast_hub.io import ReadOptions, depth_to_cloud
from depthcontrast_hub.io.images import decode_colour, decode_depth

_INTRINSICS = (525.0, 525.0, 319.5, 239.5)
_SHAPE = (480, 640)
_MILLIMETRES = 1000
_DEPTH = re.compile(r"(?:.*/)?depth/\d+-(\d+)\.png")
_COLOUR = re.compile(r"(?:.*/)?rgb/\d+-(\d+)\.jpg")

Timed = tuple[int, str]


def frames(path: Path, step: int, options: ReadOptions) -> Iterator[tuple[str, Callable[[], PointCloud]]]:
    """The name and decoder of every `step`th depth frame. Call each decoder before asking for the next."""
    with zipfile.ZipFile(path) as archive:
        depths, colours = (
            sorted((int(match[1]), name) for name in archive.namelist() if (match := pattern.fullmatch(name)))
            for pattern in (_DEPTH, _COLOUR)
        )
        if not depths:
            raise ReadError(
                "it has no depth/<frame>-<time>.png, so it is not a Redwood scan; unpack other zips"
            )
        for time, name in depths[::step]:
            yield Path(name).stem, partial(_decode, archive, name, _nearest(colours, time), options)


def _nearest(colours: list[Timed], time: int) -> str | None:
    """The two streams drop frames independently, so they are paired by time rather than by number."""
    return min(colours, key=lambda colour: abs(colour[0] - time))[1] if colours else None


def _decode(
    archive: zipfile.ZipFile, depth_name: str, colour_name: str | None, options: ReadOptions
) -> PointCloud:
    with archive.open(depth_name) as file:
        depth = decode_depth(file, archive.getinfo(depth_name).file_size)
    intrinsics, scale = _INTRINSICS, float(_MILLIMETRES)
    if depth.shape != _SHAPE:
        if options.intrinsics is None:
            raise ReadError(
                f"its depth is {depth.shape[1]}x{depth.shape[0]}, not Redwood's 640x480; give --intrinsics"
            )
        intrinsics, scale = options.intrinsics, options.depth_scale or scale
    colour = None
    if colour_name is not None:
        with archive.open(colour_name) as file:
            colour = decode_colour(file, depth.shape)
    return depth_to_cloud(depth, intrinsics, depth_scale=scale, colour=colour, encoding="plain")
