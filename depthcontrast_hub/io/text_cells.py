"""How a text table writes its cells: the separator between them and the decimal mark within them."""

from __future__ import annotations

import csv
import math
import re
from collections.abc import Iterable, Sequence

from ..errors import ReadError

SEPARATORS = (";", "\t", "|", ",", None)  # None is any run of white space.
COMMENT_MARKS = ("#", "//", "%")

_MISSING = {"", "na", "n/a", "null", "none", "-nan(ind)", "nan(ind)", "1.#qnan", "-1.#ind"}
_SPREADSHEET_ERROR = r"#(?:N/A|NV|NAME\?|[A-Z/0]+!)"
_COMMENT = re.compile(rf"\s*(?!{_SPREADSHEET_ERROR})(?:{'|'.join(COMMENT_MARKS)})")
_TRAILING_COMMENT = re.compile(rf'\s(?!{_SPREADSHEET_ERROR})#(?:\s[^"]*)?$')
_NUMBER = re.compile(
    r"[+\u2212-]?(?:(?:\d+(?:[,.'\u2019\s]\d{3})*(?:[.,]\d+|\.)?|[.,]\d+)(?:e[+-]?\d+)?|nan|inf|infinity)",
    re.I,
)
_OTHER_MARK = {".": ",", ",": "."}
_GROUPED = {
    mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}(?:[{other}'\u2019\s]\d{{3}})+(?:[{mark}]\d*)?")
    for mark, other in _OTHER_MARK.items()
}


def split_cells(line: str, separator: str | None) -> list[str]:
    """The cells of a line, without quotes, padding or a trailing comment."""
    if "#" in line:
        line = _TRAILING_COMMENT.sub("", line)
    if '"' not in line:
        return [cell.strip() for cell in line.split(separator)]
    line = line if separator else " ".join(line.split())
    return [
        cell.strip() for cell in next(csv.reader([line], delimiter=separator or " ", skipinitialspace=True))
    ]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_missing(cell: str) -> bool:
    return cell.lower() in _MISSING or (cell[0] == "#" and re.fullmatch(_SPREADSHEET_ERROR, cell) is not None)


def is_comment(line: str) -> bool:
    return _COMMENT.match(line) is not None


def lone_count(line: str) -> int | None:
    digits = line.strip(' \t\n,;|"')
    return int(digits) if digits.isdecimal() else None


def find_separator(lines: Sequence[str]) -> str | None:
    """The separator that makes the most lines into rows of at least three numbers."""

    def rows_of_numbers(separator: str | None) -> int:
        return sum(sum(map(is_number, split_cells(line, separator))) >= 3 for line in lines)

    counts = {separator: rows_of_numbers(separator) for separator in SEPARATORS}
    best = max(SEPARATORS, key=counts.__getitem__)
    if counts[best] == 0:
        raise ReadError("it has no rows of at least three numbers; it should be a table of x y z, in UTF-8")
    rows = [cells for line in lines if any(map(is_number, cells := split_cells(line, best)))]
    if best == "\t" and counts[None] == counts[best] and _tabs_only_align(rows):
        return None
    return best


def _tabs_only_align(rows: list[list[str]]) -> bool:
    """Tabs that pad columns, or that are mixed with spaces, do not mark off cells."""
    has_spaced_numbers = any(
        " " in cell and all(map(is_number, cell.split())) for row in rows for cell in row
    )
    filled = {sum(map(bool, row)) for row in rows}
    return has_spaced_numbers or (len(filled) == 1 and len({len(row) for row in rows}) > 1)


def find_decimal_mark(cells: Iterable[str]) -> str:
    """A point, unless the cells show that it is a comma. Cells such as 1,234 alone show neither."""
    votes = {".": 0, ",": 0}
    unclear = None
    for cell in filter(is_number, cells):
        readings = [mark for mark in votes if _reads(cell, mark)]
        if len(readings) == 1:
            votes[readings[0]] += 1
        elif "," in cell:
            unclear = cell
    if unclear and not any(votes.values()):
        raise ReadError(
            f"the comma in {unclear} may mark decimals or thousands; "
            "give decimal= (--decimal) as comma for the first, or point for the second"
        )
    return max(votes, key=votes.__getitem__)


def parse_number(cell: str, mark: str) -> float:
    """NaN for a missing value. Raises ValueError for anything that is not a number with this decimal mark."""
    if is_missing(cell):
        return math.nan
    cell = cell.replace("\u2212", "-")
    if _GROUPED[mark].fullmatch(cell):
        cell = re.sub(rf"[^\d{mark}-]", "", cell)
    if _OTHER_MARK[mark] in cell or "_" in cell:
        raise ValueError(cell)
    return float(cell.replace(",", "."))


def _reads(cell: str, mark: str) -> bool:
    try:
        parse_number(cell, mark)
    except ValueError:
        return False
    return True
