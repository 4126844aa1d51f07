"""A linear layer and its weight's gradient, outside autograd, on the fastest product that torch has."""

from functools import cache

import torch
from torch import Tensor

from .memory import HUGE_BYTES, empty_rows

_IMAGE_WIDTH = 16


@cache
def _onednn_serves(dtype: torch.dtype) -> bool:
    if not torch.backends.mkldnn.is_available() or not torch.backends.cpu.get_cpu_capability().startswith(
        "AVX"
    ):
        return False
    return dtype == torch.float32 or (
        dtype == torch.bfloat16 and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def _uses_onednn(rows: Tensor) -> bool:
    return rows.is_cpu and bool(torch.backends.mkldnn.enabled) and _onednn_serves(rows.dtype)


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None, *, relu: bool = False) -> Tensor:
    """`rows (R, C) @ weight.T (C, C') + bias`, in the dtype of `rows` even under autocast.

    The bias may be float32. The fused ReLU may turn NaN into 0.
    """
    if _uses_onednn(rows):
        # torch.mm gives float32 to MKL, which is half as fast on AMD processors.
        return _onednn_linear(rows, weight.contiguous(), bias, "relu" if relu else "none")
    out = empty_rows(len(rows), len(weight), rows.dtype, rows.device)
    if bias is None:
        torch.mm(rows, weight.T, out=out)
    else:
        torch.addmm(bias.to(rows.dtype), rows, weight.T, out=out)
    return out.relu_() if relu else out


def _onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    """oneDNN allocates its own output, so a large one is made in parts whose memory is reused."""
    part = max(1, HUGE_BYTES // (len(weight) * rows.element_size()))
    if len(rows) <= 4 * part:
        return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, activation, [], "")
    out = empty_rows(len(rows), len(weight), rows.dtype)
    for source, target in zip(rows.split(part), out.split(part), strict=True):
        target.copy_(_onednn_linear(source, weight, bias, activation))
    return out


def weight_gradient(upstream: Tensor, rows: Tensor) -> Tensor:
    """`upstream.T (C', R) @ rows (R, C)`, in their dtype even under autocast."""
    shape = (upstream.shape[1], rows.shape[1])
    if not (rows.dtype == torch.float32 and _uses_onednn(rows) and len(rows) % _IMAGE_WIDTH == 0):
        return torch.mm(rows.T, upstream, out=rows.new_empty(shape[::-1])).T
    # As a 1x1 convolution's, oneDNN shares the long sum among its threads.
    images = (
        part.reshape(1, -1, _IMAGE_WIDTH, part.shape[1]).permute(0, 3, 1, 2) for part in (upstream, rows)
    )
    gradients = torch.ops.aten.convolution_backward(
        *images,
        rows.new_empty(*shape, 1, 1),
        None,
        [1, 1],
        [0, 0],
        [1, 1],
        False,
        [0, 0],
        1,
        [False, True, False],
    )
    return gradients[1].view(shape)
