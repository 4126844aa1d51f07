"""Which samples each rank reads at each step, and which scans they stand for."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import lru_cache
from typing import Any

import numpy as np

from . import ranks

# From a position in the shuffled sequence of scans to the index of the scan there.
type ScanIndices = dict[int, int]


def micro_batches(step: int, batch_size: int, micro_batch: int) -> list[range]:
    """This rank's sample numbers for one step, in nearly equal parts of at most `micro_batch`.

    Samples are numbered through the whole run, so any number of ranks that divides the batch reads the same.
    """
    share = math.ceil(batch_size / ranks.world_size())
    first = (step * ranks.world_size() + ranks.rank()) * share
    parts = math.ceil(share / micro_batch)
    return [range(first + share * i // parts, first + share * (i + 1) // parts) for i in range(parts)]


def shuffled_index(sample: int, size: int, seed: int) -> int:
    """The item that a sample number stands for: every epoch visits all `size` items in a new order."""
    epoch, position = divmod(sample, size)
    return int(_epoch_order(size, seed, epoch)[position])


@lru_cache(maxsize=2)
def _epoch_order(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng((seed, epoch)).permutation(size)


class BatchLoader(ABC):
    """Maps sample numbers to a batch, and always the same numbers to the same batch. It must pickle."""

    def select_scans(self, samples: range) -> ScanIndices:
        """Runs in the main process, so that no worker holds an epoch's permutation of all the scans."""
        return {}

    @abstractmethod
    def load_batch(self, samples: range, scan_indices: ScanIndices) -> Any:
        """Runs in a worker, on the result of `select_scans(samples)`. Tensors are on the CPU."""

    def __call__(self, samples: range) -> Any:
        return self.load_batch(samples, self.select_scans(samples))
