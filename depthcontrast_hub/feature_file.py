"""The `.npz` files that hold a scan's features."""

from __future__ import annotations

import json
import shutil
import struct
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from .errors import InputError, ReadError
from .files import StrPath, atomic_path
from .result import ScanFeatures

FORMAT_VERSION = 1

_BLOCK_BYTES = 32 << 20
_LOCAL_HEADER = struct.Struct("<26xHH")  # A zip member's header ends in the lengths of two fields after it.


class NewerFormatError(ReadError):
    """A feature file comes from a later release."""


def save_features(
    path: StrPath,
    result: ScanFeatures,
    *,
    per_point: bool = False,
    metadata: Mapping[str, Any] | None = None,
    progress: bool = True,
) -> None:
    """Writes `embedding`, `xyz`, `features` and `valid` as a `.npz`, atomically.

    Args:
        per_point: also write `per_point` (N, C), which is computed block by block and never held whole.
        metadata: JSON values to keep with the arrays.
    """
    arrays = {name: getattr(result, name).numpy() for name in ("embedding", "xyz", "features", "valid")}
    arrays["format_version"] = np.array(FORMAT_VERSION)
    arrays["metadata"] = np.array(json.dumps(metadata or {}))
    if result.image_shape is not None:
        arrays["image_shape"] = np.array(result.image_shape)
    size = stored_bytes(result, per_point)
    with atomic_path(Path(path).expanduser()) as partial:
        if size > (free := shutil.disk_usage(partial.parent).free):
            raise InputError(
                f"{path} would take {size / 1e9:.1f} GB, and its disk has {free / 1e9:.1f} GB free; "
                "fewer layers make it smaller"
            )
        with zipfile.ZipFile(partial, "w") as archive:
            for name, array in arrays.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    npy.write_array(member, array, allow_pickle=False)
            if per_point:
                _stream_per_point(archive, result, progress)


def stored_bytes(result: ScanFeatures, per_point: bool) -> int:
    """The size of the features in a file."""
    return 4 * result.features.shape[1] * (len(result.xyz) + per_point * len(result.valid))


def _stream_per_point(archive: zipfile.ZipFile, result: ScanFeatures, progress: bool) -> None:
    from tqdm import tqdm

    shape = (len(result.valid), result.features.shape[1])
    step = _BLOCK_BYTES // (4 * shape[1])
    with archive.open("per_point.npy", "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for start in tqdm(range(0, shape[0], step), "writing", delay=1, leave=False, disable=not progress):
            member.write(result.per_point(slice(start, start + step)).numpy().data.cast("B"))


def load_features(path: StrPath) -> dict[str, Any]:
    """A feature file's arrays by name, and its `metadata` as a dict.

    `features` and `per_point` are mapped read-only from the file, so they may be larger than memory.
    """
    path = Path(path).expanduser()
    with _opened(path) as archive:
        contents: dict[str, Any] = {"metadata": _metadata(archive)}
        for info in archive.infolist():
            name = info.filename.removesuffix(".npy")
            if name in ("features", "per_point") and info.compress_type == zipfile.ZIP_STORED:
                contents[name] = _map(path, info)
            elif name not in contents:
                contents[name] = _read(archive, name)
        return contents


def read_metadata(path: StrPath) -> dict[str, Any]:
    """The `metadata` of a feature file, without its arrays."""
    with _opened(path) as archive:
        return _metadata(archive)


@contextmanager
def _opened(path: StrPath) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            version = int(_read(archive, "format_version"))
            if version > FORMAT_VERSION:
                raise NewerFormatError(
                    f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}; "
                    "upgrade depthcontrast-hub"
                )
            yield archive
    except (OSError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise ReadError(f"{path} is not a readable feature file: {error}") from error


def _read(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    with archive.open(f"{name}.npy") as member:
        return npy.read_array(member, allow_pickle=False)


def _metadata(archive: zipfile.ZipFile) -> dict[str, Any]:
    return json.loads(_read(archive, "metadata").item())


def _map(path: Path, info: zipfile.ZipInfo) -> np.ndarray:
    with path.open("rb") as file:
        file.seek(info.header_offset)
        file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
        npy.read_magic(file)
        shape, fortran_order, dtype = npy.read_array_header_1_0(file)
        if dtype.hasobject:
            raise ValueError(f"{info.filename} holds Python objects")
        return np.memmap(path, dtype, "r", file.tell(), shape, "F" if fortran_order else "C")
