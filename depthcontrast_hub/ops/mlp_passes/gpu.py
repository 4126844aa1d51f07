# mypy: allow-untyped-defs
# ruff: noqa: ANN001, ANN202
"""The passes in Triton. The package's docstring defines them."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

_ROWS = tl.constexpr(32)
_CHANNELS = tl.constexpr(64)
_SUMMED_ROWS = tl.constexpr(512)
_pass = triton.jit(do_not_specialize=["count", "last_source"])


def _run(kernel: Any, count: int, z: Tensor, *others: Tensor | int, rows: int = _ROWS.value) -> None:
    grid = (triton.cdiv(count, rows) * triton.cdiv(z.shape[1], _CHANNELS.value),)
    kernel[grid](count, z.shape[1], z, *others)


def _run_sums(kernel: Any, z: Tensor, *others: Tensor) -> Tensor:
    sums = z.new_empty(triton.cdiv(len(z), _SUMMED_ROWS.value), 2, z.shape[1], dtype=torch.float32)
    _run(kernel, len(z), z, *others, sums, rows=_SUMMED_ROWS.value)
    return sums


@triton.jit
def _tile(width, STRIDE: tl.constexpr):
    """This program's rows (R, 1) and channels (1, C). Neighbouring programs read neighbouring memory."""
    across = tl.cdiv(width, _CHANNELS)
    row = (tl.program_id(0) // across).to(tl.int64) * STRIDE + tl.arange(0, _ROWS)
    channel = tl.program_id(0) % across * _CHANNELS + tl.arange(0, _CHANNELS)
    return row[:, None], channel[None, :]


@triton.jit
def _read(pointer, mask):
    return tl.load(pointer, mask=mask, other=0.0).to(tl.float32)


@triton.jit
def _write_sums(sums, width, channel, first, second):
    block = (tl.program_id(0) // tl.cdiv(width, _CHANNELS)).to(tl.int64)
    tl.store(sums + 2 * block * width + channel, tl.sum(first, 0)[None, :], mask=channel < width)
    tl.store(sums + (2 * block + 1) * width + channel, tl.sum(second, 0)[None, :], mask=channel < width)


def gather(projected: Tensor, weight: Tensor, sources: Tensor, offsets: Tensor, out: Tensor) -> None:
    _run(_gather, len(out), out, projected, weight, sources, offsets, len(projected) - 1)


@_pass
def _gather(count, width, z, projected, weight, sources, offsets, last_source):
    row, channel = _tile(width, _ROWS)
    mask = (row < count) & (channel < width)
    source = tl.minimum(tl.load(sources + row, mask=row < count, other=0), last_source)
    value = _read(projected + source * width + channel, mask)
    for axis in tl.static_range(3):
        value += _read(offsets + 3 * row + axis, row < count) * _read(
            weight + axis * width + channel, channel < width
        )
    tl.store(z + row * width + channel, value, mask=mask)


def scatter(gradient: Tensor, sources: Tensor, count: int) -> Tensor:
    # torch's own kernel, so that `torch.use_deterministic_algorithms` applies.
    sums = gradient.new_zeros(count, gradient.shape[1], dtype=torch.float32)
    return sums.index_add_(0, sources, gradient.float())


def moments(z: Tensor, repeats: Tensor) -> Tensor:
    return _run_sums(_moments, z, repeats)


@_pass
def _moments(count, width, z, repeats, sums):
    first_row, channel = _tile(width, _SUMMED_ROWS)
    origin = _read(z + channel, channel < width)
    linear = tl.zeros((_ROWS, _CHANNELS), tl.float32)
    square = linear
    for step in range(0, _SUMMED_ROWS, _ROWS):
        row = first_row + step
        difference = _read(z + row * width + channel, (row < count) & (channel < width)) - origin
        weighted = _read(repeats + row, row < count) * difference
        linear += weighted
        square += weighted * difference
    _write_sums(sums, width, channel, linear, square)


def activate(z: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    out = torch.empty_like(z)
    _run(_activate, len(z), z, scale, shift, out)
    return out


@_pass
def _activate(count, width, z, scale, shift, out):
    row, channel = _tile(width, _ROWS)
    wanted = channel < width
    place, mask = row * width + channel, (row < count) & wanted
    value = _read(z + place, mask) * _read(scale + channel, wanted) + _read(shift + channel, wanted)
    tl.store(out + place, tl.where(value < 0, 0.0, value), mask=mask)


def gradient_sums(upstream: Tensor, z: Tensor, scale: Tensor, shift: Tensor, mean: Tensor) -> Tensor:
    return _run_sums(_gradient_sums, z, upstream, scale, shift, mean)


@_pass
def _gradient_sums(count, width, z, upstream, scales, shifts, means, sums):
    first_row, channel = _tile(width, _SUMMED_ROWS)
    wanted = channel < width
    scale, shift, mean = (
        _read(scales + channel, wanted),
        _read(shifts + channel, wanted),
        _read(means + channel, wanted),
    )
    plain = tl.zeros((_ROWS, _CHANNELS), tl.float32)
    centred = plain
    for step in range(0, _SUMMED_ROWS, _ROWS):
        row = first_row + step
        place, mask = row * width + channel, (row < count) & wanted
        value = _read(z + place, mask)
        passed = tl.where(value * scale + shift <= 0, 0.0, _read(upstream + place, mask))
        plain += passed
        centred += passed * (value - mean)
    _write_sums(sums, width, channel, plain, centred)


def gradient(
    upstream: Tensor,
    z: Tensor,
    repeats: Tensor,
    scale: Tensor,
    shift: Tensor,
    constant: Tensor,
    slope: Tensor,
) -> Tensor:
    out = torch.empty_like(z)
    _run(_gradient, len(z), z, upstream, repeats, scale, shift, constant, slope, out)
    return out


@_pass
def _gradient(count, width, z, upstream, repeats, scales, shifts, constants, slopes, out):
    row, channel = _tile(width, _ROWS)
    wanted = channel < width
    place, mask = row * width + channel, (row < count) & wanted
    value, scale = _read(z + place, mask), _read(scales + channel, wanted)
    passed = tl.where(
        value * scale + _read(shifts + channel, wanted) <= 0, 0.0, _read(upstream + place, mask)
    )
    spread = _read(constants + channel, wanted) + _read(slopes + channel, wanted) * value
    tl.store(out + place, passed * scale + _read(repeats + row, row < count) * spread, mask=mask)


@triton.jit
def _extent(starts, ball, count):
    first = tl.load(starts + ball, mask=ball < count, other=0)
    return first, (tl.load(starts + ball + 1, mask=ball < count, other=0) - first).to(tl.int32)


def pool(z: Tensor, starts: Tensor, sign: Tensor) -> tuple[Tensor, Tensor]:
    best = z.new_empty(len(starts) - 1, z.shape[1])
    slots = torch.empty_like(best, dtype=torch.uint8)
    _run(_pool, len(best), z, starts, sign, best, slots)
    return best, slots


@_pass
def _pool(count, width, z, starts, signs, best, slots):
    ball, channel = _tile(width, _ROWS)
    mask = (ball < count) & (channel < width)
    first, size = _extent(starts, ball, count)
    sign = _read(signs + channel, channel < width)
    top = _read(z + first * width + channel, mask) * sign
    winner = tl.zeros((_ROWS, _CHANNELS), tl.int32)
    for slot in range(1, tl.max(size)):
        value = _read(z + (first + slot) * width + channel, mask & (slot < size)) * sign
        wins = (slot < size) & (value > top)
        top, winner = tl.where(wins, value, top), tl.where(wins, slot, winner)
    tl.store(best + ball * width + channel, top * sign, mask=mask)
    tl.store(slots + ball * width + channel, winner.to(tl.uint8), mask=mask)


def unpool(
    pooled: Tensor,
    slots: Tensor,
    z: Tensor,
    repeats: Tensor,
    starts: Tensor,
    constant: Tensor,
    slope: Tensor,
    out: Tensor,
) -> None:
    _run(_unpool, len(slots), z, pooled, slots, repeats, starts, constant, slope, out)


@_pass
def _unpool(count, width, z, pooled, slots, repeats, starts, constants, slopes, out):
    ball, channel = _tile(width, _ROWS)
    wanted = channel < width
    mask = (ball < count) & wanted
    first, size = _extent(starts, ball, count)
    constant, slope = _read(constants + channel, wanted), _read(slopes + channel, wanted)
    incoming = _read(pooled + ball * width + channel, mask)
    winner = tl.load(slots + ball * width + channel, mask=mask, other=0).to(tl.int32)
    for slot in range(tl.max(size)):
        place, present = (first + slot) * width + channel, mask & (slot < size)
        spread = _read(repeats + first + slot, slot < size) * (constant + slope * _read(z + place, present))
        tl.store(out + place, tl.where(winner == slot, incoming, 0.0) + spread, mask=present)
