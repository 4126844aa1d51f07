"""Depth images on disk, and the colour images that go with them."""

from __future__ import annotations

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from ..cloud import METRES_PER_UNIT, PointCloud
from ..errors import ReadError
from .depth import depth_to_cloud
from .formats import reading
from .limits import MAX_PIXELS, check_claim, check_count

if TYPE_CHECKING:
    from .options import ReadOptions

_DEFLATE_RATIO = 1032  # The most that a PNG's compression can achieve.
_FARTHEST_MEDIAN_METRES = 200
_COLOUR_SUFFIXES = (".jpg", ".jpeg", ".png", ".JPG", ".JPEG", ".PNG")


def read(path: Path, options: ReadOptions) -> PointCloud:
    with path.open("rb") as file:
        depth = decode_depth(file, path.stat().st_size)
    return depth_file_cloud(depth, path, options)


def decode_depth(file: IO[bytes], size: int) -> np.ndarray:
    """(H, W) uint16 from a PNG of `size` bytes."""
    from PIL import Image

    with Image.open(file, formats=["PNG"]) as image:
        if not image.mode.startswith("I"):
            raise ReadError(
                f"it is a picture (mode {image.mode}), and a depth image is a 16-bit greyscale PNG"
            )
        check_count(image.width * image.height, "pixels", MAX_PIXELS)
        check_claim(image.width * image.height // _DEFLATE_RATIO, 2, size, "blocks of pixels")
        return np.asarray(image)


def decode_colour(file: Path | IO[bytes], shape: tuple[int, ...] | None = None) -> np.ndarray:
    """(H, W, 3) uint8, resized to `shape` if that is given and has the same proportions."""
    from PIL import Image

    with Image.open(file, formats=["JPEG", "PNG", "BMP", "TIFF", "WEBP", "PPM"]) as image:
        check_count(image.width * image.height, "pixels", MAX_PIXELS)
        height, width = shape[:2] if shape else (image.height, image.width)
        if abs(image.width * height / (image.height * width) - 1) > 0.01:
            raise ReadError(
                f"it is {image.width}x{image.height} and the depth is {width}x{height}, "
                "so they are not registered"
            )
        return np.asarray(image.convert("RGB").resize((width, height), Image.Resampling.BILINEAR))


def depth_file_cloud(
    depth: np.ndarray, path: Path, options: ReadOptions, colour: np.ndarray | None = None
) -> PointCloud:
    """The cloud of a depth image (H, W) that came from `path`, refusing to guess its camera or its scale."""
    height, width = depth.shape[:2]
    check_count(height * width, "pixels", MAX_PIXELS)
    scale = options.depth_scale
    if scale is None and options.unit is not None:
        scale = 1 / METRES_PER_UNIT[options.unit]
    if scale is None and options.depth_encoding == "sunrgbd":
        scale = 1000
    if scale is None and depth.dtype.kind == "f" and _could_be_metres(depth):
        scale = 1
    if options.intrinsics is None or scale is None:
        needs = {
            "intrinsics=(fx, fy, cx, cy) (--intrinsics FX FY CX CY)": options.intrinsics,
            "depth_scale= (--depth-scale) in units per metre: 1000 for millimetres, 5000 for TUM": scale,
        }
        missing = " and ".join(need for need, given in needs.items() if given is None)
        raise ReadError(f"a {width}x{height} depth image needs {missing}")
    _, _, cx, cy = options.intrinsics
    if not (abs(cx - width / 2) <= 0.35 * width + 2 and abs(cy - height / 2) <= 0.35 * height + 2):
        raise ReadError(
            f"the intrinsics put the optical centre at ({cx:g}, {cy:g}), far from the middle of this "
            f"{width}x{height} image; scale them to its size, or use depth_to_cloud for a cropped image"
        )
    if options.colour is not None:
        colour_path = _colour_path(path, options.colour)
        with reading(f"the colour image {colour_path}"):
            colour = decode_colour(colour_path, depth.shape)
    cloud = depth_to_cloud(
        depth, options.intrinsics, depth_scale=scale, colour=colour, encoding=options.depth_encoding
    )
    return replace(cloud, up=options.up) if options.up else cloud


def _could_be_metres(depth: np.ndarray) -> bool:
    measured = depth[np.isfinite(depth) & (depth > 0) & (depth != np.float32(65535))]
    return measured.size == 0 or bool(np.median(measured) < _FARTHEST_MEDIAN_METRES)


def _colour_path(depth_path: Path, colour: Path) -> Path:
    """In a folder, the image with the depth image's name, in which "depth" may read "colour" or "rgb".

    A relative folder is tried from the depth image's own first, so that ../rgb serves many sequences.
    """
    folders = [folder for folder in (depth_path.parent / colour, colour) if folder.is_dir()]
    if not folders:
        return colour
    for folder, word, suffix in product(folders, ("colour", "color", "rgb", "depth"), _COLOUR_SUFFIXES):
        candidate = folder / (depth_path.stem.replace("depth", word) + suffix)
        if candidate.is_file() and not candidate.samefile(depth_path):
            return candidate
    raise ReadError(f"{folders[0]} holds no JPEG or PNG colour image named like {depth_path.stem}")
