"""Stored scans for training: a prepared folder of shards, or scan files read as they are."""

from __future__ import annotations

from pathlib import Path
from typing import Protocol

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.files import StrPath
from depthcontrast_hub.io import ReadOptions

from .layout import MANIFEST
from .prepared import PreparedScans
from .unprepared import FileScans

__all__ = ["ScanSet", "open_scans"]

_DEFAULT_OPTIONS = ReadOptions()


class ScanSet(Protocol):
    """A picklable sequence of scans, read on demand."""

    @property
    def fingerprint(self) -> str:
        """Identifies the content, wherever it is mounted."""

    def __len__(self) -> int: ...

    def name(self, index: int) -> str: ...

    def __getitem__(self, index: int) -> PointCloud:
        """Valid points only, in float32 metres with z up. Raises a ReadError that names the file."""


def open_scans(path: StrPath, options: ReadOptions = _DEFAULT_OPTIONS) -> ScanSet:
    """Opens a folder that `python -m training.prepare` wrote, a folder of scans, or a .npy list of paths.

    `options` apply to scan files. A prepared folder had its own applied when it was written.
    """
    source = Path(path).expanduser()
    return PreparedScans(source) if (source / MANIFEST).exists() else FileScans(source, options)
