"""The passes in numba, for float32 and bfloat16. The package's docstring defines them."""

from collections.abc import Callable

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from ..bits import as_array, narrow, widen
from ..cpu_runtime import kernel, parallel_for
from ..memory import empty_like

_BLOCK = 512
_ELEMENTS_PER_THREAD = 1 << 20
_ZERO = np.float32(0)
_pass = kernel(fastmath={"contract"})


def _run(function: Callable[..., None], count: int, z: Tensor, *others: Tensor) -> None:
    arrays = [as_array(tensor) for tensor in (z, *others)]
    grain = 1 + count * _ELEMENTS_PER_THREAD // z.numel()
    parallel_for(lambda start, stop: function(start, stop, *arrays), count, grain)


def _partial_sums(z: Tensor) -> Tensor:
    return z.new_zeros(-(-len(z) // _BLOCK), 2, z.shape[1], dtype=torch.float32)


def gather(
    projected: Tensor,
    weight: Tensor,
    sources: Tensor,
    offsets: Tensor,
    out: Tensor,
    floor: float = -np.inf,
) -> None:
    """Inference fuses its ReLU here, as a `floor` of 0."""
    _run(_gather, len(out), out, projected, weight, sources, offsets, weight.new_full((1,), floor))


@_pass
def _gather(
    start: int,
    stop: int,
    z: ndarray,
    projected: ndarray,
    weight: ndarray,
    sources: ndarray,
    offsets: ndarray,
    floor: ndarray,
) -> None:
    lowest = floor[0]
    for row in range(start, stop):
        source = min(sources[row], len(projected) - 1)
        dx, dy, dz = offsets[row, 0], offsets[row, 1], offsets[row, 2]
        for c in range(z.shape[1]):
            value = widen(projected[source, c]) + dx * weight[0, c] + dy * weight[1, c] + dz * weight[2, c]
            z[row, c] = narrow(lowest if value < lowest else value, z)


def scatter(gradient: Tensor, sources: Tensor, count: int) -> Tensor:
    sums = gradient.new_zeros(count, gradient.shape[1], dtype=torch.float32)
    _run(_scatter, count, gradient, sources, sums)
    return sums


@_pass
def _scatter(start: int, stop: int, gradient: ndarray, sources: ndarray, sums: ndarray) -> None:
    """Each thread owns a range of points, so there is no race and the order of additions is fixed."""
    for row in range(len(sources)):
        source = sources[row]
        if start <= source < stop:
            for c in range(sums.shape[1]):
                sums[source, c] += widen(gradient[row, c])


def moments(z: Tensor, repeats: Tensor) -> Tensor:
    sums = _partial_sums(z)
    _run(_moments, len(sums), z, repeats, sums)
    return sums


@_pass
def _moments(start: int, stop: int, z: ndarray, repeats: ndarray, sums: ndarray) -> None:
    for row in range(start * _BLOCK, min(stop * _BLOCK, len(z))):
        block, times = row // _BLOCK, repeats[row]
        for c in range(z.shape[1]):
            difference = widen(z[row, c]) - widen(z[0, c])
            sums[block, 0, c] += times * difference
            sums[block, 1, c] += times * difference * difference


def activate(z: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    out = empty_like(z)
    _run(_activate, len(z), z, scale, shift, out)
    return out


@_pass
def _activate(start: int, stop: int, z: ndarray, scale: ndarray, shift: ndarray, out: ndarray) -> None:
    for row in range(start, stop):
        for c in range(z.shape[1]):
            value = widen(z[row, c]) * scale[c] + shift[c]
            out[row, c] = narrow(_ZERO if value < _ZERO else value, out)


def gradient_sums(upstream: Tensor, z: Tensor, scale: Tensor, shift: Tensor, mean: Tensor) -> Tensor:
    sums = _partial_sums(z)
    _run(_gradient_sums, len(sums), z, upstream, torch.stack([scale, shift, mean]), sums)
    return sums


@_pass
def _gradient_sums(
    start: int, stop: int, z: ndarray, upstream: ndarray, terms: ndarray, sums: ndarray
) -> None:
    for row in range(start * _BLOCK, min(stop * _BLOCK, len(z))):
        block = row // _BLOCK
        for c in range(z.shape[1]):
            value, incoming, mean = widen(z[row, c]), widen(upstream[row, c]), terms[2, c]
            passed = _ZERO if value * terms[0, c] + terms[1, c] <= _ZERO else incoming
            sums[block, 0, c] += passed
            sums[block, 1, c] += passed * (value - mean)


def gradient(
    upstream: Tensor,
    z: Tensor,
    repeats: Tensor,
    scale: Tensor,
    shift: Tensor,
    constant: Tensor,
    slope: Tensor,
) -> Tensor:
    out = empty_like(z)
    _run(_gradient, len(z), z, upstream, repeats, torch.stack([scale, shift, constant, slope]), out)
    return out


@_pass
def _gradient(
    start: int, stop: int, z: ndarray, upstream: ndarray, repeats: ndarray, terms: ndarray, out: ndarray
) -> None:
    for row in range(start, stop):
        times = repeats[row]
        for c in range(z.shape[1]):
            value, incoming, scale = widen(z[row, c]), widen(upstream[row, c]), terms[0, c]
            passed = _ZERO if value * scale + terms[1, c] <= _ZERO else incoming
            out[row, c] = narrow(passed * scale + times * (terms[2, c] + terms[3, c] * value), out)


def pool(z: Tensor, starts: Tensor, sign: Tensor) -> tuple[Tensor, Tensor]:
    best = z.new_empty(len(starts) - 1, z.shape[1])
    slots = torch.empty_like(best, dtype=torch.uint8)
    _run(_pool, len(best), z, starts, sign, best, slots)
    return best, slots


@_pass
def _pool(
    start: int, stop: int, z: ndarray, starts: ndarray, sign: ndarray, best: ndarray, slots: ndarray
) -> None:
    top, winner = np.empty(z.shape[1], np.float32), np.empty(z.shape[1], np.float32)
    for ball in range(start, stop):
        first = starts[ball]
        for c in range(z.shape[1]):
            top[c], winner[c] = widen(z[first, c]) * sign[c], _ZERO
        for row in range(first + 1, starts[ball + 1]):
            slot = np.float32(row - first)
            for c in range(z.shape[1]):
                value, held = widen(z[row, c]) * sign[c], top[c]
                # Slots only grow, so a maximum serves; a choice would compile to a slow masked store.
                winner[c] = max(winner[c], slot if value > held else _ZERO)
                top[c] = max(held, value)
        for c in range(z.shape[1]):
            best[ball, c], slots[ball, c] = narrow(top[c] * sign[c], best), np.int32(winner[c])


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
    _run(_unpool, len(slots), z, pooled, slots, repeats, starts, torch.stack([constant, slope]), out)


@_pass
def _unpool(
    start: int,
    stop: int,
    z: ndarray,
    pooled: ndarray,
    slots: ndarray,
    repeats: ndarray,
    starts: ndarray,
    terms: ndarray,
    out: ndarray,
) -> None:
    for ball in range(start, stop):
        for row in range(starts[ball], starts[ball + 1]):
            slot, times = np.uint8(row - starts[ball]), repeats[row]
            for c in range(z.shape[1]):
                incoming = widen(pooled[ball, c])
                direct = incoming if slots[ball, c] == slot else _ZERO
                out[row, c] = narrow(direct + times * (terms[0, c] + terms[1, c] * widen(z[row, c])), out)
