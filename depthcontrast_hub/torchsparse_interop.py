"""Exchanges voxels with torchsparse 2.1, which is optional: no network needs it."""

from __future__ import annotations

import re
import sys
from typing import Any

from .errors import DepthContrastError, InputError
from .structures import Stage, VoxelBatch


def to_sparse_tensor(voxels: Stage | VoxelBatch, stride: int = 1) -> Any:
    """A voxel stage or batch as a `torchsparse.SparseTensor` that shares its features and their gradient.

    Args:
        stride: the tensor's stride, which is `2**n` for a stage on level n.
    """
    if voxels.coords is None:
        raise InputError("this stage holds points; only a voxel network's stages can become a SparseTensor")
    try:
        import torchsparse
    except ImportError as error:
        raise DepthContrastError(
            f"to_sparse_tensor needs torchsparse 2.1, which cannot be imported ({error}); "
            "build it from https://github.com/mit-han-lab/torchsparse"
        ) from error
    _check_version()
    return torchsparse.SparseTensor(
        feats=voxels.features, coords=voxels.coords.int().contiguous(), stride=stride
    )


def from_sparse_tensor(tensor: Any) -> VoxelBatch:
    """The voxels of a `torchsparse.SparseTensor` of stride 1."""
    _check_version()
    stride = tuple(getattr(tensor, "stride", (1, 1, 1)))
    if set(stride) != {1}:
        raise InputError(f"a voxel network reads a SparseTensor of stride 1, not {stride}")
    return VoxelBatch(tensor.coords, tensor.feats)


def _check_version() -> None:
    version = getattr(sys.modules.get("torchsparse"), "__version__", None)
    if version is not None and [int(part) for part in re.findall(r"\d+", version)[:2]] < [2, 1]:
        raise InputError(
            f"torchsparse {version} orders coords (x, y, z, batch), and only 2.1 puts the batch first; "
            "upgrade it, or reorder the columns and use a VoxelBatch"
        )
