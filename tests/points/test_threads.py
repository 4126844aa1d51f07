import ctypes
import multiprocessing
import sys
import threading

import pytest
import torch

from depthcontrast_hub.ops import cpu_runtime
from depthcontrast_hub.ops.cpu_runtime import parallel_for


@pytest.fixture(params=["openmp", "pool"], autouse=True)
def two_threads(request, monkeypatch):
    if request.param == "pool":
        monkeypatch.setattr(cpu_runtime._threads, "_start_team", None)
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def slices_run_together():
    both, found = threading.Barrier(2, timeout=20), []

    def work(start, stop):
        both.wait()
        found.append((start, stop))

    parallel_for(work, 7)
    assert sorted(found) == [(0, 3), (3, 7)]


def test_slices_run_at_the_same_time():
    slices_run_together()


def test_a_loop_inside_another_is_one_slice():
    found = []
    parallel_for(lambda *_: parallel_for(lambda *limits: found.append(limits), 8), 2)
    assert found == [(0, 8), (0, 8)]
    slices_run_together()


def test_threads_that_end_leave_no_state_behind():
    def states():
        state, count = ctypes.c_void_p(api.PyInterpreterState_ThreadHead(api.PyInterpreterState_Get())), 0
        while state:
            state, count = ctypes.c_void_p(api.PyThreadState_Next(state)), count + 1
        return count

    api = ctypes.PyDLL("", handle=ctypes.pythonapi._handle)
    for name in ("PyInterpreterState_Get", "PyInterpreterState_ThreadHead", "PyThreadState_Next"):
        getattr(api, name).restype = ctypes.c_void_p
    api.PyInterpreterState_ThreadHead.argtypes = [ctypes.c_void_p]
    slices_run_together()
    before = states()
    for _ in range(40):
        thread = threading.Thread(target=slices_run_together)
        thread.start()
        thread.join()
    assert states() < before + 20


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", [0, 1])
def test_an_error_in_any_slice_reaches_the_caller(error, failing):
    def work(start, _):
        if start == failing:
            raise error

    with pytest.raises(error):
        parallel_for(work, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_threads_of_its_own():
    slices_run_together()
    child = multiprocessing.get_context("fork").Process(target=slices_run_together, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0
