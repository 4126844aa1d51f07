"""Interpolates straight into the columns of one output, which is written only once."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..cpu_runtime import kernel, parallel_for
from ..memory import empty_rows
from . import Source


def interpolate_joined(sources: Sequence[Source]) -> Tensor:
    """For float32 sources with a batch of one."""
    features, neighbours = sources[0]
    queries = (neighbours[1] if neighbours else features).shape[1]
    columns = np.cumsum([0, *(source.features.shape[2] for source in sources)])
    joined = empty_rows(queries, int(columns[-1]), torch.float32)
    out = joined.numpy()
    arrays = [[part[0].contiguous().numpy() for part in (own, *(found or ()))] for own, found in sources]

    def work(start: int, stop: int) -> None:
        for first, (values, *found) in zip(columns, arrays, strict=False):
            if found:
                _blend(values, found[0][start:stop], found[1][start:stop], out[start:stop], first)
            else:
                out[start:stop, first : first + values.shape[1]] = values[start:stop]

    parallel_for(work, queries, grain=1024)
    return joined[None]


@kernel
def _blend(
    features: np.ndarray, distances: np.ndarray, indices: np.ndarray, out: np.ndarray, first: int
) -> None:
    weights = np.zeros(3, np.float32)
    last = indices.shape[1] - 1
    for row in range(len(indices)):
        for slot in range(last + 1):
            weights[slot] = np.float32(1) / (distances[row, slot] + np.float32(1e-8))
        total = weights[0] + weights[1] + weights[2]
        u, v, w = weights[0] / total, weights[1] / total, weights[2] / total
        a, b, c = (
            features[indices[row, 0]],
            features[indices[row, min(1, last)]],
            features[indices[row, last]],
        )
        target = out[row, first : first + len(a)]
        for channel in range(len(a)):
            target[channel] = u * a[channel] + v * b[channel] + w * c[channel]
