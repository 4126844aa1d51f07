"""Pooling over the voxels of each scan."""

from torch import Tensor

from . import backend
from .level import Level


def scan_maximum(features: Tensor, level: Level) -> Tensor:
    """The (B, C) channel maxima of (V, C) features. Differentiable."""
    return features.gather(0, backend.select(features).maximum_rows(features.detach(), level.starts))
