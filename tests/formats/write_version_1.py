"""Wrote version_1.tar.xz: run in an empty directory, with release 0.3.0 (commit b97cfdc) on PYTHONPATH.

Large tensors are made periodic, so that the archive compresses to a few kilobytes for each of them.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import torch

from depthcontrast_hub import DepthContrastEncoder, Predictor, __version__, save_features
from depthcontrast_hub.predictor_config import Inputs, PredictorConfig
from training import finetune, prepare, pretrain
from training.progress import read_metrics
from training.run_folder import load_checkpoint, save_checkpoint

PERIOD = 251
COMMANDS = {
    "pretraining": "--recipe smoke --data prepared --simulated-share 0.5 --optimizer muon --loss.category 1 "
    "--point.category-stages sa2 fp2 --voxel.category-stages dec0 "
    "--output pretraining --steps 2 --device cpu",
    "fine_tuning": "--model model --data scans --batch-size 2 --points 128 --centres 32 16 8 4 "
    "--neighbours 8 8 4 4 --log-every 1 --output fine_tuning --steps 2 --device cpu",
}


def make_periodic(state):
    if isinstance(state, dict):
        for value in state.values():
            make_periodic(value)
    elif isinstance(state, torch.Tensor) and state.ndim > 1:
        state.copy_(state.flatten()[torch.arange(state.numel()) % PERIOD].view_as(state))


def write_scans(directory):
    directory.mkdir()
    (directory / "classes.txt").write_text("low\nhigh\n")
    for index in range(8):
        xyz = np.random.default_rng(index).random((150 + index, 3), np.float32) * 2
        np.save(directory / f"{index}.npy", xyz)
        np.savetxt(directory / f"{index}.labels", xyz[:, 2] > 1, "%d")


def write_unfinished_run(name, main):
    """Leaves the run after step 1, and returns the loss of step 2."""
    main([*COMMANDS[name].split(), "--stop-at", "1"])
    checkpoint = load_checkpoint(Path(name))
    make_periodic(checkpoint)
    save_checkpoint(Path(name), checkpoint)
    for directory in [path for path in Path(name).iterdir() if path.is_dir()]:
        shutil.rmtree(directory)
    shutil.copytree(name, "unfinished")
    main(COMMANDS[name].split())
    loss = read_metrics(Path(name))[-1]["loss"]
    shutil.rmtree(name)
    Path("unfinished").rename(name)
    return loss


if __name__ == "__main__":
    assert __version__ == "0.3.0"
    torch.manual_seed(0)
    write_scans(Path("scans"))
    prepare.main([*(f"scans/{index}.npy" for index in range(8)), "--output", "prepared", "--workers", "1"])
    encoder = DepthContrastEncoder.from_pretrained("pointnet2_1x_sim")
    make_periodic(encoder.state_dict())
    encoder.save_pretrained("model")
    features = encoder.extract_features("scans/0.npy", layers="sa1")
    save_features("features.npz", features, per_point=True, metadata={"scan": 0})
    predictor = Predictor(
        encoder, PredictorConfig("segmentation", ("low", "high"), ("sa1",), Inputs())
    ).eval()
    make_periodic(predictor.head.state_dict())
    predictor.save_pretrained("predictor")
    expected = {
        "embedding": encoder.extract_features("scans/0.npy").embedding.tolist(),
        "confidence": predictor.predict("scans/0.npy").confidence.tolist(),
        "commands": COMMANDS,
        "pretraining": write_unfinished_run("pretraining", pretrain.main),
        "fine_tuning": write_unfinished_run("fine_tuning", finetune.main),
    }
    Path("expected.json").write_text(json.dumps(expected))
    paths = sorted(Path().iterdir())
    with tarfile.open("version_1.tar.xz", "w:xz") as archive:
        for path in paths:
            archive.add(path)
