"""Encoders in `multiprocessing.Pool` and `DataLoader` workers."""

import multiprocessing
import os
import pickle
import subprocess
import sys
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import torch
from support.checkpoints import same_tensors
from support.processes import kill_process_group

from depthcontrast_hub import DepthContrastEncoder

CHECKOUT = Path(__file__).parents[2]


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
@pytest.mark.parametrize("source", ["from_pretrained", "torch.hub"])
@pytest.mark.parametrize("start_method", multiprocessing.get_all_start_methods())
def test_workers_compute_the_embeddings_of_their_parent(tmp_path, start_method, source):
    script = CHECKOUT / "tests" / "support" / "use_encoder_in_workers.py"
    command = [sys.executable, script, start_method, *([CHECKOUT] if source == "torch.hub" else [])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    process = subprocess.Popen(command, cwd=tmp_path, env=environment, start_new_session=True)
    try:
        assert process.wait(timeout=180) == 0
    finally:
        kill_process_group(process)


@pytest.mark.parametrize("inference_mode", [False, True])
def test_sending_an_encoder_shares_its_parameters_and_keeps_their_identity(inference_mode):
    with torch.inference_mode(inference_mode):
        encoder = DepthContrastEncoder.from_pretrained("pointnet2_1x_sim")
    expected = {key: value.clone() for key, value in encoder.state_dict().items()}
    parameter = next(encoder.parameters())
    received, received_parameter = pickle.loads(ForkingPickler.dumps((encoder, parameter)))
    assert next(encoder.parameters()) is parameter and next(received.parameters()) is received_parameter
    assert received_parameter.data_ptr() == parameter.data_ptr()
    assert same_tensors(encoder.state_dict(), expected) and same_tensors(received.state_dict(), expected)
    assert received.config == encoder.config and not received.training
