"""Checked reading and writing of tensors."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from ..config import EncoderConfig
from ..errors import ModelError
from ..files import StrPath, atomic_path
from ..models import build_network

StateDict = dict[str, Tensor]


def expected_tensors(config: EncoderConfig) -> StateDict:
    """Tensors without values that have the names, shapes and types of a network's state dict."""
    # Building on the meta device would import dynamo, which takes longer than any initialisation.
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        return {key: value.to("meta") for key, value in build_network(config).state_dict().items()}


def check_state_dict(expected: Mapping[str, Tensor], found: Mapping[str, Tensor], source: object) -> None:
    """Raises unless `found` has exactly the keys and shapes of `expected`, and usable values."""
    shared = [key for key in expected if key in found]
    problems = {
        "missing": [key for key in expected if key not in found],
        "unexpected": [key for key in found if key not in expected],
        "wrong shape": [
            f"{key} is {tuple(found[key].shape)}, not {tuple(expected[key].shape)}"
            for key in shared
            if found[key].shape != expected[key].shape
        ],
        "not floating point": [
            f"{key} is {found[key].dtype}"
            for key in shared
            if expected[key].is_floating_point() and not found[key].is_floating_point()
        ],
    }
    if report := "; ".join(f"{kind}: {_first_few(keys)}" for kind, keys in problems.items() if keys):
        raise ModelError(f"the tensors of {source} do not fit the network ({report})")
    _check_values(found, source)


def _check_values(tensors: Mapping[str, Tensor], source: object) -> None:
    # The extremes carry any NaN or infinity, and need no mask as large as the tensor.
    broken = [
        key
        for key, value in tensors.items()
        if value.is_floating_point() and value.numel() and not torch.stack(value.aminmax()).isfinite().all()
    ]
    if broken:
        raise ModelError(f"{source} has non-finite values (NaN or infinity) in {_first_few(broken)}")
    if negative := [key for key in tensors if key.endswith("running_var") and (tensors[key] < 0).any()]:
        raise ModelError(f"{source} has negative variances in {_first_few(negative)}")


def _first_few(items: Sequence[str], count: int = 3) -> str:
    return ", ".join(items[:count]) + (f" and {len(items) - count} more" if len(items) > count else "")


def widen(tensors: Mapping[str, Tensor]) -> StateDict:
    """The same values, with floats of fewer than 32 bits as float32."""
    return {
        key: value.float() if value.is_floating_point() and value.element_size() < 4 else value
        for key, value in tensors.items()
    }


def encode_tensors(tensors: Mapping[str, Tensor], dtype: torch.dtype | None = None) -> tuple[bytes, str]:
    """The bytes of a safetensors file, which depend only on the tensors, and their SHA-256.

    `dtype` applies to matrices and kernels. Vectors keep their type: they are small, and BatchNorm
    variances leave the range of float16.
    """
    if dtype is not None and not dtype.is_floating_point:
        raise ModelError(f"weights are stored in a floating-point type, not {dtype}")
    stored = {
        key: value.detach().to(
            "cpu",
            dtype if dtype and value.is_floating_point() and value.ndim > 1 else value.dtype,
            copy=True,
            memory_format=torch.contiguous_format,
        )
        for key, value in tensors.items()
    }
    _check_values(stored, f"the model, stored as {dtype}," if dtype else "the model")
    data = safetensors.torch.save(stored, metadata={"format": "pt"})
    return data, hashlib.sha256(data).hexdigest()


def write_tensors(path: StrPath, tensors: Mapping[str, Tensor], *, dtype: torch.dtype | None = None) -> str:
    """Writes a safetensors file atomically. Returns the SHA-256 that `read_tensors` wants."""
    data, sha256 = encode_tensors(tensors, dtype)
    with atomic_path(path) as partial:
        partial.write_bytes(data)
    return sha256


def read_tensors(path: StrPath, sha256: str) -> StateDict:
    """Reads a safetensors file that must have this SHA-256. 16-bit floats come back as float32."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read the weights {path}: {error.strerror}") from error
    if data.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not the weights; run `git lfs pull`")
    try:
        tensors = widen(safetensors.torch.load(data))
    except (safetensors.SafetensorError, KeyError) as error:
        raise ModelError(f"{path} is corrupt or cut short: {error}") from error
    _check_values(tensors, path)
    if (found := hashlib.sha256(data).hexdigest()) != sha256:
        raise ModelError(
            f"{path} is corrupt, or was changed after saving: its SHA-256 is {found}, "
            f"but {sha256} is recorded"
        )
    return tensors
