"""The files of a prepared folder, and how a scan is packed. No suffix here is one that `find_scans` takes."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.errors import ReadError
from depthcontrast_hub.files import atomic_path
from depthcontrast_hub.io.formats import reading

FORMAT_VERSION = 1

MANIFEST = "prepared.json"
INDEX = "scans.index"
NAMES = "scans.names"
SKIPPED = "skipped.log"
SHARDS = "shards"

# One for each scan. Positions are `origin + step * int16`, or float32 where `step` is 0.
RECORD = np.dtype(
    [
        ("shard", "<u4"),
        ("offset", "<u8"),
        ("points", "<u4"),
        ("origin", "<f4", 3),
        ("step", "<f4"),
        ("has_rgb", "?"),
        ("has_intensity", "?"),
        ("checksum", "<u4"),
        ("name_offset", "<u8"),
        ("name_bytes", "<u4"),
    ]
)

_FINEST_STEP, _COARSEST_STEP = 1e-6, 0.004
_INT16_STEPS = 65_000  # A little under 2**16, to leave room for rounding.


def shard_path(folder: Path, shard: int) -> Path:
    return folder / SHARDS / f"{shard:06d}.points"


def pack(cloud: PointCloud) -> tuple[bytes, dict[str, Any]]:
    """A scan's bytes, and the fields of its record that `unpack` needs."""
    by_axis = np.ascontiguousarray(cloud.xyz.T)
    low, high = by_axis.min(axis=1).astype(np.float64), by_axis.max(axis=1).astype(np.float64)
    origin = ((low + high) / 2).astype(np.float32)
    step = np.float32(max(2 * np.abs([low - origin, high - origin]).max() / _INT16_STEPS, _FINEST_STEP))
    if step > _COARSEST_STEP:
        step, positions = np.float32(0), cloud.xyz.astype("<f4")
    else:
        positions = np.rint((cloud.xyz - origin) / step).astype("<i2")
    levels = [
        np.rint(values * 255).astype(np.uint8)
        for values in (cloud.rgb, cloud.intensity)
        if values is not None
    ]
    record = {
        "points": len(cloud),
        "origin": origin.tolist(),
        "step": float(step),
        "has_rgb": cloud.rgb is not None,
        "has_intensity": cloud.intensity is not None,
    }
    return b"".join(part.tobytes() for part in (positions, *levels)), record


def packed_bytes(record: np.void) -> int:
    each = (6 if record["step"] else 12) + 3 * int(record["has_rgb"]) + int(record["has_intensity"])
    return int(record["points"]) * each


def unpack(data: np.ndarray, record: np.void) -> PointCloud:
    """A cloud that shares no memory with `data`, the (packed_bytes,) uint8 of one scan."""
    points, step = int(record["points"]), record["step"]
    positions = np.frombuffer(data.data, "<i2" if step else "<f4", 3 * points).reshape(-1, 3)
    xyz = positions * step + record["origin"] if step else positions.copy()
    levels = data[positions.nbytes :]
    rgb = levels[: 3 * points].reshape(-1, 3) if record["has_rgb"] else None
    return PointCloud(xyz, rgb, levels[-points:] if record["has_intensity"] else None, unit="m")


def read_manifest(folder: Path) -> dict[str, Any]:
    with reading(folder / MANIFEST):
        manifest = json.loads((folder / MANIFEST).read_text())
        if manifest["format_version"] > FORMAT_VERSION:
            raise ReadError(
                f"it has format version {manifest['format_version']}, and this release reads up to "
                f"{FORMAT_VERSION}; upgrade depthcontrast-hub"
            )
    return manifest


def write_manifest(folder: Path, content: dict[str, Any]) -> None:
    with atomic_path(folder / MANIFEST) as partial:
        partial.write_text(json.dumps({"format_version": FORMAT_VERSION, **content}, indent=2) + "\n")
