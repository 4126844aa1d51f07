"""Kernel maps and pooling on the CPU. `plain` defines the public functions."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..cpu_runtime import kernel, parallel_for
from .keys import AXIS_BITS, BIAS, Triple

# Output rows are shared among threads and cache blocks in chunks of this many.
CHUNK = 16
_ENTRIES_PER_THREAD = 1 << 15


class Pairs(NamedTuple):
    """A table's pairs, by slot and then by output row.

    Attributes:
        sources, targets: (P,) input rows and output rows.
        starts: (K, chunks + 1), where each slot's pairs into each chunk of output rows begin.
    """

    sources: np.ndarray
    targets: np.ndarray
    starts: np.ndarray


def _grain(entries_per_part: int) -> int:
    return 1 + _ENTRIES_PER_THREAD // (1 + entries_per_part)


def parent_keys(keys: Tensor, size: int, padding: Triple, grid: Triple | None) -> Tensor:
    parents = np.empty(len(keys) * (size - 1) ** 3, np.int64)
    lowest, stops = (0, grid) if grid else (-BIAS, (BIAS, BIAS, BIAS))
    return torch.from_numpy(parents[: _list_parents(keys.numpy(), size, padding, lowest, stops, parents)])


@kernel(inline="always")
def _windows(key: int, axis: int, size: int, padding: Triple, lowest: int, stops: Triple) -> tuple[int, int]:
    """The range of biased coarse cells that read a voxel, along one axis."""
    cell = (key >> axis * AXIS_BITS & (1 << AXIS_BITS) - 1) - BIAS + padding[axis]
    return max(cell - size + 2 >> 1, lowest) + BIAS, min((cell >> 1) + 1, stops[axis]) + BIAS


@kernel
def _list_parents(keys: Any, size: int, padding: Triple, lowest: int, stops: Triple, parents: Any) -> int:
    count, line, done = 0, -1, 0
    for key in keys:
        first, stop = _windows(key, 0, size, padding, lowest, stops)
        if key >> AXIS_BITS == line:  # The voxel before it, along x, has listed some of them.
            first = max(first, done)
        line, done = key >> AXIS_BITS, stop
        scan = key >> 3 * AXIS_BITS << 3 * AXIS_BITS
        for x in range(first, stop):
            for y in range(*_windows(key, 1, size, padding, lowest, stops)):
                for z in range(*_windows(key, 2, size, padding, lowest, stops)):
                    parents[count] = scan | z << 2 * AXIS_BITS | y << AXIS_BITS | x
                    count += 1
    return count


def window_rows(corners: Tensor, keys: Tensor, size: int) -> Tensor:
    rows = np.empty((size**3, len(corners)), np.int32)
    parallel_for(
        partial(_sweep, corners.numpy(), keys.numpy(), size, rows), size**2, _grain(size * len(corners))
    )
    return torch.from_numpy(rows)


@kernel
def _sweep(corners: Any, keys: Any, size: int, rows: Any, start: int, stop: int) -> None:
    """Corners and keys are both sorted, so one merging pass per line of the window finds every voxel."""
    for line in range(start, stop):
        rows[line * size : (line + 1) * size] = -1
        shift = ((line % size) << AXIS_BITS) + ((line // size) << 2 * AXIS_BITS)
        cursor = 0
        for output in range(len(corners)):
            first = corners[output] + shift
            while cursor < len(keys) and keys[cursor] < first:
                cursor += 1
            row = cursor
            while row < len(keys) and keys[row] - first < size:
                rows[line * size + keys[row] - first, output] = row
                row += 1


def transpose_rows(rows: Tensor, inputs: int) -> Tensor:
    transposed = np.empty((len(rows), inputs), np.int32)
    parallel_for(partial(_transpose, rows.numpy(), transposed), len(rows), _grain(inputs))
    return torch.from_numpy(transposed)


@kernel
def _transpose(rows: Any, transposed: Any, start: int, stop: int) -> None:
    for slot in range(start, stop):
        transposed[slot] = -1
        for output in range(rows.shape[1]):
            if rows[slot, output] >= 0:
                transposed[slot, rows[slot, output]] = output


def list_pairs(rows: Tensor) -> Pairs:
    table = rows.numpy()
    slots, outputs = table.shape
    starts = np.empty((slots, -(-outputs // CHUNK) + 1), np.int64)
    sources, targets = np.empty((2, _place_slots(table, starts)), np.int32)
    parallel_for(partial(_list, table, sources, targets, starts), slots, _grain(outputs))
    return Pairs(sources, targets, starts)


@kernel
def _place_slots(rows: Any, starts: Any) -> int:
    """Each slot gets one spare place, since `_list` writes before it knows whether a pair exists."""
    count = 0
    for slot in range(len(rows)):
        starts[slot, 0] = count
        for output in range(rows.shape[1]):
            count += rows[slot, output] >= 0
        count += 1
    return count


@kernel
def _list(rows: Any, sources: Any, targets: Any, starts: Any, start: int, stop: int) -> None:
    for slot in range(start, stop):
        count = np.uint64(starts[slot, 0])
        for chunk in range(starts.shape[1]):
            starts[slot, chunk] = count
            for output in range(np.uint64(chunk * CHUNK), np.uint64(min((chunk + 1) * CHUNK, rows.shape[1]))):
                source = rows[slot, output]
                sources[count] = source
                targets[count] = output
                count += np.uint64(source >= 0)


def maximum_rows(features: Tensor, starts: Tensor) -> Tensor:
    values, bounds = features.float().contiguous().numpy(), starts.numpy()
    best = values[bounds[:-1]]
    rows = np.repeat(bounds[:-1, None].astype(np.int32), values.shape[1], 1)
    parallel_for(partial(_find_maxima, values, bounds, best, rows), len(rows))
    return torch.from_numpy(rows).long()


@kernel
def _find_maxima(values: Any, bounds: Any, best: Any, rows: Any, start: int, stop: int) -> None:
    for scan in range(start, stop):
        for row in range(bounds[scan], bounds[scan + 1]):
            for channel in range(values.shape[1]):
                value = values[row, channel]
                if value > best[scan, channel] or value != value:
                    best[scan, channel] = value
                    rows[scan, channel] = row
