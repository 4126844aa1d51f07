"""Scan files, decoded each time that they are read."""

from __future__ import annotations

import hashlib
import json
from functools import cached_property
from pathlib import Path

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.errors import ReadError
from depthcontrast_hub.io import ReadOptions
from depthcontrast_hub.io.formats import reading

from ..raw.listing import FileList, describe_options, is_video, list_files
from ..raw.standardise import standardise


class FileScans:
    def __init__(self, source: Path, options: ReadOptions) -> None:
        listed = list_files(source)
        names = [listed.name(index) for index in range(len(listed))]
        scans = [name for name in names if not is_video(name)]
        # A zip beside scans is usually just the download that they came in.
        if not scans or any(name.lower().endswith(".sens") for name in names):
            raise ReadError(
                f"{source} holds recordings (.sens or .zip); turn them into scans first, "
                "with python -m training.prepare SOURCE --output FOLDER"
            )
        self._files = FileList(listed.root, scans)
        self._options = options

    @cached_property
    def fingerprint(self) -> str:
        identity = [self._files.fingerprint(), describe_options(self._options)]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()

    def __len__(self) -> int:
        return len(self._files)

    def name(self, index: int) -> str:
        return self._files.name(index)

    def __getitem__(self, index: int) -> PointCloud:
        path = self._files.path(index)
        cloud = self._options.read(path)
        with reading(path):
            return standardise(cloud)
