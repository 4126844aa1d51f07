"""Reads a prepared folder. Only the scan asked for is mapped, so memory does not grow with the data."""

from __future__ import annotations

import os
import zlib
from pathlib import Path

import numpy as np

from depthcontrast_hub.cloud import PointCloud
from depthcontrast_hub.errors import ReadError
from depthcontrast_hub.io.formats import reading
from depthcontrast_hub.io.limits import check_found

from .layout import INDEX, NAMES, RECORD, packed_bytes, read_manifest, shard_path, unpack


class PreparedScans:
    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()
        manifest = read_manifest(folder)
        if "scans" not in manifest:
            raise ReadError(
                f"{folder} is only partly prepared; run the same training.prepare command to finish it"
            )
        with reading(folder / INDEX):
            self._count: int = manifest["scans"]
            self.fingerprint: str = manifest["fingerprint"]
            check_found(self._count, (folder / INDEX).stat().st_size // RECORD.itemsize, "scans")

    def __len__(self) -> int:
        return self._count

    def name(self, index: int) -> str:
        record = self._record(index)
        return os.fsdecode(self._read(NAMES, int(record["name_offset"]), int(record["name_bytes"])))

    def __getitem__(self, index: int) -> PointCloud:
        record = self._record(index)
        path = shard_path(self._folder, record["shard"])
        with reading(f"{self.name(index)} from {path}"):
            data = np.asarray(np.memmap(path, np.uint8, "r", int(record["offset"]), packed_bytes(record)))
            if zlib.crc32(data.data) != record["checksum"]:
                raise ReadError("its bytes are damaged; delete that shard and run training.prepare again")
            return unpack(data, record)

    def _record(self, index: int) -> np.void:
        offset = range(self._count)[index] * RECORD.itemsize
        return np.frombuffer(self._read(INDEX, offset, RECORD.itemsize), RECORD)[0]

    def _read(self, name: str, offset: int, count: int) -> bytes:
        with reading(self._folder / name), (self._folder / name).open("rb", buffering=0) as file:
            file.seek(offset)
            data = file.read(count)
            if len(data) < count:
                raise ReadError("it is truncated")
        return data
