"""The built package, installed and run away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from depthcontrast_hub.hub.registry import MODELS, Bundled

CHECKOUT = Path(__file__).parents[1]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation")


def run(*command, cwd, installed=None):
    environment = {**os.environ, "PYTHONPATH": str(installed or ""), "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(list(map(str, command)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(*PIP, "wheel", *OFFLINE, CHECKOUT, cwd=folder)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def installed(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    run(*PIP, "install", *OFFLINE, "--target", folder, wheel, cwd=folder)
    return folder


def test_the_wheel_is_pure_python_and_holds_the_weights(wheel):
    sizes = {entry.filename: entry.file_size for entry in zipfile.ZipFile(wheel).infolist()}
    bundled = [name for name, entry in MODELS.items() if isinstance(entry, Bundled)]
    assert wheel.name.endswith("py3-none-any.whl")
    assert sum(sizes[f"depthcontrast_hub/weights/{name}/model.safetensors"] for name in bundled) <= 35e6
    assert "training/pretrain.py" in sizes
    assert "training/__init__.py" not in sizes


def test_the_installed_demo_writes_features_and_a_picture(installed, tmp_path):
    report = run(installed / "bin" / "depthcontrast", "demo", cwd=tmp_path, installed=installed)
    (features,), (picture,) = (list(tmp_path.glob(f"*/*.{suffix}")) for suffix in ("npz", "png"))
    assert features.name in report
    assert picture.name in report
    assert np.load(features)["features"].std() > 0
    assert np.asarray(Image.open(picture)).std() > 10


def test_installed_pretraining_runs_beside_a_users_own_training_folder(installed, tmp_path):
    (tmp_path / "training").mkdir()
    (tmp_path / "training" / "mine.py").write_text("import training.pretrain as ours; print(ours.__file__)")
    assert str(installed) in run(sys.executable, "-m", "training.mine", cwd=tmp_path, installed=installed)
    smoke = ("--recipe", "smoke", "--steps", 1, "--output", "run")
    run(sys.executable, "-m", "training.pretrain", *smoke, cwd=tmp_path, installed=installed)
    assert (tmp_path / "run" / "voxel" / "model.safetensors").exists()


@pytest.mark.skipif(not (shutil.which("git") and (CHECKOUT / ".git").exists()), reason="needs a git checkout")
def test_an_install_from_a_git_url_loads_the_bundled_weights(tmp_path):
    target = tmp_path / "installed"
    run(*PIP, "install", *OFFLINE, "--target", target, f"git+{CHECKOUT.as_uri()}", cwd=tmp_path)
    load = (
        "import depthcontrast_hub as d; d.DepthContrastEncoder.from_pretrained('pointnet2_1x_sim'); print(d)"
    )
    assert str(target) in run(sys.executable, "-c", load, cwd=tmp_path, installed=target)
