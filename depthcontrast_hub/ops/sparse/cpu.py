"""Sparse convolution on the CPU, with float32 sums. `plain` defines these functions.

Work goes by blocks of output rows that fit the cache, and within a block slot by slot over the pairs that
exist, so no product is spent on an empty cell. Every sum has a fixed order, whatever the thread count.
"""

from __future__ import annotations

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from ..cpu_runtime import parallel_for
from ..memory import empty_rows
from .cpu_maps import list_pairs, maximum_rows, parent_keys, transpose_rows, window_rows
from .cpu_products import CHANNEL_GROUP, HAS_BFLOAT16, LANES, convolve_chunks, correlate_groups, fold_norm
from .kernel_map import Epilogue, Table

__all__ = ["convolve", "maximum_rows", "parent_keys", "transpose_rows", "weight_gradient", "window_rows"]

# Waking a thread costs about as much as this many multiply-adds.
_THREAD_WORK = 1 << 22
_NOTHING = np.empty(0, np.float32)


def _array(tensor: Tensor, multiple: int) -> np.ndarray:
    """Contiguous float32, with zeros added to make the last axis a multiple of `multiple`."""
    missing = -tensor.shape[-1] % multiple
    if tensor.dtype != torch.float32:
        tensor = tensor.float()
    return np.ascontiguousarray((pad(tensor, (0, missing)) if missing else tensor).numpy(force=True))


def _factors(features: Tensor, weight: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """The two sides of a convolution in float32, or as int32 that each hold two bfloat16 input channels."""
    _, inputs, width = weight.shape
    if not HAS_BFLOAT16 or features.dtype != torch.bfloat16 or inputs % 2 or width % LANES:
        return _array(features, 1), _array(weight, LANES)
    rows = features.detach().contiguous().view(torch.int16).numpy().view(np.int32)
    if weight.mT.is_contiguous():  # As in the backward pass: the two channels are neighbours already.
        return rows, weight.detach().mT.view(torch.int32).mT.contiguous().numpy()
    bits = weight.detach().contiguous().view(torch.uint16).int()
    return rows, bits[:, 0::2].add(bits[:, 1::2], alpha=1 << 16).numpy()


def _grain(parts: int, work: int) -> int:
    return max(1, parts * _THREAD_WORK // max(work, 1))


def convolve(features: Tensor, weight: Tensor, table: Table, epilogue: Epilogue | None = None) -> Tensor:
    pairs = table.plan(list_pairs)
    rows, matrices = _factors(features, weight)
    _, inputs, width = matrices.shape
    out = empty_rows(table.outputs, width, torch.float32)
    scale = shift = residual = _NOTHING
    if epilogue is not None:
        scale, shift = fold_norm(
            *(_array(values, LANES) for values in epilogue[:4]), np.float32(epilogue.eps)
        )
        if epilogue.residual is not None:
            residual = _array(epilogue.residual, LANES).ravel()
    floor = np.float32(0 if epilogue is not None and epilogue.relu else -np.inf)
    operands = (rows, matrices, out.numpy().ravel(), *pairs, scale, shift, residual, floor)
    chunks = pairs.starts.shape[1] - 1
    parallel_for(
        partial(convolve_chunks, *operands), chunks, _grain(chunks, len(pairs.sources) * inputs * width)
    )
    if width != weight.shape[2]:
        out = out[:, : weight.shape[2]].clone()
    return out.to(features.dtype)


def weight_gradient(features: Tensor, gradient: Tensor, table: Table) -> Tensor:
    pairs = table.plan(list_pairs)
    inputs, outputs = _array(features, CHANNEL_GROUP), _array(gradient, LANES)
    shape = (len(pairs.starts), inputs.shape[1], outputs.shape[1])
    result = torch.zeros(shape, dtype=torch.float32, device="cpu")
    groups = shape[0] * shape[1] // CHANNEL_GROUP
    grain = _grain(groups, len(pairs.sources) * shape[1] * shape[2])
    parallel_for(partial(correlate_groups, inputs, result.numpy(), outputs, *pairs), groups, grain)
    return result[:, : features.shape[1], : gradient.shape[1]].to(features.dtype)
