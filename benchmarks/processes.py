"""Work in a process of its own, so that its peak memory and its start are its own."""

from __future__ import annotations

import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import torch

_RESIDENT_UNIT = 1 if sys.platform == "darwin" else 1024


class Finished(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def isolated[Result](function: Callable[..., Result], *arguments: object) -> Result:
    # A spawned process would inherit this one's peak memory, and would import torch again.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["depthcontrast_hub"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(function, *arguments).result()


def peak_bytes(device: torch.device) -> int:
    """The most that this process has held: resident memory on a CPU, and tensors on a GPU."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _RESIDENT_UNIT


def run_python(*arguments: object, variables: Mapping[str, str] | None = None) -> Finished:
    """Runs a new interpreter, with these environment variables added."""
    return isolated(_run, [sys.executable, *map(str, arguments)], {**os.environ, **(variables or {})})


def _run(command: list[str], environment: dict[str, str]) -> Finished:
    started = time.perf_counter()
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    seconds = time.perf_counter() - started
    if process.returncode:
        raise RuntimeError(f"{command} failed:\n{process.stderr}")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * _RESIDENT_UNIT
    return Finished(seconds, peak, process.stdout)
