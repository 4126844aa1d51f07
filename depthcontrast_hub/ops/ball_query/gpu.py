# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN202
"""Ball query with centres in the lanes: a warp tests one point at a time against all of its centres."""

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor

from .blocks import BLOCK, in_blocks

_CENTRES = 64


def ball_query(xyz: Tensor, centres: Tensor, radius: float, k: int) -> Tensor:
    scans, per_scan, _ = centres.shape
    blocks = in_blocks(xyz)
    found = xyz.new_empty(scans, per_scan, k, dtype=torch.int64)
    limit = float(np.float32(radius) * np.float32(radius))
    _scan[(scans * triton.cdiv(per_scan, _CENTRES),)](
        blocks,
        centres,
        found,
        blocks.shape[1],
        per_scan,
        k,
        limit,
        _CENTRES,
        BLOCK,
        num_warps=1,
        enable_fp_fusion=False,
    )
    return found


@triton.jit(do_not_specialize=["block_count", "per_scan", "k"])
def _scan(
    blocks, centres, found, block_count, per_scan, k, limit, CENTRES: tl.constexpr, BLOCK: tl.constexpr
):
    tiles = tl.cdiv(per_scan, CENTRES)
    scan = (tl.program_id(0) // tiles).to(tl.int64)
    centre = tl.program_id(0) % tiles * CENTRES + tl.arange(0, CENTRES)
    live = centre < per_scan
    row = scan * per_scan + tl.minimum(centre, per_scan - 1)
    x, y, z = tl.load(centres + 3 * row), tl.load(centres + 3 * row + 1), tl.load(centres + 3 * row + 2)
    found += row * k
    count = tl.where(live, 0, k)
    first = tl.zeros((CENTRES,), tl.int32)
    block = tl.full((), 0, tl.int32)
    while (block < block_count) & (tl.min(count, 0) < k):
        points = blocks + (scan * block_count + block) * (3 * BLOCK)
        inside = tl.zeros((CENTRES,), tl.uint32)
        for i in tl.static_range(BLOCK):
            dx = tl.load(points + i) - x
            dy = tl.load(points + BLOCK + i) - y
            dz = tl.load(points + 2 * BLOCK + i) - z
            inside |= (dx * dx + dy * dy + dz * dz < limit).to(tl.uint32) << i
        pending = (inside != 0) & (count < k)
        while tl.max(pending.to(tl.int32), 0) > 0:
            rest = inside & (inside - 1)
            # The lowest set bit is a power of two, so its position is its exponent as a float.
            index = block * BLOCK + ((inside ^ rest).to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
            tl.store(found + count, index.to(tl.int64), mask=pending)
            first = tl.where(pending & (count == 0), index, first)
            count += pending.to(tl.int32)
            inside = rest
            pending = (inside != 0) & (count < k)
        block += 1
    for slot in range(tl.min(count, 0), k):
        tl.store(found + slot, first.to(tl.int64), mask=slot >= count)
