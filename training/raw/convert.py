"""Turns one source file into thinned, shuffled scans."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.errors import InputError, ReadError
from depthcontrast_hub.io import ReadOptions
from depthcontrast_hub.io.formats import reading

from . import redwood, sens
from .listing import is_video
from .standardise import is_sweep, standardise


@dataclass(frozen=True)
class Selection:
    """Which frames and points to keep."""

    frame_step: int = 15
    """Keep one in this many frames of a .sens file or a Redwood zip."""
    file_step: int = 1
    """Keep one in this many of the other files, in sorted order."""
    max_points: int = 50_000
    """Thin a scan to this many points, at random."""
    max_sweep_points: int = 300_000
    """The same for a LiDAR sweep, which is a scan that starts near the origin and reaches past 15 m."""
    min_points: int = 100
    """Skip a scan with fewer valid points."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value < 1:
                raise InputError(f"--{name.replace('_', '-')} must be at least 1, not {value}")


def convert(
    path: Path, name: str, selection: Selection, options: ReadOptions, skip: Callable[[str], None]
) -> Iterator[tuple[str, PointCloud]]:
    """The named scans of a file. Calls `skip` with the reason for each file or frame that gives none."""

    def thinned(scan_name: str, cloud: PointCloud) -> tuple[str, PointCloud]:
        # Seeded by name, so that neither the number of workers nor a restart changes the result.
        rng = np.random.default_rng(zlib.crc32(os.fsencode(scan_name)))
        return scan_name, standardise(cloud, partial(_choose_rows, selection, rng))

    try:
        if not is_video(path):
            cloud = options.read(path)
            with reading(path):
                scan = thinned(name, cloud)
            yield scan
            return
        for frame, decode in _frames(path, selection.frame_step, options):
            try:
                with reading(f"frame {frame} of {path}"):
                    scan = thinned(f"{name}:{frame}", decode())
            except ReadError as error:
                skip(str(error))
            else:
                yield scan
    except ReadError as error:
        skip(str(error))


def _frames(path: Path, step: int, options: ReadOptions) -> Iterator[tuple[str, Callable[[], PointCloud]]]:
    with reading(path):
        yield from (
            sens.frames(path, step) if path.suffix.lower() == ".sens" else redwood.frames(path, step, options)
        )


def _choose_rows(
    selection: Selection, rng: np.random.Generator, cloud: PointCloud, rows: np.ndarray
) -> np.ndarray:
    if len(rows) < selection.min_points:
        raise ReadError(f"it has only {len(rows)} valid points, and --min-points is {selection.min_points}")
    most = selection.max_sweep_points if is_sweep(cloud, rows) else selection.max_points
    return rng.choice(rows, min(most, len(rows)), replace=False)
