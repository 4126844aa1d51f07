"""Text tables (XYZ, PTS, CSV, TXT) as scanners, scripts and spreadsheets save them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from ..cloud import PointCloud
from ..errors import ReadError
from .ascii_rows import open_text, parse_rows
from .columns import guess_columns
from .fields import build_cloud, pick_fields
from .limits import MAX_HEADER_BYTES, check_claim, check_count, check_found
from .text_cells import COMMENT_MARKS, is_comment, lone_count, parse_number, split_cells
from .text_layout import Layout, find_layout

if TYPE_CHECKING:
    from .options import ReadOptions

_SAMPLE_LINES = 200
_BLOCK_CHARACTERS = 2**18  # Small, since one odd line sends its whole block down the slow path.
_LEAST_ROW_BYTES = 6
_PTS_INTENSITY = (-2048, 2047)


def read(path: Path, options: ReadOptions) -> PointCloud:
    is_pts = path.suffix.lower() == ".pts"
    with open_text(path) as file:
        start = _first_lines(file)
        layout = find_layout(start, options)
        # A lone number above the rows counts them. PTS repeats that for each scan in the file.
        above = next((line for line in reversed(start[: layout.first_row]) if line.strip()), "")
        claims = [] if (count := lone_count(above)) is None else [count]
        check_claim(sum(claims), _LEAST_ROW_BYTES, path.stat().st_size)
        file.seek(0)
        table = _read_table(file, layout, claims)
    if claims:
        check_found(sum(claims), len(table))
    fields = pick_fields(layout.names or guess_columns(table, intensity_first=is_pts), table.T)
    if is_pts and "intensity" in fields and options.intensity_max is None:
        fields["intensity"] = _pts_intensity(fields["intensity"])
    return build_cloud(fields, options, unit=layout.unit)


def _first_lines(file: IO[str]) -> list[str]:
    """Lines up to the 200th that holds a digit, so that a long preamble does not hide the rows."""
    lines, rows = [], 0
    for line in file.read(MAX_HEADER_BYTES).split("\n")[: -1 if file.read(1) else None]:
        lines.append(line)
        rows += not is_comment(line) and any(map(str.isdigit, line))
        if rows == _SAMPLE_LINES:
            break
    return lines


def _read_table(file: IO[str], layout: Layout, claims: list[int]) -> np.ndarray:
    """(N, used columns) float64. Adds the counts of later scans to `claims`, if it has a first."""
    lines_above = sum(1 for _ in islice(file, layout.first_row))
    blocks, rows = [np.empty((0, len(layout.used)))], 0
    while lines := file.readlines(_BLOCK_CHARACTERS):
        try:
            block = _parse_clean(lines, layout)
        except ValueError:
            block = np.array(list(_parse_each(enumerate(lines, lines_above + 1), layout, claims)))
        blocks.append(block.reshape(-1, len(layout.used)))
        lines_above += len(lines)
        rows += len(block)
        check_count(rows)
    return np.concatenate(blocks)


def _parse_clean(lines: list[str], layout: Layout) -> np.ndarray:
    """In numpy's C parser. Raises ValueError unless each line is blank or a whole row of plain numbers."""
    text = "".join(lines)
    if any(mark in text for mark in COMMENT_MARKS) and any(map(is_comment, lines)):
        raise ValueError("a comment")
    if layout.decimal_mark == ",":
        if "." in text:
            raise ValueError("points between thousands")
        lines = text.replace(",", ".").split("\n")
    dtype = np.dtype([(f"{index}", "f8" if index in layout.used else "U1") for index in range(layout.width)])
    rows = parse_rows(lines, dtype=dtype, delimiter=layout.separator, quotechar='"', comments=None, ndmin=1)
    return np.stack([rows[f"{index}"] for index in layout.used], axis=1)


def _parse_each(lines: Iterable[tuple[int, str]], layout: Layout, claims: list[int]) -> Iterator[list[float]]:
    for number, line in lines:
        line = line.strip("\ufeff\x1a\0")
        cells = split_cells(line, layout.separator)
        if not any(cells) or is_comment(line) or cells == layout.header:
            continue
        if claims and (count := lone_count(line)) is not None:
            claims.append(count)
            continue
        only_drops_the_last_separator = len(cells) == layout.width - 1 > layout.used[-1] and layout.separator
        if (len(cells) < layout.width and not only_drops_the_last_separator) or any(cells[layout.width :]):
            raise ReadError(
                f"line {number} has {len(cells)} cells where the others have {layout.width}, "
                f"so the file is damaged or truncated: {line.strip()[:80]!r}"
            )
        yield [_parse_cell(cells[index], number, layout) for index in layout.used]


def _parse_cell(cell: str, line_number: int, layout: Layout) -> float:
    try:
        return parse_number(cell, layout.decimal_mark)
    except ValueError:
        raise ReadError(
            f"line {line_number} has {cell[:40]!r} where a number with the decimal mark "
            f"{layout.decimal_mark!r} belongs; correct or remove that line"
        ) from None


def _pts_intensity(values: np.ndarray) -> np.ndarray:
    """Leica's signed 12-bit range, if the file uses it."""
    low, high = _PTS_INTENSITY
    signed = (values < -1).any() and not ((values < low) | (values > high + 1)).any()
    return (values - low) / (high - low) if signed else values
