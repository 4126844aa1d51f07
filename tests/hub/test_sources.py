from pathlib import Path

import pytest
from support.checkpoints import random_model, same_tensors

from depthcontrast_hub import hub
from depthcontrast_hub.errors import ModelError
from depthcontrast_hub.hub import registry

NAME = "pointnet2_1x_sim"


@pytest.fixture(autouse=True)
def run_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hub.save_model("run/point", *random_model())
    hub.save_model("run/voxel", *random_model("lidar_unet"))


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("pointnet2_3x_redwod", {}, "did you mean pointnet2_3x_redwood"),
        ("resnet50", {}, "the models are .*sparse_unet_scannet"),
        ("pointnet2_2x", {}, "is an architecture.* pointnet2_2x_redwood"),
        ("run/piont", {}, "did you mean run/point.*hf://run/piont"),
        ("./missing/model", {}, "no such file or folder"),
        ("/missing/model", {}, "no such file or folder"),
        ("~missing/model", {}, "no such file or folder"),
        ("missing/deeper/model", {}, "no such file or folder"),
        ("missing/checkpoint.pth.tar", {}, "no such file or folder"),
        (Path("missing/model"), {}, "no such file or folder"),
        ("x" * 5000, {}, "no model or local path"),
        ("", {}, "a model's source is"),
        (None, {}, "a model's source is"),
        ("run", {}, "two encoders; choose one with branch"),
        ("run/point", {"branch": "voxel"}, "no voxel branch"),
        ("run/point", {"branch": "points"}, "branch must be"),
        ("run/point", {"revision": "main"}, "does not apply"),
        ("run/point", {"lidar_input": "xyz"}, "are for lidar_unet"),
        ("run/voxel", {"lidar_input": "xyz"}, "reads xyzi"),
        ("run/voxel", {"point_range": (0, 0, 0, 1, 1)}, "point_range must be"),
        ("run/voxel", {"point_range": (0, 0, 0, 1, -1, 1)}, "point_range must be"),
        ("run/voxel", {"point_range": (0, 0, 0, 1e9, 1, 1)}, "point_range"),
        ("run/voxel", {"point_range": "wide"}, "point_range must be"),
        (NAME, {"revision": "ep300"}, "does not apply"),
        ("pointnet2_1x_scannet", {"revision": "ep450"}, "ep300, ep400"),
        ("pointnet2_1x_scannet", {"branch": "voxel"}, "no voxel branch"),
        ("pointnet2_1x_redwood", {"lidar_input": "xyz"}, "are for lidar_unet"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_mistake_is_explained_without_any_request(source, options, message, mirror, hub_server):
    with pytest.raises(ModelError, match=message):
        hub.load_model(source, **options)
    assert mirror.requests == hub_server.requests == []


@pytest.mark.parametrize(
    "source", ["run", "run/point", "run/point/model.safetensors", "run/point/config.json"]
)
def test_a_folder_loads_through_its_run_or_its_files(source):
    assert same_tensors(hub.load_model(source, branch="point")[1], random_model()[1])


def test_a_lidar_range_can_be_changed():
    config, _ = hub.load_model("run/voxel", point_range=[0, -40, -3, 70.4, 40, 1])
    assert config.point_range == (0, -40, -3, 70.4, 40, 1)


def test_a_name_means_its_own_weights_even_beside_a_folder_of_that_name(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "BUNDLED_FOLDER", tmp_path / "bundled")
    with pytest.raises(ModelError, match="missing from this installation"):
        hub.load_model(NAME)
    hub.save_model(tmp_path / "bundled" / NAME, *random_model(seed=1))
    hub.save_model(NAME, *random_model())
    with pytest.warns(UserWarning, match=f"write ./{NAME}"):
        assert same_tensors(hub.load_model(NAME)[1], random_model(seed=1)[1])
    assert same_tensors(hub.load_model(f"./{NAME}")[1], random_model()[1])
