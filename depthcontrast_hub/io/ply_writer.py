"""Writes points as binary PLY."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ..cloud import PointCloud
from ..files import StrPath, atomic_path
from .fields import AXES, COLOURS

_BLOCK = 2**20


def write_ply(path: StrPath, xyz: Any, rgb: Any = None) -> None:
    """Writes (N, 3) points, keeping float64 if they have it, with (N, 3) colours in 0..1 or 0..255."""
    cloud = PointCloud(xyz, rgb)
    properties = dict.fromkeys(AXES, ("double", "<f8") if cloud.xyz.dtype == np.float64 else ("float", "<f4"))
    if cloud.rgb is not None:
        properties |= dict.fromkeys(COLOURS, ("uchar", "u1"))
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(cloud)}",
        *(f"property {kind} {name}" for name, (kind, _) in properties.items()),
        "end_header\n",
    ]
    dtype = np.dtype([(name, code) for name, (_, code) in properties.items()])
    with atomic_path(Path(path).expanduser()) as partial, partial.open("wb") as file:
        file.write("\n".join(header).encode())
        for start in range(0, len(cloud), _BLOCK):
            columns = list(cloud.xyz[start : start + _BLOCK].T)
            if cloud.rgb is not None:
                columns += list(np.rint(cloud.rgb[start : start + _BLOCK] * 255).T)
            np.rec.fromarrays(columns, dtype).tofile(file)
