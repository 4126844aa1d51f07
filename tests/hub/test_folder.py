import dataclasses
import json
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors.torch
import torch
from huggingface_hub import ModelCard
from support.checkpoints import random_model, same_tensors

from depthcontrast_hub import DepthContrastEncoder, hub
from depthcontrast_hub.config import ARCHITECTURES
from depthcontrast_hub.errors import ModelError

CONFIG = ARCHITECTURES["pointnet2_1x"]
KEY = "sa1.mlps.0.0.linear.weight"
FILES = ["README.md", "config.json", "model.safetensors"]


def tiny(value):
    return {"weight": torch.full((2, 2), float(value))}


@pytest.fixture
def folder(tmp_path):
    return hub.save_model(tmp_path / "model", CONFIG, tiny(1))


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("config", ARCHITECTURES.values(), ids=list(ARCHITECTURES))
def test_every_configuration_round_trips(tmp_path, config):
    config = dataclasses.replace(config, license="MIT", provenance={"seed": 3, "data": ["é"]})
    assert hub.load_model(hub.save_model(tmp_path / "model", config, tiny(1)))[0] == config


def test_a_folder_is_three_ordinary_files_whose_bytes_repeat(tmp_path):
    first, second = (hub.save_model(tmp_path / name, *random_model()) for name in "ab")
    (tmp_path / "plain").touch()
    assert sorted(path.name for path in first.iterdir()) == FILES
    for name in FILES:
        assert (first / name).read_bytes() == (second / name).read_bytes()
        assert stat.S_IMODE((first / name).stat().st_mode) == stat.S_IMODE(
            (tmp_path / "plain").stat().st_mode
        )
    assert same_tensors(safetensors.torch.load_file(first / "model.safetensors"), random_model()[1])


def test_float16_storage_keeps_large_variances_and_refuses_overflow(tmp_path):
    state = {"weight": torch.full((2, 2), 0.1), "running_var": torch.tensor([1e6, 1e-9])}
    _, loaded = hub.load_model(hub.save_model(tmp_path, CONFIG, state, dtype=torch.float16))
    assert torch.equal(loaded["weight"], state["weight"].half().float())
    assert torch.equal(loaded["running_var"], state["running_var"])
    with pytest.raises(ModelError, match="non-finite"):
        hub.save_model(tmp_path, CONFIG, tiny(1e6), dtype=torch.float16)


@pytest.mark.parametrize("renames", range(6))
@pytest.mark.parametrize("was_empty", [False, True])
def test_an_interrupted_save_leaves_the_old_model_or_the_new(tmp_path, monkeypatch, renames, was_empty):
    folder, new = tmp_path / "model", dataclasses.replace(CONFIG, num_points=5)
    if not was_empty:
        hub.save_model(folder, CONFIG, tiny(1))
    budget = iter(range(renames))

    def replace(source, target):
        if next(budget, None) is None:
            raise KeyboardInterrupt
        os.replace(source, target)  # noqa: PTH105

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace)
        hub.save_model(folder, new, tiny(2))
        raise KeyboardInterrupt
    if not was_empty or (folder / "config.json").exists():
        config, state = hub.load_model(folder)
        assert same_tensors(state, tiny(2 if config == new else 1))
    hub.save_model(folder, CONFIG, tiny(3))
    assert sorted(path.name for path in folder.iterdir()) == FILES
    assert same_tensors(hub.load_model(folder)[1], tiny(3))


def test_savers_that_race_leave_one_whole_model(folder):
    def save(number):
        hub.save_model(folder, dataclasses.replace(CONFIG, num_points=number), tiny(number))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, range(1, 9)))
    config, state = hub.load_model(folder)
    assert same_tensors(state, tiny(config.num_points))


def test_a_save_that_lands_during_a_load_is_picked_up(folder, monkeypatch):
    read = hub.folder.read_tensors

    def save_first(path, sha256):
        hub.save_model(folder, CONFIG, tiny(2))
        return read(path, sha256)

    monkeypatch.setattr(hub.folder, "read_tensors", save_first)
    assert same_tensors(hub.load_model(folder)[1], tiny(2))


def test_saving_again_refreshes_a_generated_card_and_keeps_what_the_user_wrote(folder):
    card = folder / "README.md"
    (folder / "notes.txt").write_text("mine")
    hub.save_model(folder, dataclasses.replace(CONFIG, provenance={"seed": 1234}), tiny(2))
    assert "1234" in card.read_text()
    for edited in (card.read_text() + "More.\n", card.read_text().replace("Computes", "Gives"), "", "Mine"):
        card.write_text(edited)
        hub.save_model(folder, CONFIG, tiny(3))
        assert card.read_text() == edited
    assert (folder / "notes.txt").read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("config.json", '{"model_type": "bert"}'),
        ("config.json", "not json"),
        ("config.json", '{"library_name": "depthcontrast-hub", "format_version": 2}'),
        ("model.safetensors", "someone's weights"),
    ],
)
def test_files_of_another_model_are_not_overwritten(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(ModelError, match="will not overwrite"):
        hub.save_model(tmp_path, CONFIG, tiny(1))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: content}


@pytest.mark.parametrize(
    ("config", "state"),
    [
        (CONFIG, tiny("nan")),
        (dataclasses.replace(CONFIG, provenance={"data": Path("x")}), tiny(2)),
        (dataclasses.replace(CONFIG, provenance={"loss": float("nan")}), tiny(2)),
        (dataclasses.replace(CONFIG, num_points=0), tiny(2)),
    ],
)
def test_a_model_that_would_not_load_does_not_replace_one_that_does(folder, config, state):
    with pytest.raises(ModelError):
        hub.save_model(folder, config, state)
    assert same_tensors(hub.load_model(folder)[1], tiny(1))


def test_free_text_stays_inside_the_cards_code_blocks(tmp_path):
    text = "x\n```\n<script>alert(1)</script>\n---\nlicense: mit\n````"
    config = dataclasses.replace(CONFIG, license=text, provenance={text: text})
    card = ModelCard.load(hub.save_model(tmp_path, config, tiny(1)) / "README.md")
    assert card.data.license == "other"
    outside, *_ = parts = card.text.split("\n`````")
    assert [json.loads(part.removeprefix("json")) for part in parts[1::2]] == [{text: text}, text]
    assert "<script>" not in outside + "".join(parts[2::2])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"format_version": 2, "new_field": 1}, "format_version 2, newer .* upgrade"),
        ({"format_version": "1"}, "format_version must be"),
        ({"library_name": "timm"}, "other kind of model"),
        ({"architecture": "pointnet2_9x"}, "architecture must be one of"),
        ({"architecture": {}}, "architecture must be one of"),
        ({"num_point": 5}, "unknown key num_point"),
        ({"num_points": True}, "num_points"),
        ({"layers": []}, "layers"),
        ({"layers": "sa1"}, "layers"),
        ({"tile_size": -1}, "tile_size"),
        ({"tile_size": float("nan")}, "tile_size"),
        ({"voxel_size": [0.1, 0.1, 0.1]}, "voxel_size must be null"),
        ({"architecture": "sparse_unet", "voxel_size": [0.1, 0, 0.1]}, "voxel_size"),
        ({"missing_colour": 255}, "missing_colour"),
        ({"lidar_input": "rgb"}, "lidar_input"),
        ({"provenance": None}, "provenance"),
        ({"weights_sha256": "../x"}, "weights_sha256"),
    ],
)
def test_a_bad_configuration_is_named(folder, changes, message):
    edit_config(folder, **changes)
    with pytest.raises(ModelError, match=message):
        hub.load_model(folder)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("model.safetensors", lambda data: data[:-1] + b"\x3e", "corrupt.*SHA-256"),
        ("model.safetensors", lambda data: data[:-4], "cut short"),
        ("model.safetensors", lambda data: b"", "cut short"),
        ("model.safetensors", lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("model.safetensors", None, "cannot read the weights"),
        ("config.json", lambda data: data[:40], "not valid JSON"),
        ("config.json", lambda data: data.replace(b'"tile_size": 8.0,', b""), "lacks tile_size"),
        ("config.json", None, "not a model folder"),
    ],
)
def test_a_damaged_folder_is_refused(folder, name, damage, message):
    path = folder / name
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    with pytest.raises(ModelError, match=message):
        hub.load_model(folder)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop(KEY), f"missing: {KEY}"),
        (lambda state: state.update(extra=torch.ones(1)), "unexpected: extra"),
        (lambda state: state.update({KEY: torch.ones(64, 4)}), r"is \(64, 4\), not \(64, 3\)"),
        (lambda state: state.update({KEY: torch.ones(64, 3).int()}), "not floating point"),
        (lambda state: state.clear(), "missing: .* and 93 more"),
    ],
)
def test_tensors_that_do_not_fit_never_give_an_encoder(tmp_path, change, message):
    config, state = random_model()
    change(state)
    with pytest.raises(ModelError, match=message):
        DepthContrastEncoder.from_pretrained(hub.save_model(tmp_path, config, state))


def test_other_tensors_can_be_stored_with_the_same_checks(tmp_path):
    sha256 = hub.write_tensors(tmp_path / "head.safetensors", tiny(1))
    assert same_tensors(hub.read_tensors(tmp_path / "head.safetensors", sha256), tiny(1))
    hub.write_tensors(tmp_path / "head.safetensors", tiny(2))
    with pytest.raises(ModelError, match="SHA-256"):
        hub.read_tensors(tmp_path / "head.safetensors", sha256)
