"""The files that a source of training data stands for."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from itertools import accumulate
from pathlib import Path

import numpy as np

from depthcontrast_hub.errors import ReadError
from depthcontrast_hub.io import ReadOptions
from depthcontrast_hub.io.folders import may_be_scan, walk_files
from depthcontrast_hub.io.formats import reading

VIDEO_SUFFIXES = (".sens", ".zip")

_PROBED_FILES = 64
_PROBED_BYTES = 4096


class FileList:
    """Paths under one root. They are packed into two arrays, which loader workers share rather than copy."""

    def __init__(self, root: Path, names: Iterable[str]) -> None:
        self.root = root.absolute()
        encoded = [os.fsencode(name) for name in names]
        self._bounds = np.fromiter(accumulate(map(len, encoded), initial=0), np.int64)
        self._names = np.frombuffer(b"".join(encoded), np.uint8)

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def name(self, index: int) -> str:
        index = range(len(self))[index]
        return os.fsdecode(self._names[self._bounds[index] : self._bounds[index + 1]].tobytes())

    def path(self, index: int) -> Path:
        return self.root / self.name(index)

    def fingerprint(self) -> str:
        """Covers every name and size, and a few bytes of a few files, but not where the root is mounted."""
        digest = hashlib.sha256(self._names.data)
        for index in range(len(self)):
            with suppress(OSError):  # An unreadable file is reported when it is read.
                path = os.path.join(self.root, self.name(index))  # noqa: PTH118 (much faster than pathlib)
                size = os.stat(path).st_size  # noqa: PTH116
                digest.update(f"{index}:{size},".encode())
                if index % (len(self) // _PROBED_FILES + 1) == 0 and Path(path).is_file():
                    with Path(path).open("rb") as file:
                        file.seek(max(size - _PROBED_BYTES, 0) // 2)
                        digest.update(file.read(_PROBED_BYTES))
        return digest.hexdigest()


def list_files(source: Path) -> FileList:
    """The scans and videos in a folder, those that a .npy list of paths names, or one file."""
    if source.is_dir():
        found = (path for path in walk_files(source) if is_video(path) or may_be_scan(path))
        files = FileList(
            source, _without_scene_files([path.relative_to(source).as_posix() for path in found])
        )
    elif not source.exists():
        raise ReadError(f"{source} does not exist")
    elif source.suffix.lower() == ".npy" and (paths := _listed_paths(source)) is not None:
        files = _under_common_root(paths, source.parent)
    else:
        files = FileList(source.parent, [source.name])
    if len(files) == 0:
        raise ReadError(f"{source} holds no scans")
    return files


def is_video(path: Path | str) -> bool:
    return str(path).lower().endswith(VIDEO_SUFFIXES)


def describe_options(options: ReadOptions) -> dict[str, object]:
    """The options that are set, as plain JSON values that do not depend on where the data is mounted."""
    chosen = {name: value for name, value in asdict(options).items() if value is not None}
    return json.loads(json.dumps(chosen, default=lambda path: path.name))


def _without_scene_files(names: list[str]) -> list[str]:
    """ScanNet keeps meshes, labels and notes beside each recording, under names that start with its own."""
    recordings = {name.rpartition("/")[0]: name for name in names if name.endswith(".sens")}

    def is_scene_file(name: str) -> bool:
        stem = recordings.get(name.rpartition("/")[0], "").removesuffix(".sens")
        return bool(stem) and name.startswith((f"{stem}_", f"{stem}.")) and not name.endswith(".sens")

    return [name for name in names if not is_scene_file(name)]


def _listed_paths(path: Path) -> list[str] | None:
    """None if the array holds numbers, and so is itself a scan."""
    with reading(path):
        array = np.load(path, mmap_mode="r")
        return (
            [os.fsdecode(entry) for entry in array.reshape(-1).tolist()] if array.dtype.kind in "US" else None
        )


def _under_common_root(paths: list[str], beside: Path) -> FileList:
    """Relative paths start at the list's own folder, or else at the working directory."""
    probed = paths[:: len(paths) // _PROBED_FILES + 1]
    base = next((base for base in (beside, Path()) if any((base / path).exists() for path in probed)), None)
    if base is None:
        if paths:
            raise ReadError(f"the files that the list in {beside} names do not exist, such as {paths[0]}")
        return FileList(beside, [])
    start = str(base.absolute())
    absolute = [os.path.join(start, path) for path in paths]  # noqa: PTH118
    root = Path(os.path.commonpath([Path(min(absolute)).parent, Path(max(absolute)).parent]))
    return FileList(root, (path.removeprefix(f"{root}{os.sep}") for path in absolute))
