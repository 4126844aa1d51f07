"""Turns features into one colour per input point."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..cloud import PointCloud
from ..errors import InputError
from ..result import ScanFeatures

_FITTED_ROWS = 4096
_INVALID_GREY = 128
_DARK_TO_BRIGHT = np.array([(40, 45, 110), (50, 110, 170), (70, 180, 150), (250, 220, 60), (235, 60, 40)])


def pca_colours(result: ScanFeatures) -> np.ndarray:
    """(N, 3) uint8: the three main components of the standardised features. Invalid points are grey."""
    sample, mean, scale = _standardised_sample(result.features)
    axes = _main_axes(sample)
    low, high = (sample @ axes).quantile(torch.tensor([0.02, 0.98]), dim=0)
    weights = axes * scale[:, None]
    levels = (result.features @ weights - mean @ weights - low) / (high - low).clamp(min=1e-6)
    colours = result.spread(levels.clamp(0, 1) * 210 + 15).round().byte().numpy()
    colours[~result.valid.numpy()] = _INVALID_GREY
    return colours


def similarity(result: ScanFeatures, point: int) -> Tensor:
    """(N,) cosine between each point's standardised features and those of input point number `point`."""
    chosen = result.per_point([point])[0]
    if not result.valid[point]:
        raise InputError(f"point {point} has no valid position, so it has no features")
    _, mean, scale = _standardised_sample(result.features)
    chosen = (chosen - mean) * scale
    blocks = result.features.split(_FITTED_ROWS)
    cosines = torch.cat([torch.cosine_similarity((block - mean) * scale, chosen[None]) for block in blocks])
    return result.spread(cosines[:, None])[:, 0]


def similarity_colours(result: ScanFeatures, point: int) -> np.ndarray:
    """(N, 3) uint8: `similarity`, from dark blue at 0 and below through green and yellow to red at 1."""
    cosines, stops = similarity(result, point).numpy(), np.linspace(0, 1, len(_DARK_TO_BRIGHT))
    colours = np.stack([np.interp(cosines, stops, ramp).astype(np.uint8) for ramp in _DARK_TO_BRIGHT.T], 1)
    colours[~result.valid.numpy()] = _INVALID_GREY
    return colours


def nearest_point(cloud: PointCloud, result: ScanFeatures, position: Sequence[float]) -> int:
    """The number of the valid input point nearest to (x, y, z) in the cloud's own coordinates."""
    if not np.isfinite(position).all():
        raise InputError(f"a point needs three finite coordinates, not {position}")
    rows = np.flatnonzero(result.valid.numpy())
    return int(rows[np.linalg.norm(cloud.xyz[rows] - np.array(position, np.float64), axis=1).argmin()])


def _standardised_sample(features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Some standardised rows, with the (C,) mean and factor used, which give every channel an equal say."""
    sample = features[:: -(-len(features) // _FITTED_ROWS)]
    deviation, mean = torch.std_mean(sample, dim=0, correction=0)
    # Channels that hardly ever fire would otherwise be blown up into speckle.
    scale = 1 / (deviation + 0.1 * deviation.mean()).clamp(min=1e-12)
    return (sample - mean) * scale, mean, scale


def _main_axes(sample: Tensor) -> Tensor:
    """(C, 3) principal axes, by subspace iteration from a fixed start, and with fixed signs."""
    basis = torch.randn(sample.shape[1], 12, generator=torch.Generator().manual_seed(0))
    for _ in range(8):
        basis = torch.linalg.qr(sample.T @ (sample @ basis)).Q
    projected = sample @ basis
    axes = basis @ torch.linalg.eigh(projected.T @ projected).eigenvectors[:, [-1, -2, -3]]
    return axes * torch.where(axes.sum(0) < 0, -1, 1)
