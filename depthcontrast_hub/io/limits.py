"""Size limits, and checks of what a header claims, made before memory is taken."""

from __future__ import annotations

import numpy as np

from ..errors import ReadError

MAX_POINTS = 500_000_000
MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 64 * 2**30
MAX_HEADER_BYTES = 2**20

_LEAST_POINT_BYTES = 6


def check_count(count: int, what: str = "points", limit: int = MAX_POINTS) -> None:
    if count < 0:
        raise ReadError(f"its header is damaged: it claims {count:,} {what}")
    if count > limit:
        raise ReadError(f"{count:,} {what} is over the limit of {limit:,}; is it damaged? If not, split it")


def check_claim(count: int, bytes_each: int, available: int, what: str = "points") -> None:
    """Refuses `count` records of at least `bytes_each` that cannot fit in `available` bytes."""
    if count * bytes_each > available:
        raise ReadError(
            f"it is truncated: its header claims {count:,} {what}, which need at least "
            f"{count * bytes_each:,} bytes, but {max(available, 0):,} are left"
        )
    check_count(count, what)


def check_found(claimed: int, found: int, what: str = "points") -> None:
    if found != claimed:
        fault = "it is truncated" if found < claimed else "its header is wrong"
        raise ReadError(f"{fault}: the header claims {claimed:,} {what}, but the file holds {found:,}")


def check_only_padding(tail: np.ndarray) -> None:
    """Refuses data among the bytes after the last record, since it means that the header lost points."""
    if len(tail[:MAX_HEADER_BYTES].tobytes().strip(b"\0\x1a \r\n")) >= _LEAST_POINT_BYTES:
        raise ReadError(f"its header is wrong: {len(tail):,} bytes follow the records that it claims")
