"""Finds the scans in a folder."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path

from ..errors import ReadError
from ..files import StrPath
from .formats import READERS

_COMPANION_FILES = re.compile(
    r"(readme|licen[cs]e|classes|calib|times|poses?|.*\.pose|(.*[-_])?(in|ex)trinsics?([-_].*)?)\.txt"
    r"|.*\.labels\.(txt|npy)",
    re.IGNORECASE,
)
_RESULT_ARRAYS = ({"embedding.npy", "features.npy"}, {"confidence.npy", "class_names.npy"})
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_16_BIT_GREY = b"\x10\x00"


def find_scans(folder: StrPath) -> list[Path]:
    """Every file under `folder` that may be a scan, sorted. Damaged ones are included, to be reported."""
    return [path for path in walk_files(folder) if may_be_scan(path)]


def walk_files(folder: StrPath) -> Iterator[Path]:
    """The files under `folder` that are not hidden, in sorted order, following links but not round a loop."""
    root = Path(folder).expanduser()
    if not root.is_dir():
        raise ReadError(f"{root} is not a folder" if root.exists() else f"the folder {root} does not exist")
    return _walk(root, frozenset())


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:
        return
    try:
        with os.scandir(folder) as listing:
            entries = sorted(
                (entry.name, entry.is_dir()) for entry in listing if not entry.name.startswith(".")
            )
    except OSError as error:
        raise ReadError(f"cannot list {folder}: {error.strerror}") from error
    for name, is_folder in entries:
        if not is_folder:
            yield folder / name
        elif name not in ("__MACOSX", "lost+found"):
            yield from _walk(folder / name, ancestors | {real})


def may_be_scan(path: Path) -> bool:
    """False for other formats, notes, camera files, labels, pictures and this package's own results."""
    suffix = path.suffix.lower()
    try:
        if suffix == ".png":
            with path.open("rb") as file:
                start = file.read(26)
            return not start.startswith(_PNG_SIGNATURE) or start[24:] in (_PNG_16_BIT_GREY, b"")
        if suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                return not any(arrays <= set(archive.namelist()) for arrays in _RESULT_ARRAYS)
    except (OSError, zipfile.BadZipFile):
        return True
    return suffix in READERS and not _COMPANION_FILES.fullmatch(path.name)
