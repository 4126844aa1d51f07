"""Points on the surface of a mesh."""

from __future__ import annotations

import numpy as np


def face_areas(xyz: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(F,) areas of the triangles `faces` (F, 3) of vertices `xyz` (N, 3)."""
    first, second, third = (xyz[corner] for corner in faces.T)
    return np.linalg.norm(np.cross(second - first, third - first), axis=1) / 2


def sample_surface(values: np.ndarray, faces: np.ndarray, areas: np.ndarray, count: int) -> np.ndarray:
    """(count, C): per-vertex `values` (N, C) at evenly spread places, which are the same for every call."""
    generator = np.random.default_rng(0)
    total = np.cumsum(areas)
    chosen = faces[np.searchsorted(total, (np.arange(count) + 0.5) * (total[-1] / count))]
    weights = generator.dirichlet(np.ones(3), count)
    samples = np.zeros((count, values.shape[1]), values.dtype)
    for corner in range(3):
        samples += weights[:, corner, None] * values[chosen[:, corner]]
    return samples
