"""ScanNet's .sens recordings: a header with the cameras, then compressed colour and depth frames."""

from __future__ import annotations

import io
import os
import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.errors import ReadError
from depthcontrast_hub.io.depth import depth_to_cloud, pinhole_parameters
from depthcontrast_hub.io.images import decode_colour
from depthcontrast_hub.io.limits import MAX_PIXELS, check_claim, check_count, check_found

_VERSION = 4
_START = struct.Struct("<IQ")
_CAMERAS = struct.Struct("<64f2i4IfQ")
_FRAME = struct.Struct("<80x2Q")  # After the pose and two times come the two byte counts.
_RAW, _ZLIB = 0, 1
_COLOUR_CODECS = (_RAW, 1, 2)  # PNG and JPEG.

Intrinsics = tuple[float, float, float, float]


@dataclass(frozen=True)
class _Header:
    colour_intrinsics: Intrinsics | None  # None if the recording has no usable colour.
    depth_intrinsics: Intrinsics
    colour_codec: int
    depth_codec: int
    colour_shape: tuple[int, int]
    depth_shape: tuple[int, int]
    depth_scale: float
    frames: int


def frames(path: Path, step: int) -> Iterator[tuple[str, Callable[[], PointCloud]]]:
    """The name and decoder of every `step`th frame. A truncated file raises after its whole frames."""
    size = path.stat().st_size
    with path.open("rb") as file:
        header = _read_header(file, size)
        for number in range(header.frames):
            counts = file.read(_FRAME.size)
            if len(counts) < _FRAME.size or sum(_FRAME.unpack(counts)) > size - file.tell():
                check_found(header.frames, number, "frames")
            colour_bytes, depth_bytes = _FRAME.unpack(counts)
            if number % step:
                file.seek(colour_bytes + depth_bytes, os.SEEK_CUR)
            else:
                yield (
                    f"{number:06d}",
                    partial(_decode, header, file.read(colour_bytes), file.read(depth_bytes)),
                )


def _read_header(file: IO[bytes], size: int) -> _Header:
    version, name_length = _START.unpack(file.read(_START.size))
    if version != _VERSION:
        raise ReadError(f"it is not a .sens file of version {_VERSION}")
    check_claim(name_length, 1, size, "bytes of sensor name")
    file.seek(name_length, os.SEEK_CUR)
    *matrices, colour_codec, depth_codec, colour_w, colour_h, depth_w, depth_h, scale, count = (
        _CAMERAS.unpack(file.read(_CAMERAS.size))
    )
    if depth_codec not in (_RAW, _ZLIB):
        raise ReadError(f"its depth codec is {depth_codec}, and only raw (0) and zlib (1) are supported")
    check_count(depth_w * depth_h, "pixels", MAX_PIXELS)
    colour_camera, _, depth_camera, _ = np.reshape(matrices, (4, 4, 4))
    has_colour = colour_codec in _COLOUR_CODECS and colour_w * colour_h > 0 and colour_camera[0, 0] > 0
    return _Header(
        pinhole_parameters(colour_camera) if has_colour else None,
        pinhole_parameters(depth_camera),
        colour_codec,
        depth_codec,
        (colour_h, colour_w),
        (depth_h, depth_w),
        scale,
        count,
    )


def _decode(header: _Header, colour_bytes: bytes, depth_bytes: bytes) -> PointCloud:
    if header.depth_codec == _ZLIB:
        height, width = header.depth_shape
        depth_bytes = zlib.decompressobj().decompress(depth_bytes, 2 * height * width + 2)
    depth = np.frombuffer(depth_bytes, "<u2").reshape(header.depth_shape)
    colour = None
    if header.colour_intrinsics is not None and colour_bytes:
        if header.colour_codec == _RAW:
            colour = np.frombuffer(colour_bytes, np.uint8).reshape(*header.colour_shape, 3)
        else:
            colour = decode_colour(io.BytesIO(colour_bytes))
        colour = _register(colour, header.colour_intrinsics, header.depth_intrinsics, header.depth_shape)
    return depth_to_cloud(
        depth, header.depth_intrinsics, depth_scale=header.depth_scale, colour=colour, encoding="plain"
    )


def _register(
    colour: np.ndarray, source: Intrinsics, target: Intrinsics, shape: tuple[int, int]
) -> np.ndarray:
    """The colour along each depth pixel's ray. ScanNet's two cameras are calibrated to share a centre."""
    for image_axis, axis in enumerate((1, 0)):
        rays = (np.arange(shape[image_axis]) - target[axis + 2]) / target[axis]
        pixels = np.rint(rays * source[axis] + source[axis + 2]).astype(np.intp)
        colour = colour.take(pixels, axis=image_axis, mode="clip")
    return colour
