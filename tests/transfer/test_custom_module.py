import math
import os
import re
import subprocess
import sys

from support.labelled_scans import untrained, words
from support.runs import CHECKOUT


def test_two_processes_train_the_example_to_equal_weights(tmp_path):
    encoder = untrained("pointnet2_1x")
    launcher = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2")
    options = ("--model", encoder.save_pretrained(tmp_path), "--steps", 2, "--batch-size", 2)
    command = words(sys.executable, *launcher, "examples/custom_module.py", *options)
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=CHECKOUT, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    losses = [float(loss) for loss in re.findall(r"loss (\S+)", done.stdout)]
    assert len(losses) == 2 and all(map(math.isfinite, losses))
    first, second = (float(total) for total in re.findall(r"sum to ([-\d.]+)", done.stdout))
    assert first == second != sum(weight.double().sum().item() for weight in encoder.parameters())
