"""The passes over every point of a scan. Importing this module imports numba."""

from functools import partial

import numpy as np

from ..ops.cpu_runtime import kernel, parallel_for

# Beyond this many metres a coordinate is some format's marker for "no return", such as float32's maximum.
_FARTHEST = 1e9
POINTS_PER_THREAD = 1 << 15
_BLOCK = 256


def transform(xyz: np.ndarray, matrix: np.ndarray, dtype: type[np.floating]) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) `xyz @ matrix.T`, computed in float64, and (N,) which rows are positions."""
    out, valid = np.empty(xyz.shape, dtype), np.empty(len(xyz), bool)

    def work(start: int, stop: int) -> None:
        _transform(xyz[start:stop].ravel(), matrix, out[start:stop].ravel(), valid[start:stop])

    parallel_for(work, len(xyz), POINTS_PER_THREAD)
    return out, valid


@kernel
def _transform(xyz: np.ndarray, matrix: np.ndarray, out: np.ndarray, valid: np.ndarray) -> None:
    """`xyz` and `out` are flat, since the loop only vectorises with a known stride."""
    a, b, c, d, e, f, g, h, i = matrix.ravel()
    for row in range(len(valid)):
        x, y, z = np.float64(xyz[3 * row]), np.float64(xyz[3 * row + 1]), np.float64(xyz[3 * row + 2])
        x, y, z = a * x + b * y + c * z, d * x + e * y + f * z, g * x + h * y + i * z
        out[3 * row], out[3 * row + 1], out[3 * row + 2] = x, y, z
        valid[row] = (abs(x) < _FARTHEST) & (abs(y) < _FARTHEST) & (abs(z) < _FARTHEST)


@kernel
def true_rows(mask: np.ndarray, first: int) -> np.ndarray:
    """`first + np.flatnonzero(mask)` in half the memory: (R,) uint32."""
    rows, count = np.empty(len(mask) + 1, np.uint32), np.uint64(0)
    for row in range(len(mask)):
        rows[count] = first + row
        count += np.uint64(mask[row])
    return rows[:count]


@kernel
def rows_in_box(xyz: np.ndarray, rows: np.ndarray, box: np.ndarray) -> np.ndarray:
    """Those of `rows` that lie between the (2, 3) corners of `box`, or on them."""
    x0, y0, z0, x1, y1, z1 = box.ravel()
    inside, count = np.empty_like(rows), np.uint64(0)
    for row in rows:
        x, y, z = xyz[row, 0], xyz[row, 1], xyz[row, 2]
        inside[count] = row
        count += np.uint64((x >= x0) & (x <= x1) & (y >= y0) & (y <= y1) & (z >= z0) & (z <= z1))
    return inside[:count]


def bounds(xyz: np.ndarray, usable: np.ndarray | None = None) -> np.ndarray:
    """(2, 3) float64: the lowest and the highest corner of the points, or of those in a mask."""
    mask, parts = np.ones(len(xyz), bool) if usable is None else usable, []

    def work(start: int, stop: int) -> None:
        parts.append(_bounds(xyz[start:stop].ravel(), mask[start:stop]))

    parallel_for(work, len(xyz), POINTS_PER_THREAD)
    return enclosing(parts)


def enclosing(boxes: list[np.ndarray]) -> np.ndarray:
    """The (2, 3) box around other such boxes."""
    return np.array([np.min(boxes, 0)[0], np.max(boxes, 0)[1]])


@kernel
def _bounds(xyz: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Each place in a block has bounds of its own, since a running minimum of floats does not vectorise."""
    low, high = np.empty(3 * _BLOCK, xyz.dtype), np.empty(3 * _BLOCK, xyz.dtype)
    low.fill(np.inf)
    high.fill(-np.inf)
    for first in range(0, len(mask), _BLOCK):
        block, counts = xyz[3 * first :], mask[first : first + _BLOCK]
        for place in range(len(counts)):
            for axis in range(3):
                value, lane = block[3 * place + axis], axis * _BLOCK + place
                least, most = low[lane], high[lane]
                low[lane] = value if counts[place] & (value < least) else least
                high[lane] = value if counts[place] & (value > most) else most
    box = np.empty((2, 3))
    for axis in range(3):
        box[0, axis], box[1, axis] = np.inf, -np.inf
        for lane in range(axis * _BLOCK, (axis + 1) * _BLOCK):
            box[0, axis], box[1, axis] = min(box[0, axis], low[lane]), max(box[1, axis], high[lane])
    return box


def centred(xyz: np.ndarray, origin: np.ndarray, per_metre: float = 0.0) -> np.ndarray:
    """(N, 3) float32 `xyz - origin`, rounded to so many steps `per_metre` if any are given."""
    return _centred(xyz.ravel(), origin, per_metre).reshape(-1, 3)


@kernel
def _centred(xyz: np.ndarray, origin: np.ndarray, per_metre: float) -> np.ndarray:
    out, corner = np.empty(len(xyz), np.float32), (origin[0], origin[1], origin[2])
    for row in range(len(xyz) // 3):
        for axis in range(3):
            value = xyz[3 * row + axis] - corner[axis]
            out[3 * row + axis] = np.rint(value * per_metre) / per_metre if per_metre else value
    return out


def take(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """(R, C) `values[rows]`, for narrow rows. numpy would call `memcpy` for each."""
    out = np.empty((len(rows), values.shape[1]), values.dtype)
    parallel_for(partial(_take, values, rows, out), len(rows), POINTS_PER_THREAD // 4)
    return out


@kernel
def _take(values: np.ndarray, rows: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    # The shortest loops keep the most cache misses in flight.
    for first in range(start, stop, _BLOCK):
        for column in range(values.shape[1]):
            for place in range(np.uint64(first), np.uint64(min(first + _BLOCK, stop))):
                out[place, column] = values[rows[place], column]


@kernel
def have_neighbours(xyz: np.ndarray, usable: np.ndarray, radius: float, probes: int, wanted: int) -> bool:
    """Whether `wanted` of `probes` usable points have another within `radius`. Copies do not count."""
    step = 0
    while probes and wanted:
        # Steps of the golden ratio visit every part of the scan early on.
        row = int(step * 0.6180339887498949 % 1.0 * len(xyz))
        step += 1
        if not usable[row]:
            continue
        probes -= 1
        x, y, z = xyz[row, 0], xyz[row, 1], xyz[row, 2]
        for _ in range(len(xyz)):
            row = row + 1 if row + 1 < len(xyz) else 0
            squared = (xyz[row, 0] - x) ** 2 + (xyz[row, 1] - y) ** 2 + (xyz[row, 2] - z) ** 2
            if 0 < squared < radius * radius and usable[row]:
                wanted -= 1
                break
    return wanted == 0
