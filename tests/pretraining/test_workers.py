"""What loader workers hold, and when they end."""

import multiprocessing
import os
import tracemalloc
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from support.processes import wait_until

from depthcontrast_hub.config import architecture_config
from depthcontrast_hub.io import ReadOptions
from training import batches
from training.evaluation.folder import LabelledFolder
from training.recipes import smoke
from training.scan_stream import ScanStream
from training.shards import open_scans
from training.transfer.samples import Samples
from training.transfer.settings import Setup
from training.workers import _BatchDataset, prefetch_batches


def write_scans(directory, file_count):
    np.save(directory.with_suffix(".npy"), np.random.default_rng(0).random((50, 3)))
    for index in range(file_count):
        path = directory / f"class_{index % 2}" / f"scan_with_a_long_name_{index:08}.npy"
        path.parent.mkdir(parents=True, exist_ok=True)
        os.link(directory.with_suffix(".npy"), path)
    return directory


def build_pretraining_loader(directory):
    return ScanStream(smoke(), [open_scans(directory)])


def build_fine_tuning_loader(directory):
    labelled = LabelledFolder(directory, ReadOptions())
    return Samples(labelled, labelled.splits.train, architecture_config("pointnet2_1x"), Setup(), seed=0)


def measure_worker_bytes(loader):
    """The peak of what a worker allocates to receive `loader` and load a batch."""
    expected, request = loader(range(2)), (range(2), loader.select_scans(range(2)))
    dataset = _BatchDataset(loader)
    payload = ForkingPickler.dumps(dataset)
    batches._epoch_order.cache_clear()
    tracemalloc.start()
    try:
        actual = ForkingPickler.loads(payload)[request]
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert not batches._epoch_order.cache_info().currsize
    assert [part.shape for part in actual] == [part.shape for part in expected]
    return peak_bytes


@pytest.mark.parametrize("build_loader", [build_pretraining_loader, build_fine_tuning_loader])
def test_worker_memory_does_not_grow_with_the_file_count(tmp_path, build_loader):
    small, large = (build_loader(write_scans(tmp_path / str(count), count)) for count in (20, 5000))
    measure_worker_bytes(small)
    assert measure_worker_bytes(large) < measure_worker_bytes(small) + 30_000


def test_workers_yield_the_batches_of_the_main_process_and_end_with_the_generator(tmp_path):
    loader = build_pretraining_loader(write_scans(tmp_path / "scans", 6))
    sample_ranges = [range(start, start + 2) for start in range(0, 40, 2)]
    generator = prefetch_batches(loader, iter(sample_ranges), 1, torch.device("cpu"))
    for samples in sample_ranges[:4]:
        torch.testing.assert_close(next(generator), loader(samples), rtol=0, atol=0)
    assert multiprocessing.active_children()
    generator.close()
    wait_until(lambda: not multiprocessing.active_children())
