"""Compiles Triton kernels for real GPUs, on a machine that has none.

`compile_launches(function)` calls a module-level function of a test file in a fresh process, without the
interpreter. Each kernel that it launches, on CPU tensors, is compiled for every target instead of run (so
outputs stay unwritten), with the very argument types, tiles and options of that launch.
"""

import inspect
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

# Bytes of shared memory that one block may use, by compute capability.
SHARED_MEMORY = {80: 163 * 1024, 86: 99 * 1024, 90: 227 * 1024}


class Compiled(NamedTuple):
    """One distinct binary. Launching again with other sizes adds none unless Triton would recompile."""

    kernel: str
    capability: int
    shared_memory: int
    uses_tf32: bool


def compile_launches(function):
    """The binaries that `function()` needs. Fails if one does not compile or outgrows its shared memory."""
    tests = Path(__file__).resolve().parents[1]
    paths = [str(tests), str(tests.parent), os.environ.get("PYTHONPATH", "")]
    process = subprocess.run(
        [sys.executable, "-m", __name__, inspect.getfile(function), function.__name__],
        env={**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": os.pathsep.join(filter(None, paths))},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr[-6000:]
    binaries = [Compiled(*row) for row in json.loads(process.stdout.splitlines()[-1])]
    assert binaries, "no kernel was launched"
    too_large = [binary for binary in binaries if binary.shared_memory > SHARED_MEMORY[binary.capability]]
    assert not too_large, too_large
    return binaries


class AbsentGpu:
    """As much of a driver as compiling needs. Each capability poses as a device of its own."""

    capability = 0

    def get_current_device(self):
        return self.capability

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", self.capability, 32)


def _main(path, name):
    import triton

    gpu, binaries, run = AbsentGpu(), {}, triton.JITFunction.run
    triton.runtime.driver.set_active(gpu)

    def compile_only(kernel, *arguments, warmup, **options):
        for capability in SHARED_MEMORY:
            gpu.capability = capability
            binary = run(kernel, *arguments, warmup=True, **options)
            assert binary.asm["cubin"]
            binaries[binary.hash] = Compiled(
                binary.name, capability, binary.metadata.shared, ".tf32" in binary.asm["ptx"]
            )

    triton.JITFunction.run = compile_only
    runpy.run_path(path)[name]()
    print(json.dumps(list(binaries.values())))


if __name__ == "__main__":
    _main(*sys.argv[1:])
