"""Ball query as a vectorised scan in index order, which stops as soon as a ball is full."""

from functools import reduce
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from torch import Tensor

from ..cpu_runtime import kernel, parallel_for
from .blocks import BLOCK, in_blocks

_STRETCH = 64  # Blocks that every centre visits before the next ones: 24 KB, which stay in the L1 cache.


def ball_query(xyz: Tensor, centres: Tensor, radius: float, k: int) -> Tensor:
    blocks = in_blocks(xyz).numpy()
    rows = centres.numpy().reshape(-1, 3)
    found = np.empty((len(rows), k), np.int64)
    limit = np.float32(radius) * np.float32(radius)
    parallel_for(
        lambda start, stop: _scan(blocks, rows, centres.shape[1], limit, found, start, stop),
        len(rows),
        grain=1 + 8_000_000 // xyz.shape[1],
    )
    return torch.from_numpy(found).view(*centres.shape[:2], k)


@intrinsic
def _inside(_: Any, points: Any, block: Any, x: Any, y: Any, z: Any, limit: Any) -> Any:
    """Bit i says whether point i of `points[block]` is within the squared distance `limit` of (x, y, z).

    Written as vectors because LLVM does not turn a loop's comparisons into a bit mask by itself.
    """

    def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        array, block, *scalars = arguments
        vector, lanes = (ir.VectorType(element, BLOCK) for element in (ir.FloatType(), ir.IntType(32)))
        *centre, limit = (
            builder.shuffle_vector(
                builder.insert_element(vector(None), scalar, ir.IntType(32)(0)), vector(None), lanes(None)
            )
            for scalar in scalars
        )
        data = builder.bitcast(context.make_array(points)(context, builder, array).data, vector.as_pointer())
        squares = []
        for axis, coordinate in enumerate(centre):
            place = builder.add(builder.mul(block, block.type(3)), block.type(axis))
            difference = builder.fsub(builder.load(builder.gep(data, [place]), align=4), coordinate)
            squares.append(builder.fmul(difference, difference))
        return builder.bitcast(
            builder.fcmp_ordered("<", reduce(builder.fadd, squares), limit), ir.IntType(BLOCK)
        )

    return types.uint32(points, block, x, y, z, limit), generate


@kernel
def _scan(
    blocks: np.ndarray,
    centres: np.ndarray,
    per_scan: int,
    limit: np.float32,
    found: np.ndarray,
    start: int,
    stop: int,
) -> None:
    k = found.shape[1]
    counts = np.zeros(stop - start, np.int64)
    for stretch in range(0, blocks.shape[1], _STRETCH):
        for row in range(start, stop):
            points, count = blocks[row // per_scan], counts[row - start]
            x, y, z = centres[row, 0], centres[row, 1], centres[row, 2]
            for block in range(stretch, min(stretch + _STRETCH, len(points))):
                if count == k:
                    break
                inside = _inside(points, block, x, y, z, limit)
                while inside and count < k:
                    found[row, count] = block * BLOCK + trailing_zeros(inside)
                    inside = np.uint32(inside & (inside - 1))
                    count += 1
            counts[row - start] = count
    for row in range(start, stop):
        first = found[row, 0] if counts[row - start] else 0
        for slot in range(counts[row - start], k):
            found[row, slot] = first
