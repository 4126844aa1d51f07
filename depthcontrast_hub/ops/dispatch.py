"""Registers point operations with torch, and picks the kernel for a tensor's device."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from subprocess import CalledProcessError
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError


@cache
def _triton_runs_on(device: torch.device) -> bool:
    # ROCm also calls its devices "cuda", but the tiles are sized for NVIDIA's shared memory.
    if torch.version.hip or find_spec("triton") is None or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        # Starting the driver builds a C module, which slim container images cannot do.
        import_module("triton").runtime.driver.active.get_current_target()
    except (AssertionError, CalledProcessError, ImportError, OSError, RuntimeError) as error:
        warnings.warn(
            f"{device} takes a much slower route, because Triton cannot start. It needs a C compiler, "
            f"Python's headers and a writable TRITON_CACHE_DIR. Its error: {error}",
            stacklevel=1,
        )
        return False
    return True


def uses_triton(tensor: Tensor) -> bool:
    """Whether the Triton kernels serve this tensor: on CUDA, from Ampere on, where Triton can start."""
    return tensor.is_cuda and _triton_runs_on(tensor.device)


def kernels_for(package: str, tensor: Tensor) -> ModuleType:
    """`<package>.gpu` or `<package>.cpu`, imported on first use because Triton and numba load slowly."""
    return import_module(f"{package}.{'gpu' if uses_triton(tensor) else 'cpu'}")


def define_index_op(package: str, name: str, schema: str, fake: Callable[..., Any]) -> Callable[..., Any]:
    """An operator that runs `<package>.gpu.<name>` where Triton can, and `<package>.cpu.<name>` elsewhere.

    `torch.library.custom_op` would import dynamo at the first call, which takes seconds.
    """

    def run(*arguments: Any) -> Any:
        device = arguments[0].device
        kernel = getattr(kernels_for(package, arguments[0]), name)
        if uses_triton(arguments[0]):
            with torch.cuda.device_of(arguments[0]):
                return kernel(*arguments)
        result = kernel(*(value.cpu() if isinstance(value, Tensor) else value for value in arguments))
        return result.to(device) if isinstance(result, Tensor) else tuple(part.to(device) for part in result)

    if not hasattr(torch.ops.depthcontrast, name):  # Operators outlive a reload of this package.
        qualified = f"depthcontrast::{name}"
        torch.library.define(qualified, schema)
        torch.library.impl(qualified, "CompositeExplicitAutograd", run)
        torch.library.register_fake(qualified, fake)
    return getattr(torch.ops.depthcontrast, name).default


def as_positions(xyz: Tensor, name: str, *, searched_in: Tensor | None = None) -> Tensor:
    """`xyz` as the kernels need it: (B, N, 3), contiguous, float32 and detached.

    Only positions that are `searched_in` a batch of points may be empty.
    """
    if xyz.ndim != 3 or xyz.shape[2] != 3:
        raise InputError(f"{name} must have shape (B, N, 3), not {tuple(xyz.shape)}")
    if searched_in is None:
        if xyz.shape[1] == 0:
            raise InputError(f"{name} is empty: each scan needs at least one point")
    elif len(xyz) != len(searched_in) or xyz.device != searched_in.device:
        raise InputError(
            f"{name} holds {len(xyz)} scans on {xyz.device}, "
            f"but the points hold {len(searched_in)} on {searched_in.device}"
        )
    return xyz.detach().float().contiguous()


def is_transformed() -> bool:
    """Whether torch is compiling, exporting, tracing or mapping this call, and so cannot show its values."""
    return (
        torch.compiler.is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active()
    )


def suits_numba(*tensors: Tensor) -> bool:
    """Whether a float32 kernel with no gradient can stand in for torch's operations on these tensors."""
    return not is_transformed() and all(
        tensor.is_cpu and tensor.dtype == torch.float32 and not tensor.requires_grad for tensor in tensors
    )
