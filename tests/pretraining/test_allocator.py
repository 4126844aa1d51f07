import platform
import subprocess
import sys

import pytest

FAULTS_OF_THE_LAST_ALLOCATION = """
import resource
from training.allocator import keep_freed_memory

keep_freed_memory()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    block = b"x" * (128 << 20)
    del block
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc's allocator is tuned")
def test_a_large_block_is_reused_without_page_faults():
    # Even as huge pages, a fresh block would take 64.
    assert int(subprocess.check_output([sys.executable, "-c", FAULTS_OF_THE_LAST_ALLOCATION])) < 32
