"""Rows of numbers in the text bodies of PLY, PCD, OFF and OBJ files."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from ..errors import ReadError
from .limits import check_found

BLOCK_CHARACTERS = 2**22
_BLOCK_LINES = 2**16
# Two threads in `catch_warnings` at once would leave its filter in place for good.
_filtering = threading.RLock()


def open_text(path: Path) -> IO[str]:
    return path.open(encoding="utf-8-sig", errors="replace")


def parse_rows(lines: Iterable[str], **options: Any) -> np.ndarray:
    """`np.loadtxt` without its warnings about blank lines, and always (N, C) unless told otherwise."""
    with _filtering, warnings.catch_warnings(action="ignore", category=UserWarning):
        return np.loadtxt(lines, **{"ndmin": 2, **options})


def read_rows(lines: Iterable[str], count: int, width: int | None, what: str = "points") -> np.ndarray:
    """The next `count` lines as a (count, width) float64 table. None takes whatever width they share."""
    try:
        table = parse_rows(islice(lines, count))
    except ValueError as error:
        raise ReadError(f"its {what} are damaged or truncated: {str(error).split(';')[0]}") from error
    check_found(count, len(table), what)
    if count == 0:
        return np.empty((0, width or 3))
    if width is not None and table.shape[1] != width:
        raise ReadError(f"its header gives {what} {width} values each, but they have {table.shape[1]}")
    return table


def filled_lines(lines: Iterable[str]) -> Iterator[str]:
    """Lines that are neither blank nor comments."""
    return (line for line in lines if line.lstrip()[:1] not in "#")


def counted_polygons(lines: Sequence[str], skip: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Sizes (F,) and joined corners of lines that hold `skip` values, a count, that many indices and more."""
    try:
        sizes = parse_rows(lines, usecols=skip, dtype=np.int64, ndmin=1)
        starts = np.cumsum(sizes) - sizes
        if sizes.min() < 0 or sizes.max() > max(map(len, lines)):
            raise ValueError("a face claims more corners than its line holds")
        corners = np.empty(sizes.sum(), np.int64)
        for size in np.unique(sizes[sizes > 0]):
            rows = np.flatnonzero(sizes == size)
            alike = lines if len(rows) == len(lines) else [lines[row] for row in rows.tolist()]
            indices = parse_rows(alike, usecols=range(skip + 1, skip + 1 + size), dtype=np.int64)
            corners[starts[rows, None] + np.arange(size)] = indices
    except ValueError as error:
        raise ReadError(f"its faces are damaged or truncated: {error}") from error
    return sizes, corners


def read_faces(lines: Iterable[str], count: int, skip: int = 0) -> np.ndarray:
    """(T, 3) triangles of the next `count` lines, each as in `counted_polygons`."""
    triangles, found = [np.empty((0, 3), np.int64)], 0
    while block := list(islice(lines, min(_BLOCK_LINES, count - found))):
        triangles.append(triangulate(*counted_polygons(block, skip)))
        found += len(block)
    check_found(count, found, "faces")
    return np.concatenate(triangles)


def triangulate(sizes: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """(T, 3) fans over polygons of `sizes` (F,) whose vertex indices are joined in `corners`."""
    if (sizes == 3).all():
        return corners.reshape(-1, 3).astype(np.int64)
    sizes = sizes.astype(np.int64)
    fans = np.maximum(sizes - 2, 0)
    first = np.repeat(np.cumsum(sizes) - sizes, fans)
    step = np.arange(fans.sum()) - np.repeat(np.cumsum(fans) - fans, fans)
    return corners[np.stack([first, first + step + 1, first + step + 2], axis=1)].astype(np.int64)
