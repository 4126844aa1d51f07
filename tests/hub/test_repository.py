"""The real huggingface_hub client against a loopback server."""

import dataclasses

import pytest
import torch
from support.checkpoints import random_model, same_tensors
from support.servers import Hub

from depthcontrast_hub import DepthContrastEncoder, cli, hub
from depthcontrast_hub.errors import DownloadError, ModelError
from depthcontrast_hub.predictor import Predictor
from depthcontrast_hub.predictor_config import PredictorConfig

REPO, TOKEN = "lab/encoder", Hub.TOKEN


@pytest.fixture
def files(tmp_path):
    def files(seed=0):
        folder = hub.save_model(tmp_path / "model", *random_model(seed=seed))
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    return files


def loads_seed(seed, source=REPO, **options):
    return same_tensors(hub.load_model(source, **options)[1], random_model(seed=seed)[1])


def test_revisions_cache_dir_and_offline_mode(hub_server, files, tmp_path, monkeypatch):
    first = hub_server.commit(REPO, files(0))
    hub_server.commit(REPO, files(1))
    assert loads_seed(1) and loads_seed(0, revision=first) and loads_seed(1, f"hf://{REPO}")
    assert loads_seed(1, cache_dir=tmp_path / "cache")
    assert list((tmp_path / "cache").rglob("model.safetensors"))
    with pytest.raises(ModelError, match="no revision 'v9'"):
        hub.load_model(REPO, revision="v9")
    hub_server.requests.clear()
    assert loads_seed(1, local_files_only=True)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert loads_seed(1)
    with pytest.raises(DownloadError, match="not in the cache, and HF_HUB_OFFLINE"):
        hub.load_model("lab/other")
    assert hub_server.requests == []


def test_weights_come_from_the_commit_of_the_configuration(hub_server, files):
    hub_server.commit(REPO, files(0))
    newer = files(1)
    hub_server.before_download = lambda name, data: hub_server.commit(REPO, newer) and data
    assert loads_seed(0)


def test_a_private_repository_needs_the_token(hub_server, files):
    hub_server.commit(REPO, files())
    hub_server.private.add(REPO)
    with pytest.raises(ModelError, match=r"neither a local path nor .* token"):
        hub.load_model(REPO)
    assert loads_seed(0, token=TOKEN)


@pytest.mark.parametrize("theirs", [{"config.json": b'{"model_type": "bert"}'}, {"weights.onnx": b"x"}])
def test_another_kind_of_model_is_named_as_such(hub_server, theirs):
    hub_server.commit(REPO, theirs)
    with pytest.raises(ModelError, match="other kind of model"):
        hub.load_model(REPO)
    assert not any("safetensors" in route for _, route, _ in hub_server.requests)


@pytest.mark.parametrize("broken", ["model.safetensors", "config.json"])
def test_a_corrupt_reply_does_not_stay_in_the_cache(hub_server, files, broken):
    hub_server.commit(REPO, files())
    hub_server.before_download = lambda name, data: data[:-1] + b"\x01" if name == broken else data
    with pytest.raises(ModelError, match="corrupt"):
        hub.load_model(REPO)
    with pytest.raises(DownloadError, match="not in the cache"):
        hub.load_model(REPO, local_files_only=True)
    hub_server.before_download = lambda name, data: data
    assert loads_seed(0)


def test_push_to_hub_round_trips(hub_server):
    encoder = DepthContrastEncoder.from_weights(*random_model())
    url = encoder.push_to_hub(REPO, token=TOKEN, private=True)
    assert url.endswith(hub_server.refs[REPO]["main"]) and REPO in hub_server.private
    assert sorted(hub_server.files(REPO)) == ["README.md", "config.json", "model.safetensors"]
    assert loads_seed(0, token=TOKEN)
    hub.push_model(*random_model(seed=1), REPO, token=TOKEN, private=True, revision="next")
    assert loads_seed(1, token=TOKEN, revision="next") and loads_seed(0, token=TOKEN)


def test_the_publish_command_uploads_the_users_card_and_nothing_else(hub_server, tmp_path, monkeypatch):
    folder = hub.save_model(tmp_path / "model", *random_model())
    (folder / "README.md").write_text("# My card\n")
    (folder / "secrets.env").write_text("private")
    with pytest.raises(SystemExit, match="needs a token"):
        cli.main(["publish", str(folder), REPO])
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    cli.main(["publish", str(folder), "encoder"])
    assert sorted(hub_server.files("me/encoder")) == ["README.md", "config.json", "model.safetensors"]
    assert hub_server.files("me/encoder")["README.md"] == b"# My card\n"
    cli.main(["download", "me/encoder"])
    assert loads_seed(0, "me/encoder", local_files_only=True)


@pytest.mark.parametrize(
    ("card", "is_kept"), [(b"# Edited there\n", True), (b"---\nlicense: mit\n---\n", False)]
)
def test_a_generated_card_does_not_replace_one_written_on_the_hub(hub_server, card, is_kept):
    hub_server.commit(REPO, {"README.md": card})
    hub.push_model(*random_model(), REPO, token=TOKEN)
    assert (hub_server.files(REPO)["README.md"] == card) == is_kept and loads_seed(0)


@pytest.mark.parametrize(
    ("theirs", "options", "message"),
    [
        ({"config.json": b'{"model_type": "bert"}'}, {}, "will not overwrite"),
        ({"model.safetensors": b"theirs"}, {}, "will not overwrite"),
        ({}, {"private": True}, "exists and is public"),
    ],
)
def test_publishing_neither_overwrites_another_model_nor_exposes_one(hub_server, theirs, options, message):
    before = hub_server.commit(REPO, theirs)
    with pytest.raises(ModelError, match=message):
        hub.push_model(*random_model(), REPO, token=TOKEN, **options)
    assert hub_server.refs[REPO]["main"] == before and not hub_server.blobs


def test_the_authors_weights_are_published_only_under_their_licence(hub_server, tmp_path):
    config, state = random_model()
    folder = hub.save_model(tmp_path, dataclasses.replace(config, license="CC-BY-NC-4.0"), state)
    hub.publish_folder(folder, REPO, token=TOKEN)
    card = hub_server.files(REPO)["README.md"].decode()
    assert "license: cc-by-nc-4.0" in card and "Zaiwei Zhang" in card
    (folder / "README.md").write_text(card.replace("license: cc-by-nc-4.0", "license: mit"))
    with pytest.raises(ModelError, match="are CC BY-NC"):
        hub.publish_folder(folder, REPO, token=TOKEN)


def test_nothing_is_sent_for_a_broken_model_or_in_offline_mode(hub_server, tmp_path, monkeypatch):
    config, state = random_model()
    with pytest.raises(ModelError, match="unexpected: extra"):
        hub.push_model(config, state | {"extra": torch.ones(1)}, REPO, token=TOKEN)
    with pytest.raises(ModelError, match="not a model folder"):
        hub.publish_folder(tmp_path / "missing", REPO, token=TOKEN)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ModelError, match="HF_HUB_OFFLINE"):
        hub.push_model(config, state, REPO, token=TOKEN)
    assert hub_server.requests == []


def test_a_published_predictor_keeps_its_head(hub_server, tmp_path):
    config = PredictorConfig(task="classification", class_names=("a", "b"), layers=("sa1",))
    predictor = Predictor(DepthContrastEncoder.from_weights(*random_model()), config)
    hub.publish_folder(predictor.save_pretrained(tmp_path / "model"), REPO, token=TOKEN)
    (tmp_path / "clone").mkdir()
    for name, data in hub_server.files(REPO).items():
        (tmp_path / "clone" / name).write_bytes(data)
    assert same_tensors(Predictor.from_pretrained(tmp_path / "clone").state_dict(), predictor.state_dict())
