# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN202
"""Exact farthest point sampling in rounds, one program per scan.

A round reads the cloud once: it lowers every point's distance by the last round's samples, and keeps each
lane's farthest point and runner-up. While the farthest lane winner beats every runner-up, it is the farthest
point of all, so the round goes on sampling among the winners alone, in registers.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

_LANES = 1024


def farthest_point_sample(xyz: Tensor, count: int) -> Tensor:
    scans, size, _ = xyz.shape
    filler = -size % _LANES
    axes = pad(xyz.transpose(1, 2), (0, filler)).contiguous()
    distances = pad(xyz.new_full((scans, size), math.inf), (0, filler), value=-1.0)
    samples = xyz.new_zeros(scans, count, dtype=torch.int64)
    taken = xyz[:, :1].repeat(1, count, 1)
    # Fused multiply-adds would round distances differently from the CPU, and so choose other points.
    _sample[(scans,)](
        axes,
        distances,
        samples,
        taken,
        (size + filler) // _LANES,
        count,
        _LANES,
        num_warps=8,
        enable_fp_fusion=False,
    )
    return samples


@triton.jit
def _farthest(distance, index):
    """The largest distance and the lowest index that has it, from one reduction."""
    key = tl.max(
        (distance.to(tl.int32, bitcast=True).to(tl.int64) << 32) | (0x7FFFFFFF - index).to(tl.int64), 0
    )
    return (key >> 32).to(tl.int32).to(tl.float32, bitcast=True), 0x7FFFFFFF - key.to(tl.int32)


@triton.jit(do_not_specialize=["chunks", "count"])
def _sample(axes, distances, samples, taken, chunks, count, LANES: tl.constexpr):
    scan = tl.program_id(0).to(tl.int64)
    size = chunks.to(tl.int64) * LANES
    xs = axes + scan * 3 * size
    ys = xs + size
    zs = ys + size
    distances += scan * size
    samples += scan * count
    taken += scan * count * 3
    lanes = tl.arange(0, LANES)
    applied = tl.full((), 0, tl.int32)
    found = tl.full((), 1, tl.int32)
    while found < count:
        best = tl.full((LANES,), -1.0, tl.float32)
        runner_up = tl.full((LANES,), -1.0, tl.float32)
        winner = lanes
        for chunk in range(chunks):
            index = chunk * LANES + lanes
            x, y, z = tl.load(xs + index), tl.load(ys + index), tl.load(zs + index)
            distance = tl.load(distances + index)
            for sample in range(applied, found):
                dx = x - tl.load(taken + 3 * sample)
                dy = y - tl.load(taken + 3 * sample + 1)
                dz = z - tl.load(taken + 3 * sample + 2)
                distance = tl.minimum(distance, dx * dx + dy * dy + dz * dz)
            tl.store(distances + index, distance)
            runner_up = tl.maximum(runner_up, tl.minimum(best, distance))
            winner = tl.where(distance > best, index, winner)
            best = tl.maximum(best, distance)

        applied = found
        threshold = tl.maximum(tl.max(runner_up, 0), 0.0)
        winner_x, winner_y, winner_z = tl.load(xs + winner), tl.load(ys + winner), tl.load(zs + winner)
        top, chosen = _farthest(best, winner)
        # With every distinct position taken, the remaining samples stay point 0.
        found = tl.where(top <= 0, count, found)
        while (found < count) & ((top > threshold) | (found == applied)):
            chosen_x, chosen_y, chosen_z = tl.load(xs + chosen), tl.load(ys + chosen), tl.load(zs + chosen)
            tl.store(samples + found, chosen.to(tl.int64))
            tl.store(taken + 3 * found, chosen_x)
            tl.store(taken + 3 * found + 1, chosen_y)
            tl.store(taken + 3 * found + 2, chosen_z)
            found += 1
            ex, ey, ez = winner_x - chosen_x, winner_y - chosen_y, winner_z - chosen_z
            best = tl.minimum(best, ex * ex + ey * ey + ez * ez)
            top, chosen = _farthest(best, winner)
        tl.debug_barrier()  # All threads read `taken` in the next round.
