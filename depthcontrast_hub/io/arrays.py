"""numpy's .npy and .npz: tables of points, grids of points and depth images."""

from __future__ import annotations

import math
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from ..cloud import PointCloud, as_array
from ..errors import ReadError
from .columns import table_fields
from .fields import AXES, COLOURS, build_cloud, names_axes, pick_record_fields, plain_name
from .images import depth_file_cloud
from .limits import MAX_FILE_BYTES, check_count

if TYPE_CHECKING:
    from .options import ReadOptions

_WIDEST_TABLE = 16
# In order of preference, as `plain_name` spells them.
_MEMBERS = {
    "points": ("xyz", "points", "pointcloud", "pc", "pos", "positions", "coord", "coords", "vertices"),
    "depth": ("depth",),
    "colour": ("rgb", "colour", "colours", "color", "colors"),
    "intensity": ("intensity", "intensities", "reflectance", "remission"),
    "faces": ("faces", "triangles"),
    "intrinsics": ("intrinsics", "k"),
    "depth_scale": ("depthscale",),
    **{name: (name, name[0]) for name in (*AXES, *COLOURS)},
}


def read(path: Path, options: ReadOptions) -> PointCloud:
    if path.suffix.lower() == ".npz":
        members = _read_members(path)
    else:
        with path.open("rb") as file:
            _check_header(file, path.stat().st_size)
        members = {"only": np.load(path, mmap_mode="r")}
    if "only" in members:
        array = members.pop("only")
        members["depth" if _is_depth(array, options) else "points"] = array
    if "points" not in members and "depth" in members:
        return _depth_cloud(members, path, options)
    return _point_cloud(members, options)


def _check_header(file: IO[bytes], size: int) -> None:
    version = np.lib.format.read_magic(file)
    parse = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, _, dtype = parse(file)
    if dtype.hasobject:
        raise ReadError("it holds pickled Python objects, which are never loaded; save a plain array instead")
    needed, left = math.prod(shape) * dtype.itemsize, size - file.tell()
    if needed > left:
        raise ReadError(
            f"it is truncated: an array of shape {shape} needs {needed:,} bytes, but {left:,} are left"
        )
    check_count(needed, "bytes", MAX_FILE_BYTES)
    check_count(max(shape, default=0))


def _read_members(path: Path) -> dict[str, np.ndarray]:
    """The arrays of an archive that mean something here, keyed as in `_MEMBERS`."""
    with zipfile.ZipFile(path) as archive:
        stored = {plain_name(Path(entry.filename).stem): entry for entry in archive.infolist()}
        entries = {
            role: stored[name] for role, names in _MEMBERS.items() for name in names[::-1] if name in stored
        }
        if not ("points" in entries or "depth" in entries or names_axes(entries)):
            if len(stored) != 1:
                raise ReadError(f"none of its arrays ({', '.join(stored)}) is named xyz, points or depth")
            entries = {"only": archive.infolist()[0]}
        members = {}
        for role, entry in entries.items():
            with archive.open(entry) as file:
                _check_header(file, entry.file_size)
                file.seek(0)
                members[role] = np.lib.format.read_array(file)
        return members


def _is_depth(array: np.ndarray, options: ReadOptions) -> bool:
    if array.ndim != 2:
        return array.ndim == 3 and array.shape[2] == 1
    rows, columns = array.shape
    if options.columns is not None and options.intrinsics is None:
        return False
    return min(rows, columns) > _WIDEST_TABLE or (options.intrinsics is not None and rows <= 2 * columns)


def _depth_cloud(members: dict[str, np.ndarray], path: Path, options: ReadOptions) -> PointCloud:
    if options.intrinsics is None and "intrinsics" in members:
        options = replace(options, intrinsics=members["intrinsics"].tolist())
    if options.depth_scale is None and "depth_scale" in members:
        options = replace(options, depth_scale=members["depth_scale"].item())
    depth = as_array(members["depth"], "depth")
    if depth.ndim < 2 or depth.shape[2:] not in ((), (1,)):
        raise ReadError(f"its depth must be one image of shape (H, W), not {depth.shape}")
    return depth_file_cloud(depth, path, options, members.get("colour"))


def _point_cloud(members: dict[str, np.ndarray], options: ReadOptions) -> PointCloud:
    fields = {name: members[name].reshape(-1) for name in (*AXES, *COLOURS, "intensity") if name in members}
    grid = None
    if "points" in members:
        points = members["points"]
        if points.dtype.names:
            fields = pick_record_fields(points.reshape(-1)) | _channels(fields)
        else:
            table, grid = _as_table(as_array(points, "the array"))
            fields = table_fields(table, options) | _channels(fields)
    if "colour" in members:
        colour = members["colour"]
        if colour.shape[-1:] not in ((3,), (4,)):
            raise ReadError(f"its colours must have shape (N, 3), not {colour.shape}")
        fields |= zip(COLOURS, colour.reshape(-1, colour.shape[-1]).T, strict=False)
    if len({len(column) for column in fields.values()}) > 1:
        raise ReadError("its arrays of positions, colours and intensities differ in length")
    if grid is None:
        return build_cloud(fields, options, faces=members.get("faces"))
    cloud = build_cloud(fields, options, image_shape=grid)
    if options.up is None and cloud.up == "z":
        raise ReadError(
            f"an array of shape {members['points'].shape} may be several scans; save each to its own file, "
            "or give up= (--up) if it is one grid of points"
        )
    return cloud


def _channels(fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Beside a table of points, an array named x or y is features or labels, not a coordinate."""
    return {name: column for name, column in fields.items() if name not in AXES}


def _as_table(points: np.ndarray) -> tuple[np.ndarray, tuple[int, int] | None]:
    """(N, C) rows, and the (H, W) that they had if they were a grid."""
    if points.ndim == 3 and len(points) == 1:
        points = points[0]
    if points.ndim == 3 and points.dtype.kind == "f" and points.shape[2] <= _WIDEST_TABLE:
        return points.reshape(-1, points.shape[2]), (points.shape[0], points.shape[1])
    if points.ndim != 2:
        raise ReadError(
            f"a {points.dtype} array of shape {points.shape} is neither points (N, C) nor depth (H, W)"
        )
    channels_first = 3 <= len(points) <= _WIDEST_TABLE < points.shape[1]
    return (points.T if channels_first else points), None
