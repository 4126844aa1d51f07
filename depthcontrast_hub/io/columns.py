"""Works out what the columns of a table without names hold, or says that it cannot."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np

from ..errors import InputError, ReadError
from .fields import AXES, COLOURS, names_axes, pick_fields

if TYPE_CHECKING:
    from .options import ReadOptions

NAME_THE_COLUMNS = "name every column with columns= (--columns), such as x,y,z,intensity,_ or _,x,y,z,r,g,b"

_SAMPLE = 20_000
_MAX_LABELS = 64


def stated_columns(options: ReadOptions, width: int | None = None) -> list[str] | None:
    if options.columns is None:
        return None
    names = re.split(r"[,\s]+", options.columns.strip())
    if not names_axes(names):
        raise InputError(f"columns must include x, y and z, as in x,y,z,intensity, not {options.columns!r}")
    if width is not None and len(names) != width:
        raise ReadError(
            f"it has {width} columns, but columns= names {len(names)}; write _ for each one to skip"
        )
    return names


def table_fields(table: np.ndarray, options: ReadOptions) -> dict[str, np.ndarray]:
    """The columns of an (N, C) table, keyed by role."""
    return pick_fields(stated_columns(options, table.shape[1]) or guess_columns(table), table.T)


def guess_columns(table: np.ndarray, *, intensity_first: bool = False) -> list[str]:
    """Names for an (N, C) table of x y z, then any of normals, colour and intensity.

    Args:
        intensity_first: the format puts intensity before colour where it has both.
    """
    width = table.shape[1]
    if width < 3:
        raise ReadError(f"it has {width} columns of numbers, and a point needs x, y and z")
    sample = np.asarray(table[:: len(table) // _SAMPLE + 1], dtype=np.float64)
    sample = sample[np.isfinite(sample[:, :3]).all(axis=1)]
    sample = np.nan_to_num(sample, posinf=0, neginf=0)
    names = [*AXES, *"_" * (width - 3)]
    if width == 3 or len(sample) == 0:
        return names
    if _numbers_the_rows(sample):
        raise ReadError(f"its first column may be a point number or a time rather than x; {NAME_THE_COLUMNS}")
    rest = list(range(3, width))
    normals = next((first for first in rest[:-2] if _are_normals(sample[:, first : first + 3])), None)
    if normals is not None:
        rest = [index for index in rest if not normals <= index < normals + 3]
    guessed = _guess_channels(sample[:, rest], intensity_first)
    if guessed is None:
        raise ReadError(f"it is unclear what its {width} columns hold after x, y and z; {NAME_THE_COLUMNS}")
    for index, name in zip(rest, guessed, strict=False):
        names[index] = name
    return names


def _guess_channels(values: np.ndarray, intensity_first: bool) -> list[str] | None:
    width = values.shape[1]
    if width <= 2:  # The second is a laser's ring, a time or a label.
        return ["intensity"]
    if width == 3:
        return list(COLOURS) if _is_colour(values) else None
    if width > 4:
        return None
    leading, trailing = _is_colour(values[:, :3]), _is_colour(values[:, 1:])
    if leading and trailing and not intensity_first:
        last = values[:, 3]
        label_or_alpha = np.ptp(last) == 0 or (
            _whole(last) and last.max() < _MAX_LABELS < values[:, 1:3].max()
        )
        return list(COLOURS) if label_or_alpha else None
    if trailing:
        return ["intensity", *COLOURS]
    return [*COLOURS, "intensity"] if leading else None


def _whole(values: np.ndarray) -> bool:
    return bool((values == np.round(values)).all())


def _numbers_the_rows(sample: np.ndarray) -> bool:
    first = sample[:, 0]
    if len(first) < 3 or not (np.diff(first) > 0).all():
        return False
    is_clock = first[0] > 1e8
    return is_clock or (_whole(first) and not _whole(sample[:, 1:4]))


def _are_normals(values: np.ndarray) -> bool:
    lengths = np.linalg.norm(values, axis=1)
    if not lengths.any() or np.abs(lengths[lengths > 0] - 1).max() > 0.02:
        return False
    primary_colours = values.min() >= 0 and _whole(values) and np.ptp(values, axis=0).any()
    return not primary_colours


def _is_colour(values: np.ndarray) -> bool:
    """Whether three columns are on one scale: all fractions, all 8-bit levels or all 16-bit levels."""
    if values.min() < 0 or values.max() > 65535:
        return False
    tops = values.max(axis=0)
    if tops.max() <= 1:
        return True
    if any(top <= 1 and not _whole(column) for top, column in zip(tops, values.T, strict=True)):
        return False
    return tops.max() <= 255 or (_whole(values) and tops[tops > 0].min() > 255)
