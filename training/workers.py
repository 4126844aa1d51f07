"""Worker processes that load batches ahead of the training loop."""

from __future__ import annotations

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from depthcontrast_hub.errors import DepthContrastError

from .batches import BatchLoader, ScanIndices

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def prefetch_batches(
    loader: BatchLoader, sample_ranges: Iterator[range], worker_count: int, device: torch.device
) -> Generator[Any]:
    """Yields `loader(samples)` for each of `sample_ranges`, in order. The workers end with the generator."""
    shutdown_reader, shutdown_writer = multiprocessing.Pipe(duplex=False)
    data_loader = DataLoader(
        _BatchDataset(loader),
        batch_size=None,
        sampler=((samples, loader.select_scans(samples)) for samples in sample_ranges),
        num_workers=worker_count,
        pin_memory=device.type == "cuda",
        worker_init_fn=partial(_initialise_worker, shutdown_reader),
        # A signal to the process group kills a forkserver, and DataLoader then takes its workers for dead.
        multiprocessing_context="spawn" if worker_count else None,
    )
    with shutdown_reader, shutdown_writer:
        with _block_stop_signals(worker_count):
            batches = iter(data_loader)
        try:
            for batch in batches:
                if isinstance(batch, DepthContrastError):
                    raise batch
                yield batch
        finally:
            del batches  # Lets DataLoader stop its workers and threads before the pipe closes.


def exit_when_ready(handle: Any, exit_code: int) -> None:
    """Ends this process as soon as a connection or a process sentinel becomes ready, such as by closing."""

    def wait_and_exit() -> None:
        wait([handle])
        os._exit(exit_code)

    threading.Thread(target=wait_and_exit, daemon=True).start()


def _initialise_worker(shutdown_reader: Connection, _worker_index: int) -> None:
    """Schedulers signal every process of a job, but a worker must live until the checkpoint is saved."""
    for signal_number in STOP_SIGNALS:
        signal.signal(signal_number, signal.SIG_IGN)
    exit_when_ready(shutdown_reader, 0)


@contextmanager
def _block_stop_signals(worker_count: int) -> Iterator[None]:
    """Workers inherit the signal mask, which protects them during the seconds that their imports take."""
    if sys.platform == "win32" or not worker_count:
        yield
        return
    resource_tracker.ensure_running()  # Starting it resets the mask.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


class _BatchDataset(Dataset[Any]):
    """Its numpy arrays, such as file lists, reach the workers in shared memory rather than as copies."""

    def __init__(self, loader: BatchLoader) -> None:
        self._loader = loader
        self._shared_buffers: list[Tensor] = []

    def __getitem__(self, request: tuple[range, ScanIndices]) -> Any:
        try:
            return self._loader.load_batch(*request)
        except DepthContrastError as error:
            return error  # Raised in a worker, it would arrive wrapped in a traceback.

    def __getstate__(self) -> list[Tensor]:
        if not self._shared_buffers:
            buffers: list[pickle.PickleBuffer] = []
            payload = pickle.dumps(self._loader, protocol=5, buffer_callback=buffers.append)
            self._shared_buffers = [
                torch.tensor(np.asarray(buffer.raw())).share_memory_()
                for buffer in (pickle.PickleBuffer(payload), *buffers)
            ]
        return self._shared_buffers

    def __setstate__(self, shared_buffers: list[Tensor]) -> None:
        payload, *buffers = (tensor.numpy().data.toreadonly() for tensor in shared_buffers)
        self._loader = pickle.loads(payload, buffers=buffers)
