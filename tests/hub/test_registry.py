"""Keeps the registry, the cards, the bundled weights and `hubconf.py` in step."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from huggingface_hub import ModelCard
from support.checkpoints import pickled, random_model, training_checkpoint

from depthcontrast_hub import DepthContrastEncoder, DepthContrastError, list_models
from depthcontrast_hub.config import ARCHITECTURES
from depthcontrast_hub.hub.registry import BUNDLED_FOLDER, MODELS, PARAMETERS, Bundled, Published
from depthcontrast_hub.models import build_network

ROOT = Path(__file__).parents[2]
BUNDLED = [name for name, entry in MODELS.items() if isinstance(entry, Bundled)]
PUBLISHED = [name for name, entry in MODELS.items() if isinstance(entry, Published)]
ON_DISK = sorted(path.parent.name for path in BUNDLED_FOLDER.glob("*/config.json"))


def test_every_name_has_a_card_and_every_bundled_name_its_weights():
    assert {path.stem for path in (ROOT / "model_cards").glob("*.md")} - {"README"} == set(list_models())
    assert sorted(BUNDLED) == ON_DISK
    assert all(MODELS[name].alternative in BUNDLED for name in PUBLISHED)
    assert sum(path.stat().st_size for path in BUNDLED_FOLDER.rglob("*.safetensors")) <= 35e6


@pytest.mark.parametrize("name", [*PUBLISHED, *ON_DISK])
def test_a_card_agrees_with_the_registry(name):
    card, entry = ModelCard.load(ROOT / "model_cards" / f"{name}.md"), MODELS[name]
    assert card.data.license == entry.license.lower() and card.data.library_name == "depthcontrast-hub"
    assert f'from_pretrained("{name}")' in card.text
    headings = " ".join(line.lower() for line in card.text.splitlines() if line.startswith("## "))
    assert all(topic in headings for topic in ("intended use", "input", "data", "limits", "licence"))
    if isinstance(entry, Published):
        assert entry.url() in card.text and entry.alternative in card.text and "inference" in card.text
        assert f"{PARAMETERS[entry.architecture]}M parameters" in card.text


@pytest.mark.parametrize("name", ON_DISK)
def test_bundled_weights_load_offline_as_the_registry_describes_them(name, mirror, hub_server):
    encoder = torch.hub.load(str(ROOT), name, source="local")
    config = encoder.config
    assert (config.architecture, config.license) == (MODELS[name].architecture, MODELS[name].license)
    assert config.provenance and not encoder.training
    stored = safetensors.torch.load_file(BUNDLED_FOLDER / name / "model.safetensors")
    assert {value.dtype for value in stored.values() if value.ndim > 1} == {torch.float16}
    assert mirror.requests == hub_server.requests == []


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_the_listed_sizes_are_true(architecture):
    count = sum(parameter.numel() for parameter in build_network(ARCHITECTURES[architecture]).parameters())
    assert round(count / 1e6, 1) == PARAMETERS[architecture]


def test_hubconf_has_exactly_the_names_and_each_is_its_own(monkeypatch):
    entries = {}
    exec((ROOT / "hubconf.py").read_text(), entries)
    public = {name: value for name, value in entries.items() if callable(value) and name[0] != "_"}
    assert sorted(public) == sorted(MODELS)
    monkeypatch.setattr(DepthContrastEncoder, "from_pretrained", lambda name, **options: (name, options))
    for name, entry in public.items():
        assert entry.__doc__ and entry(revision="x") == (name, {"revision": "x"})


def test_pretrained_false_gives_random_weights_without_a_download(mirror):
    first, second = (
        torch.hub.load(str(ROOT), "pointnet2_2x_redwood", source="local", pretrained=False, device="cpu")
        for _ in range(2)
    )
    assert first.config == ARCHITECTURES["pointnet2_2x"] and mirror.requests == []
    assert not torch.equal(next(first.parameters()), next(second.parameters()))
    with pytest.raises(DepthContrastError, match="revision cannot be used"):
        torch.hub.load(str(ROOT), "pointnet2_2x_redwood", source="local", pretrained=False, revision="ep200")


_FROM_A_CHECKOUT = """
import os, sys
sys.modules.update(dict.fromkeys(["tyro", "trimesh", "pypcd4", "laspy", "PIL", "tensorboard", "triton"]))
sys.path = [path for path in sys.path if not os.path.isfile(os.path.join(path, "hubconf.py"))]
import torch
encoder = torch.hub.load("checkout", "pointnet2_1x_redwood", source="local")
assert not any("checkout" in os.path.basename(path) for path in sys.path)
assert os.path.realpath(sys.modules["depthcontrast_hub"].__file__).startswith(os.path.realpath("checkout"))
os.chdir("..")
assert encoder.extract_features(torch.rand(300, 3)).embedding.isfinite().all()
assert type(encoder).from_architecture("lidar_unet").config.is_lidar
"""


def test_torch_hub_needs_neither_an_install_nor_the_file_readers(tmp_path, mirror):
    mirror.files["pointnet1x/checkpoint-ep150.pth.tar"] = pickled(training_checkpoint(random_model()))
    shutil.copytree(ROOT / "depthcontrast_hub", tmp_path / "checkout" / "depthcontrast_hub")
    shutil.copy(ROOT / "hubconf.py", tmp_path / "checkout")
    subprocess.run([sys.executable, "-c", _FROM_A_CHECKOUT], cwd=tmp_path, check=True, timeout=300)
