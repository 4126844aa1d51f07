"""Works out from the start of a text table where its rows begin, and what its header says."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..cloud import METRES_PER_UNIT
from ..errors import ReadError
from .columns import NAME_THE_COLUMNS, stated_columns
from .fields import AXES, find_roles, names_axes, plain_name, required_roles
from .text_cells import (
    find_decimal_mark,
    find_separator,
    is_comment,
    is_missing,
    is_number,
    lone_count,
    split_cells,
)

if TYPE_CHECKING:
    from .options import ReadOptions

_UNIT_SPELLINGS = {
    **{unit: unit for unit in METRES_PER_UNIT},
    **dict.fromkeys(("metre", "metres", "meter", "meters"), "m"),
    **dict.fromkeys(("feet", "foot", "usft", "ftus"), "ft"),
    **dict.fromkeys(("inch", "inches"), "in"),
}
_NAME_AND_UNIT = re.compile(rf"(.+?)(?:\s*[(\[](.*)[)\]]|[\s_/]+({'|'.join(_UNIT_SPELLINGS)}))", re.I)
_DEGREES = {"lat", "latitude", "lon", "long", "lng", "longitude"}


@dataclass(frozen=True)
class Layout:
    separator: str | None
    decimal_mark: str
    first_row: int  # The number of lines above it.
    width: int
    used: list[int]  # The columns to parse.
    names: list[str] | None  # Of the used columns, if the header or the caller gives them.
    unit: str | None
    header: list[str] | None  # Its cells, since joined files repeat it.


def find_layout(lines: Sequence[str], options: ReadOptions) -> Layout:
    separator = find_separator([line for line in lines if not is_comment(line)])
    cells = [[] if is_comment(line) else split_cells(line, separator) for line in lines]
    patterns = [_number_columns(row) for row in cells]
    usual = Counter(pattern for pattern in patterns if len(pattern) >= 3).most_common(1)[0][0]
    width = len(cells[patterns.index(usual)])
    first_row = next(
        index
        for index, row in enumerate(cells)
        if _is_row(row, usual, width)
        and not _is_numbered_header(row, cells[index + 1 : index + 2], separator)
    )

    names, unit, header = stated_columns(options), None, None
    if found := _find_header(lines[:first_row], separator, width):
        position, labels = found
        header = split_cells(lines[position], separator)
        below = next((row for row in cells[position + 1 : first_row] if any(row)), [])
        # Under a header, whatever holds a number is a row, so that a damaged one is reported.
        under = range(position + 1, first_row)
        first_row = next(
            (i for i in under if _has_number(cells[i]) and lone_count(lines[i]) is None), first_row
        )
        if names is None:
            names = [_name_and_unit(label)[0] for label in labels]
            unit = None if options.unit else _declared_unit(labels, below)
    if names is None:
        _refuse_unknown_header(lines[:first_row], separator, len(usual))
        used = list(usual)
    else:
        names = _fit_names(names, cells[patterns.index(usual)])
        used = sorted(required_roles(names).values())
        width = max(width, len(names))
        names = [names[index] for index in used]

    numbers = (row[index] for row in cells[first_row:] for index in used if index < len(row))
    mark = {"point": ".", "comma": ","}[options.decimal] if options.decimal else find_decimal_mark(numbers)
    return Layout(separator, mark, first_row, width, used, names, unit, header)


def _number_columns(row: list[str]) -> tuple[int, ...]:
    return tuple(index for index, cell in enumerate(row) if is_number(cell))


def _has_number(row: list[str]) -> bool:
    return any(map(is_number, row))


def _is_row(row: list[str], usual: tuple[int, ...], width: int) -> bool:
    """Generous, so that a damaged first row is reported rather than skipped as a title."""
    numbers = _number_columns(row)
    words = sum(not is_number(cell) and not is_missing(cell) for cell in row)
    if words == 0:
        return len(numbers) >= 2 or (len(row) == width and sum(map(bool, row)) >= 3)
    return numbers == usual or (len(row) == width and len(numbers) >= max(2, len(usual) - 1))


def _is_numbered_header(row: list[str], following: list[list[str]], separator: str | None) -> bool:
    """pandas heads unnamed columns 0,1,2 and so on."""
    counts_up = separator is not None and row == [str(index) for index in range(len(row))]
    return counts_up and bool(following) and all(re.search(r"[.,]", cell) for cell in following[0][:3])


def _labels(line: str, separator: str | None) -> list[str]:
    line = line.strip("\r\n").lstrip("#/% ")
    if separator is None and '"' not in line:
        line = re.sub(r"\s+(?=[(\[])", "", line)  # Keeps "x (m)" as one label.
    return split_cells(line.replace("#", ""), separator)


def _find_header(lines: Sequence[str], separator: str | None, width: int) -> tuple[int, list[str]] | None:
    """The last line that names x, y and z. It may be a comment, and may use a separator of its own."""
    for position in reversed(range(len(lines))):
        for own_separator in (separator, ",", None):
            labels = _labels(lines[position], own_separator)
            if labels and labels[0].endswith(":"):  # "Columns: x y z"
                labels = labels[1:]
            names = [_name_and_unit(label)[0] for label in labels]
            if names_axes(names) and not (own_separator is None and _is_prose(names, width)):
                return position, labels
    return None


def _is_prose(words: list[str], width: int) -> bool:
    """Whether these are a title such as "x y z of the hall", which has more words than there are columns."""
    roles = find_roles(words)
    return len(words) > max(width, len(roles)) and roles["x"] < roles["y"] < roles["z"]


def _name_and_unit(label: str) -> tuple[str, str]:
    match = _NAME_AND_UNIT.fullmatch(label)
    return (match[1], match[2] or match[3] or "") if match else (label, "")


def _declared_unit(labels: list[str], row_below: list[str]) -> str | None:
    """From labels such as "x (mm)", or from a row of units under the header."""
    names, spellings = zip(*map(_name_and_unit, labels), strict=True)
    axes = [find_roles(names)[axis] for axis in AXES]
    stated = {plain_name(spellings[index] or "".join(row_below[index : index + 1])) for index in axes}
    units = {_UNIT_SPELLINGS[spelling] for spelling in stated if spelling in _UNIT_SPELLINGS}
    if len(units) > 1 or stated & {"deg", "degrees", "km", "um", "nm"}:
        raise ReadError(
            f"its header gives x, y and z in {' and '.join(sorted(stated - {''}))}; "
            f"convert them to one of {', '.join(METRES_PER_UNIT)}"
        )
    return units.pop() if units else None


def _fit_names(names: list[str], row: list[str]) -> list[str]:
    """A separator may end either the header or the rows, but otherwise the two must agree."""
    while names and not names[-1]:
        names = names[:-1]
    if len(names) > len(row) or any(row[len(names) :]):
        raise ReadError(
            f"its rows have {len(row)} cells, but {len(names)} columns are named ({', '.join(names[:20])}); "
            f"if its decimal mark is also its separator, save it with another, or else {NAME_THE_COLUMNS}"
        )
    return names


def _refuse_unknown_header(lines: Sequence[str], separator: str | None, numbers: int) -> None:
    """Columns with foreign names are x y z in that order only if there are just three."""
    for line in lines:
        labels = [label for label in _labels(line, separator) if label]
        plain = [plain_name(_name_and_unit(label)[0]) for label in labels]
        if len(_DEGREES.intersection(plain)) >= 2:
            raise ReadError("its coordinates are degrees of longitude and latitude; project them first")
        names_some_axes = len(find_roles(plain).keys() & set(AXES)) == 2
        heads_columns = separator is not None and len(labels) >= numbers > 3 and not _has_number(labels)
        if len(labels) >= numbers and (names_some_axes or heads_columns):
            raise ReadError(
                f"its header ({', '.join(labels[:20])}) does not name x, y and z; {NAME_THE_COLUMNS}"
            )
