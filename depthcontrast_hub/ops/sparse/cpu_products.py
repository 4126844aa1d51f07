"""The CPU convolution's kernels, built on numba intrinsics that keep a tile of sums in registers.

They read feature rows where they lie, so nothing is gathered or scattered. The float32 vectors are LLVM's
portable ones, sized for the processor that numba compiles for. Kernels and intrinsics share this file
because numba's disk cache notices changes to a kernel's own file only.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from ..cpu_runtime import kernel
from .cpu_maps import CHUNK

_FEATURES = (get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
LANES = 16 if "+avx512f" in _FEATURES else 8 if "+avx" in _FEATURES else 4
# Whether one instruction multiplies two bfloat16 channels, held in an int32, for each float32 sum.
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES

# A tile's height by its width in vectors, so that the sums and one row of operands fit the registers:
# 32 with AVX-512 and on ARM, otherwise 16.
if "+avx512f" in _FEATURES or "+sse2" not in _FEATURES:
    _PAIRS_PER_TILE = {1: 8, 2: 8, 3: 8, 4: 6}
    _CHANNELS_PER_TILE = {1: 16, 2: 8, 3: 8, 4: 4}
else:
    _PAIRS_PER_TILE = {1: 8, 2: 6}
    _CHANNELS_PER_TILE = {1: 8, 2: 4}
PANEL = LANES * max(_PAIRS_PER_TILE)
CHANNEL_GROUP = 16
_BLOCK_FLOATS = 1 << 16
_CORRELATED_ROWS = 256

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDEX = ir.IntType(64)


@intrinsic
def address(typing: Any, array: Any, offset: Any) -> Any:
    """A pointer to the element at a flat `offset` of a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])

    return types.CPointer(array.dtype)(array, types.int64), generate


def _pair_intrinsic(emit: Callable[..., None], heights: dict[int, int]) -> Any:
    """An intrinsic that runs the code which `emit` writes for a panel of `columns` output channels."""

    def define(
        typing: Any, features: Any, weight: Any, outputs: Any, sources: Any, targets: Any, sizes: Any
    ) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            *lengths, columns = cgutils.unpack_tuple(builder, arguments[-1])
            for vectors, height in heights.items():
                with builder.if_then(builder.icmp_signed("==", columns, _INDEX(vectors * LANES))):
                    emit(builder, height, vectors, *arguments[:-1], *lengths)
            return context.get_dummy_value()

        return types.void(features, weight, outputs, sources, targets, sizes), generate

    define.__name__ = emit.__name__
    return intrinsic(define)


def _convolve_pairs(builder: Any, height: int, vectors: int, *arguments: Any) -> None:
    """`outputs[target] += features[source] @ weight` for `count` pairs."""
    features, weight, outputs, sources, targets, count, inputs, width = arguments
    last = builder.sub(count, _INDEX(1))
    with cgutils.for_range_slice(builder, _INDEX(0), count, _INDEX(height)) as (first, _):
        # A short tile repeats its last pair, which then stores the same sum several times.
        pairs = [builder.add(first, _INDEX(row)) for row in range(height)]
        pairs = [builder.select(builder.icmp_signed("<", pair, last), pair, last) for pair in pairs]
        rows = [_listed_row(builder, features, sources, pair, inputs) for pair in pairs]

        def operands(channel: Any) -> tuple[list[Any], Any]:
            scalars = [builder.gep(row, [channel]) for row in rows]
            return scalars, builder.gep(weight, [builder.mul(channel, width)])

        sums = [_listed_row(builder, outputs, targets, pair, width) for pair in pairs]
        _add_outer_products(builder, sums, vectors, inputs, operands)


def _correlate_pairs(builder: Any, height: int, vectors: int, *arguments: Any) -> None:
    """`weight[:channels] += outer(features[source, :channels], outputs[target])` over `count` pairs."""
    features, weight, outputs, sources, targets, count, inputs, width, channels = arguments
    with cgutils.for_range_slice(builder, _INDEX(0), channels, _INDEX(height)) as (first, _):
        columns = builder.gep(features, [first])

        def operands(pair: Any) -> tuple[list[Any], Any]:
            row = _listed_row(builder, columns, sources, pair, inputs)
            scalars = [builder.gep(row, [_INDEX(channel)]) for channel in range(height)]
            return scalars, _listed_row(builder, outputs, targets, pair, width)

        rows = [builder.add(first, _INDEX(row)) for row in range(height)]
        sums = [builder.gep(weight, [builder.mul(row, width)]) for row in rows]
        _add_outer_products(builder, sums, vectors, count, operands)


def _listed_row(builder: Any, matrix: Any, rows: Any, position: Any, width: Any) -> Any:
    row = builder.sext(builder.load(builder.gep(rows, [position])), _INDEX)
    return builder.gep(matrix, [builder.mul(row, width)])


def _add_outer_products(
    builder: Any, rows: list[Any], vectors: int, steps: Any, operands: Callable[[Any], tuple[list[Any], Any]]
) -> None:
    """Adds to the tile at `rows` one outer product a step, of the scalars and the row from `operands`."""

    def split(row: Any) -> list[Any]:
        starts = (builder.gep(row, [_INDEX(vector * LANES)]) for vector in range(vectors))
        return [
            builder.bitcast(start, ir.VectorType(row.type.pointee, LANES).as_pointer()) for start in starts
        ]

    first_lane = ir.VectorType(ir.IntType(32), LANES)(None)
    places = [place for row in rows for place in split(row)]
    sums = [cgutils.alloca_once_value(builder, _VECTOR(None)) for _ in places]
    with cgutils.for_range(builder, steps) as loop:
        scalars, row = operands(loop.index)
        factors = [builder.load(place, align=4) for place in split(row)]
        for position, scalar in enumerate(scalars):
            single = builder.insert_element(factors[0].type(None), builder.load(scalar), _INDEX(0))
            spread = builder.shuffle_vector(single, single, first_lane)
            for total, factor in zip(sums[position * vectors :], factors, strict=False):
                builder.store(_multiply_add(builder, builder.load(total), spread, factor), total)
    # Every load comes before any store, since `rows` may repeat.
    totals = [
        builder.fadd(builder.load(total), builder.load(place, align=4))
        for total, place in zip(sums, places, strict=True)
    ]
    for total, place in zip(totals, places, strict=True):
        builder.store(total, place, align=4)


def _multiply_add(builder: Any, total: Any, left: Any, right: Any) -> Any:
    if left.type == _VECTOR:
        name, arguments = f"llvm.fmuladd.v{LANES}f32", [left, right, total]
    else:
        name, arguments = "llvm.x86.avx512bf16.dpbf16ps.512", [total, left, right]
    signature = ir.FunctionType(_VECTOR, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


convolve_pairs = _pair_intrinsic(_convolve_pairs, _PAIRS_PER_TILE)
correlate_pairs = _pair_intrinsic(_correlate_pairs, _CHANNELS_PER_TILE)


@kernel
def fold_norm(mean: Any, variance: Any, gain: Any, bias: Any, eps: float) -> tuple[Any, Any]:
    """BatchNorm's scale and shift, repeated over a chunk so that applying them is one long vector loop."""
    scale, shift = np.empty(CHUNK * len(mean), np.float32), np.empty(CHUNK * len(mean), np.float32)
    for channel in range(len(mean)):
        factor = gain[channel] / np.sqrt(variance[channel] + eps)
        for place in range(channel, len(scale), len(mean)):
            scale[place], shift[place] = factor, bias[channel] - mean[channel] * factor
    return scale, shift


@kernel
def convolve_chunks(
    features: Any,
    weight: Any,
    out: Any,
    sources: Any,
    targets: Any,
    starts: Any,
    scale: Any,
    shift: Any,
    residual: Any,
    floor: float,
    start: int,
    stop: int,
) -> None:
    """Fills chunks `start` to `stop` of the flat `out`. An empty `scale` or `residual` is skipped."""
    slots, inputs, width = weight.shape
    span = CHUNK * width
    blocks = (stop - start) * CHUNK * max(inputs, width) // _BLOCK_FLOATS + 1
    for block in range(blocks):
        first = start + (stop - start) * block // blocks
        last = start + (stop - start) * (block + 1) // blocks
        sums = out[first * span : last * span]
        for place in range(len(sums)):
            sums[place] = 0
        for slot in range(slots):
            pair = starts[slot, first]
            for column in range(0, width, PANEL):
                convolve_pairs(
                    address(features, 0),
                    address(weight, slot * inputs * width + column),
                    address(out, column),
                    address(sources, pair),
                    address(targets, pair),
                    (starts[slot, last] - pair, inputs, width, min(PANEL, width - column)),
                )
        if len(scale):
            for chunk in range(first, last):
                sums = out[chunk * span : (chunk + 1) * span]
                added = residual[chunk * span : (chunk + 1) * span]
                for place in range(len(sums)):
                    value = sums[place] * scale[place] + shift[place]
                    if len(added):
                        value += added[place]
                    sums[place] = floor if value < floor else value


@kernel
def correlate_groups(
    features: Any, weight: Any, gradient: Any, sources: Any, targets: Any, starts: Any, start: int, stop: int
) -> None:
    """Fills groups `start` to `stop` of the K * Cin rows of `weight`."""
    slots, inputs, width = weight.shape
    chunks = starts.shape[1] - 1
    for first in range(0, chunks, _CORRELATED_ROWS // CHUNK):
        last = min(first + _CORRELATED_ROWS // CHUNK, chunks)
        for slot in range(slots):
            channel = max(start * CHANNEL_GROUP - slot * inputs, 0)
            channels = min(stop * CHANNEL_GROUP - slot * inputs, inputs) - channel
            pair = starts[slot, first]
            count = starts[slot, last] - pair
            for column in range(0, width if count else 0, PANEL):
                correlate_pairs(
                    address(features, channel),
                    address(weight, (slot * inputs + channel) * width + column),
                    address(gradient, column),
                    address(sources, pair),
                    address(targets, pair),
                    (count, inputs, width, channels, min(PANEL, width - column)),
                )
