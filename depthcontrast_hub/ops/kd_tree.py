"""A balanced k-d tree for the CPU kernels. Importing this module imports numba.

Node 1 is the root, and node n has children 2n and 2n + 1. Splits are at the median, with equal
coordinates ordered by index, so duplicated and flat clouds give as shallow a tree as any other.
"""

from typing import NamedTuple

import numpy as np

from .cpu_runtime import kernel

INDEX_MASK = 0xFFFFFFFF


class KdTree(NamedTuple):
    """A tree with L leaves over N points.

    Attributes:
        axes: (3, N) coordinates, leaf after leaf.
        order: (N,) the input index of each column of `axes`.
        starts: (L + 1,) where each leaf's columns begin.
        boxes: (6, 2L) each node's lowest x, y, z and highest x, y, z. Leaf l is node L + l.
    """

    axes: np.ndarray
    order: np.ndarray
    starts: np.ndarray
    boxes: np.ndarray


def build_tree(xyz: np.ndarray, leaf_size: int) -> KdTree:
    """The tree over float32 `xyz` (N, 3) whose leaves hold at most `leaf_size` points."""
    count = len(xyz)
    leaves = 1 << ((count - 1) // leaf_size).bit_length()
    starts = np.arange(leaves + 1, dtype=np.int64) * count // leaves
    keys = np.arange(count, dtype=np.int64)
    boxes = np.zeros((6, 2 * leaves), np.float32)
    _split(xyz, xyz.view(np.int32), keys, starts, boxes)
    order = keys & INDEX_MASK
    return KdTree(np.ascontiguousarray(xyz.take(order, axis=0).T), order, starts, boxes)


@kernel(inline="always")
def squared_length(x: np.float32, y: np.float32, z: np.float32) -> np.float32:
    """Rounding is monotonic, so bounds computed with this formula hold exactly for distances that are."""
    return x * x + y * y + z * z


@kernel(inline="always")
def gap(value: np.float32, low: np.float32, high: np.float32) -> np.float32:
    """How far `value` lies outside [low, high]."""
    return max(low - value, value - high, np.float32(0))


@kernel
def _split(
    xyz: np.ndarray, bits: np.ndarray, keys: np.ndarray, starts: np.ndarray, boxes: np.ndarray
) -> None:
    leaves = len(starts) - 1
    level_start = 1
    for node in range(1, 2 * leaves):
        if node == 2 * level_start:
            level_start = node
        span = leaves // level_start
        first_leaf = (node - level_start) * span
        own = keys[starts[first_leaf] : starts[first_leaf + span]]
        x0 = y0 = z0 = np.float32(np.inf)
        x1 = y1 = z1 = np.float32(-np.inf)
        for i in range(len(own)):
            point = own[i] & INDEX_MASK
            x, y, z = xyz[point, 0], xyz[point, 1], xyz[point, 2]
            x0, y0, z0 = min(x0, x), min(y0, y), min(z0, z)
            x1, y1, z1 = max(x1, x), max(y1, y), max(z1, z)
        boxes[0, node], boxes[1, node], boxes[2, node] = x0, y0, z0
        boxes[3, node], boxes[4, node], boxes[5, node] = x1, y1, z1
        if span == 1:
            continue
        axis = 0 if x1 - x0 >= max(y1 - y0, z1 - z0) else 1 if y1 - y0 >= z1 - z0 else 2
        for i in range(len(own)):
            point = own[i] & INDEX_MASK
            value = np.int64(bits[point, axis])
            # Flipping a negative float's magnitude bits makes it sort as an integer.
            own[i] = (value ^ ((value >> 31) & 0x7FFFFFFF)) << 32 | point
        _select(own, starts[first_leaf + span // 2] - starts[first_leaf])


@kernel
def _select(keys: np.ndarray, rank: int) -> None:
    """Moves the `rank` smallest of the distinct `keys` to the front, without a branch per key."""
    low, high, seed = 0, len(keys) - 1, len(keys)
    while low < high:
        seed = (seed * 1103515245 + 12345) & 0x7FFFFFFF
        chosen = low + (seed * (high - low + 1) >> 31)
        pivot = keys[chosen]
        keys[chosen] = keys[high]
        store = np.uint64(low)
        for i in range(np.uint64(low), np.uint64(high)):
            key = keys[i]
            keys[i] = keys[store]
            keys[store] = key
            store += np.uint64(key < pivot)
        place = int(np.int64(store))
        keys[high] = keys[place]
        keys[place] = pivot
        if place >= rank:
            high = place - 1
        if place <= rank:
            low = place + 1
