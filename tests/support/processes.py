"""Observes and ends a process that was started with `start_new_session=True`, and its descendants."""

import os
import signal
import time
from contextlib import suppress

import psutil


def list_process_group(process):
    """The command lines of the live members of the group, which include orphans."""
    members = []
    for candidate in psutil.process_iter():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getpgid(candidate.pid) == process.pid and candidate.status() != psutil.STATUS_ZOMBIE:
                members.append(candidate.cmdline())
    return members


def kill_process_group(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.communicate()


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout} s"
        time.sleep(0.02)
