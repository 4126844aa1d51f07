"""The features of one scan, and their way back to the caller's points."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from .errors import InputError
from .ops.interpolate import Source, interpolate_joined

if TYPE_CHECKING:
    from .ops.nearest.cpu import NearestPoints

Rows = slice | Sequence[int] | np.ndarray | Tensor


@dataclass(frozen=True, eq=False)
class Lookup:
    """Finds the feature rows around each of the caller's points.

    Attributes:
        points: (N, 3) in the model's axes and unit.
        valid: (N,) bool.
        positions: (M, 3) float64, of the feature rows.
        k: 3 to interpolate, 1 to take the nearest.
        own_rows: (N,) each point's feature row, where that is known without a search.
    """

    points: np.ndarray
    valid: np.ndarray
    positions: np.ndarray
    k: int
    own_rows: np.ndarray | None = None

    def neighbours(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """(R, k) distances and indices for these rows of `points`. Those of invalid points mean nothing."""
        from .preprocessing.kernels import centred, take

        if self.own_rows is not None:
            return np.ones((len(rows), 1), np.float32), self.own_rows.take(rows).clip(0)[:, None]
        centre, nearest = self._search
        queries = centred(take(self.points, rows), centre)
        queries[~self.valid.take(rows)] = 0
        found = np.empty((len(rows), self.k), np.float32), np.empty((len(rows), self.k), np.int64)
        nearest.search(queries, *found)
        return found

    @cached_property
    def _search(self) -> tuple[np.ndarray, NearestPoints]:
        """A (3,) centre that keeps float32 accurate, and the positions around it."""
        from .ops.nearest.cpu import NearestPoints
        from .preprocessing.kernels import centred

        centre = np.median(self.positions, axis=0)
        return centre, NearestPoints(centred(self.positions, centre))


@dataclass(frozen=True, eq=False, repr=False)
class ScanFeatures:
    """What `extract_features` returns. Every tensor is on the CPU.

    Attributes:
        embedding: (D,) float32, for the whole scan.
        xyz: (M, 3) where the features were computed, in the caller's frame, unit and precision.
        features: (M, C) float32.
        valid: (N,) bool: which input points have a position within the model's range.
        image_shape: (H, W), if the input was a depth image.
    """

    embedding: Tensor
    xyz: Tensor
    features: Tensor
    valid: Tensor
    image_shape: tuple[int, int] | None
    _lookup: Lookup = field(kw_only=True)

    def __repr__(self) -> str:
        shapes = (
            f"{name}={tuple(getattr(self, name).shape)}" for name in ("embedding", "xyz", "features", "valid")
        )
        return f"ScanFeatures({', '.join(shapes)})"

    def per_point(self, rows: Rows | None = None) -> Tensor:
        """(N, C) features of the input points, in input order. Points that are not `valid` get zeros.

        Args:
            rows: a slice, indices or a mask, for only those points.
        """
        return self.spread(self.features, rows)

    def spread(self, values: Tensor, rows: Rows | None = None) -> Tensor:
        """Like `per_point`, for any `values` (M, K) at `xyz`.

        A linear function of the features, such as a classifier's scores, is far cheaper to compute at
        `xyz` and then spread than to compute at every point.
        """
        if values.ndim != 2 or len(values) != len(self.xyz) or not values.is_floating_point():
            raise InputError(
                f"values must be floats ({len(self.xyz)}, K), not {values.dtype} {tuple(values.shape)}"
            )
        chosen = self._row_numbers(rows)
        distances, indices = (
            torch.from_numpy(part).to(values.device) for part in self._lookup.neighbours(chosen)
        )
        spread = interpolate_joined([Source(values[None], (distances[None], indices[None]))])[0]
        invalid = torch.from_numpy(np.flatnonzero(~self._lookup.valid.take(chosen)))
        return spread.index_fill_(0, invalid.to(values.device), 0)

    def as_image(self, values: Tensor | None = None) -> Tensor:
        """(H, W, C) features of a depth image's pixels, or (H, W, K) for `values` (M, K) at `xyz`."""
        if self.image_shape is None:
            raise InputError("only the result of a depth image or an organised cloud can become an image")
        return self.spread(self.features if values is None else values).unflatten(0, self.image_shape)

    def _row_numbers(self, rows: Rows | None) -> np.ndarray:
        count = len(self.valid)
        if rows is None or isinstance(rows, slice):
            return np.arange(*(rows or slice(None)).indices(count)).astype(np.uint32)
        numbers = np.atleast_1d(rows.numpy(force=True) if isinstance(rows, Tensor) else rows)
        if numbers.dtype == bool and numbers.shape == (count,):
            numbers = np.flatnonzero(numbers)
        if numbers.ndim != 1 or (numbers.size and numbers.dtype.kind not in "iu"):
            raise InputError(f"rows must be a slice, a list of integers or a mask of {count:,} booleans")
        if numbers.size and not -count <= int(numbers.min()) <= int(numbers.max()) < count:
            raise InputError(
                f"rows run from {numbers.min()} to {numbers.max()}, but there are {count:,} points"
            )
        return (numbers.astype(np.int64) % count).astype(np.uint32)
