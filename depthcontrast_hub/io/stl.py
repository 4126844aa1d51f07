"""STL meshes, in text or binary. The format stores three vertices for each triangle, as does the cloud."""

from __future__ import annotations

import os
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
from trimesh.exchange import stl

from ..cloud import PointCloud
from ..errors import ReadError
from .fields import AXES, build_cloud
from .limits import check_claim

if TYPE_CHECKING:
    from .options import ReadOptions

_HEADER_BYTES, _TRIANGLE_BYTES = 84, 50
_PEEK = 1024


def read(path: Path, options: ReadOptions) -> PointCloud:
    with path.open("rb") as file:
        is_text = _check_complete(file, path.stat().st_size)
        file.seek(0)
        loaded = stl.load_stl_ascii(file) if is_text else stl.load_stl_binary(file)
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    if not solids:
        raise ReadError("it holds no triangles")
    vertices = np.concatenate([solid["vertices"] for solid in solids])
    faces = np.arange(len(vertices)).reshape(-1, 3)
    return build_cloud(dict(zip(AXES, vertices.T, strict=True)), options, faces=faces)


def _check_complete(file: IO[bytes], size: int) -> bool:
    """Refuses a truncated file, and tells whether it is text. Binary files may start with "solid" too."""
    start = file.read(_PEEK)
    if b"solid" in start.lower() and b"\0" not in start:
        file.seek(-min(size, _PEEK), os.SEEK_END)
        if not file.read().strip().splitlines()[-1].strip().lower().startswith(b"endsolid"):
            raise ReadError("it is truncated: it does not end with 'endsolid'")
        return True
    triangles = int.from_bytes(start[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    check_claim(triangles, _TRIANGLE_BYTES, size - _HEADER_BYTES, "triangles")
    return False
