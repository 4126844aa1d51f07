"""Small pretraining runs, in this process and in real ones."""

import subprocess
import sys
import time
from pathlib import Path

import torch

from training.progress import read_metrics

CHECKOUT = Path(__file__).parents[2]


def smoke(output, *more, steps=4):
    return [
        "--recipe",
        "smoke",
        "--device",
        "cpu",
        "--output",
        str(output),
        "--steps",
        str(steps),
        *map(str, more),
    ]


def start(arguments, *, ranks=1, program=("-m", "training.pretrain")):
    """A run in a process group of its own, so that it can be signalled as a scheduler would."""
    launcher = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        f"--nproc-per-node={ranks}",
    ]
    command = [sys.executable, *(launcher if ranks > 1 else []), *program, *arguments]
    return subprocess.Popen(command, cwd=CHECKOUT, stderr=subprocess.PIPE, text=True, start_new_session=True)


def finish(process):
    """The run's messages, once it has ended well."""
    try:
        messages = process.communicate(timeout=300)[1]
    finally:
        process.kill()
    assert process.returncode == 0, messages
    return messages


def wait_for_step(process, output, step):
    deadline = time.monotonic() + 300
    while len(read_metrics(output)) < step:
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.01)


def tensors(state, prefix=""):
    """Every tensor of a nested state, by path."""
    if isinstance(state, dict):
        return {k: v for name, part in state.items() for k, v in tensors(part, f"{prefix}/{name}").items()}
    return {prefix: state} if isinstance(state, torch.Tensor) else {}


def outcome(output):
    """All that a run computed: its checkpoint's tensors, its metrics and its weights."""
    metrics = [{k: v for k, v in row.items() if k != "scans_per_second"} for row in read_metrics(output)]
    weights = [path.read_bytes() for path in sorted(output.glob("*/model.safetensors"))]
    state = tensors(torch.load(output / "checkpoint.pt", weights_only=True))
    return metrics, [hash(data) for data in weights], {k: hash(v.numpy().tobytes()) for k, v in state.items()}
