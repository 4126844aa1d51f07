"""Compiles numba kernels and spreads them over threads. Importing this module imports numba."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import Any

import numba
import torch

from ..processes import get_openmp_function


def kernel(function: Callable[..., Any] | None = None, **options: Any) -> Any:
    """Decorates a serial numba function that releases the GIL and is cached on disk where possible.

    numba's own `parallel=True` kills forked loader workers and changes torch's thread count.
    """
    if function is None:
        return partial(kernel, **options)
    compile_with = partial(numba.njit, nogil=True, error_model="numpy", **options)
    try:
        return compile_with(cache=True)(function)
    except RuntimeError:  # No writable cache folder.
        return compile_with()(function)


_TeamTask = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_this_thread = threading.local()


def _keep_thread_state() -> None:
    """Python makes a foreign thread a new state for every callback, at a page fault's cost, unless held."""
    if not hasattr(_this_thread, "is_kept"):
        _this_thread.is_kept = True
        ctypes.pythonapi.PyGILState_Ensure()


class _Threads:
    """Runs a task on several threads at once, one of them the caller's.

    After each operation, torch's OpenMP threads spin for milliseconds, and would take the cores from any
    others. So they run the task, where they can be reached.
    """

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="depthcontrast")
        self._start_team = get_openmp_function("GOMP_parallel")

    def reset_after_fork(self) -> None:
        """The pool's threads do not survive a fork."""
        self._pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="depthcontrast")

    def run(self, task: Callable[[], None], count: int) -> None:
        if self._start_team:
            # Other threads' teams end with them, and would leak their states.
            is_lasting = threading.current_thread() is threading.main_thread()

            def member(_: object) -> None:
                if is_lasting:
                    _keep_thread_state()
                task()

            # A smaller team than torch's would make OpenMP end the other threads, and start them again.
            self._start_team(_TeamTask(member), None, torch.get_num_threads(), 0)
            return
        others = [self._pool.submit(task) for _ in range(count - 1)]
        task()
        wait(others)


_threads = _Threads()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_threads.reset_after_fork)


def parallel_for(work: Callable[[int, int], object], count: int, grain: int = 1) -> None:
    """Calls `work(start, stop)` on slices of `range(count)`, at least `grain` long, one per torch thread.

    Inside another such loop, which keeps the threads busy already, there is one slice.
    """
    parts = 1 if getattr(_this_thread, "in_loop", False) else min(torch.get_num_threads(), count // grain)
    if parts <= 1:
        work(0, count)
        return
    pending = iter(range(parts))
    errors: dict[int, BaseException] = {}

    def task() -> None:
        part = 0
        try:
            _this_thread.in_loop = True
            for part in pending:
                work(count * part // parts, count * (part + 1) // parts)
        except BaseException as error:  # It cannot pass through OpenMP's C frames.
            errors[part] = error
        _this_thread.in_loop = False

    _threads.run(task, parts)
    if errors:
        raise errors[min(errors)]
