import shutil
import subprocess
import sys
import time

import pytest
import torch
from huggingface_hub import ModelCard, constants
from support.checkpoints import pickled, random_model, same_tensors, training_checkpoint

from depthcontrast_hub import DepthContrastEncoder, cli, hub
from depthcontrast_hub.errors import DownloadError
from depthcontrast_hub.hub import download
from depthcontrast_hub.hub.original_layout import from_original
from depthcontrast_hub.hub.registry import MODELS, Published

NAME, PATH = "pointnet2_1x_redwood", "pointnet1x/checkpoint-ep150.pth.tar"


def published(*architectures, seed=0):
    return pickled(training_checkpoint(*(random_model(name, seed) for name in architectures)))


@pytest.fixture(autouse=True)
def content(mirror):
    mirror.files[PATH] = published("pointnet2_1x")
    return mirror.files[PATH]


def loads_seed(seed, source=NAME, **options):
    return same_tensors(hub.load_model(source, **options)[1], random_model(seed=seed)[1])


def cached(tmp_path):
    """The names of the cache's files, besides locks."""
    return sorted(path.name for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".lock")


def ranges(mirror):
    return [headers.get("Range") for _, _, headers in mirror.requests]


def test_a_name_downloads_once_shows_its_licence_and_then_loads_offline(mirror, tmp_path, capsys):
    assert loads_seed(0)
    shown = capsys.readouterr().err
    assert "CC BY-NC 4.0" in shown and "100%" in shown
    assert cached(tmp_path / "hf_home") == ["README.md", "config.json", "model.safetensors"]
    assert loads_seed(0) and loads_seed(0, local_files_only=True)
    assert len(mirror.requests) == 1 and capsys.readouterr().err == ""


def test_saving_the_authors_weights_keeps_their_licence_and_credit(tmp_path):
    folder = DepthContrastEncoder.from_pretrained(NAME).save_pretrained(tmp_path / "copy")
    config, card = hub.load_model(folder)[0], ModelCard.load(folder / "README.md")
    assert (config.license, card.data.license) == ("CC-BY-NC-4.0", "cc-by-nc-4.0")
    assert config.provenance["source"] == MODELS[NAME].url() and config.provenance["through_mirror"]
    assert "Zaiwei Zhang" in config.provenance["credit"] and "non-commercial" in card.text


@pytest.mark.parametrize("how", ["argument", "variable", "variable at import"])
def test_offline_mode_makes_no_request(mirror, monkeypatch, how):
    if how == "variable":
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", how == "variable at import")
    with pytest.raises(DownloadError, match="not in the cache"):
        hub.load_model(NAME, local_files_only=how == "argument")
    with pytest.raises(DownloadError, match="force_download needs the network"):
        hub.load_model(NAME, local_files_only=how == "argument", force_download=True)
    assert mirror.requests == []


def test_a_failure_names_the_url_the_mirror_and_the_bundled_alternative(mirror):
    del mirror.files[PATH]
    with pytest.raises(
        DownloadError, match=f"{mirror.url}/{PATH}.*404.*DEPTHCONTRAST_MIRROR.*pointnet2_1x_sim"
    ):
        hub.load_model(NAME)
    assert len(mirror.requests) == 1


def test_busy_replies_are_retried_but_not_for_ever(mirror):
    mirror.faults = [503] * 4 + [500, 429]
    with pytest.raises(DownloadError, match=r"503.*4 attempts"):
        hub.load_model(NAME)
    assert loads_seed(0)


def test_a_download_resumes_for_as_long_as_it_makes_progress(mirror):
    mirror.faults = ["cut"] * 5
    assert loads_seed(0)
    starts = [int(wanted[6:-1]) for wanted in ranges(mirror)[1:]]
    assert len(starts) == 5 and starts == sorted(set(starts))


def test_a_server_without_ranges_starts_again(mirror):
    mirror.takes_ranges, mirror.faults = False, ["cut"]
    assert loads_seed(0)
    mirror.faults = ["cut"] * 9
    with pytest.raises(DownloadError, match="cut short"):
        hub.load_model(NAME, force_download=True)


@pytest.mark.parametrize("fault", ["stall", "wait"])
def test_a_silent_server_times_out(mirror, monkeypatch, fault):
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.3)
    mirror.faults = [fault]
    assert loads_seed(0)
    assert len(mirror.requests) >= 2


@pytest.mark.parametrize("seed", [0, 1])
def test_a_later_call_resumes_unless_the_file_has_changed(mirror, seed):
    mirror.faults = ["cut", 503, 503, 503]
    with pytest.raises(DownloadError):
        hub.load_model(NAME)
    mirror.requests.clear()
    if seed:
        mirror.files[PATH] = published("pointnet2_1x", seed=seed)
    assert loads_seed(seed)
    assert [bool(wanted) for wanted in ranges(mirror)] == [True, False][: 1 + seed]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (lambda content: b"<html>Accept our cookies</html>", "HTML"),
        (lambda content: content[: len(content) // 2], "cut short"),
        (lambda content: bytes(1000) + content[1000:], "corrupt"),
        (lambda content: published("pointnet2_2x"), "holds pointnet2_2x, not pointnet2_1x"),
        (None, "cut short"),
    ],
)
def test_a_bad_reply_is_never_cached(mirror, tmp_path, content, reply, message):
    mirror.files[PATH] = reply(content) if reply else content
    mirror.faults = [] if reply else ["cut without length"]
    with pytest.raises(DownloadError, match=message):
        hub.load_model(NAME)
    assert cached(tmp_path) == []
    mirror.files[PATH] = content
    assert loads_seed(0)


@pytest.mark.parametrize("faults", [[], ["cut without length"]])
def test_a_file_past_the_limit_is_refused(mirror, tmp_path, monkeypatch, faults):
    monkeypatch.setattr(download, "MAX_BYTES", 1000)
    mirror.faults = faults
    with pytest.raises(DownloadError, match="larger than the limit"):
        hub.load_model(NAME)
    assert cached(tmp_path) == []


def test_force_download_replaces_the_cache_only_if_it_succeeds(mirror):
    assert loads_seed(0)
    mirror.files[PATH] = b"<html>"
    with pytest.raises(DownloadError):
        hub.load_model(NAME, force_download=True)
    mirror.files[PATH] = published("pointnet2_1x", seed=1)
    assert loads_seed(0) and loads_seed(1, force_download=True) and loads_seed(1)


def test_a_damaged_cache_is_fetched_again(tmp_path):
    hub.load_model(NAME, cache_dir=tmp_path / "cache")
    (weights,) = (tmp_path / "cache").rglob("model.safetensors")
    weights.write_bytes(weights.read_bytes()[:-1] + b"\x01")
    with pytest.raises(DownloadError, match="damaged"):
        hub.load_model(NAME, cache_dir=tmp_path / "cache", local_files_only=True)
    assert loads_seed(0, cache_dir=tmp_path / "cache")
    assert not (tmp_path / "hf_home").exists()


def test_an_unusable_cache_is_explained(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(DownloadError, match="HF_HOME or cache_dir"):
        hub.load_model(NAME, cache_dir=tmp_path / "file")


def test_urls_that_end_alike_do_not_share_a_cache_entry_or_leak_secrets(mirror):
    mirror.files["other/checkpoint-ep150.pth.tar"] = published("pointnet2_1x", seed=1)
    url = f"{mirror.url}/other/checkpoint-ep150.pth.tar"
    signed = url.replace("//", "//me:secret@") + "?signature=secret"
    assert loads_seed(0) and loads_seed(1, signed, token="hf_secret") and loads_seed(0)
    config, _ = hub.load_model(signed)
    assert config.provenance["source"] == url and config.license is None
    assert "hf_secret" not in str(mirror.requests[1][2])


def test_revisions_are_epochs_and_a_joint_file_is_fetched_once(mirror):
    path = "pointnet_unet_joint/checkpoint-ep{}.pth.tar"
    mirror.files[path.format(400)] = published("pointnet2_1x", "sparse_unet_small")
    mirror.files[path.format(700)] = published("pointnet2_1x", seed=1)
    assert loads_seed(0, "pointnet2_1x_scannet") and loads_seed(1, "pointnet2_1x_scannet", revision="ep700")
    _, state = hub.load_model(f"{mirror.url}/{path.format(400)}", branch="voxel")
    assert same_tensors(state, random_model("sparse_unet_small")[1]) and len(mirror.requests) == 2


def test_two_processes_that_start_together_download_once(mirror):
    mirror.faults = ["wait"]
    script = (
        "from depthcontrast_hub import hub; import depthcontrast_hub.hub.download; print(flush=True); "
        f"print(len(hub.load_model({NAME!r})[1]))"
    )
    workers = [subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(2)]
    for worker in workers:
        worker.stdout.readline()
    time.sleep(0.5)
    mirror.release.set()
    assert [worker.communicate(timeout=120)[0].split() for worker in workers] == [[b"96"]] * 2
    assert len(mirror.requests) == 1


def test_the_download_command_prefetches_and_list_shows_it(mirror, capsys):
    def row():
        cli.main(["list"])
        lines = capsys.readouterr().out.splitlines()
        assert [line.split()[0] for line in lines[1:]] == list(MODELS)
        return next(line for line in lines if line.startswith(NAME))

    assert row().endswith("no") and mirror.requests == []
    cli.main(["download", NAME])
    assert f"{NAME} is ready" in capsys.readouterr().out
    assert all(part in row() for part in ("points (xyz)", "1.4M", "CC-BY-NC-4.0", "yes (cached, 6 MB)"))
    assert loads_seed(0, local_files_only=True)
    with pytest.raises(SystemExit, match=r"error: .*404"):
        cli.main(["download", "pointnet2_2x_redwood"])


def test_the_reference_files_load_by_name(mirror, test_data, seeded, tmp_path):
    mirror.files[PATH] = (
        test_data / "reference" / "pointnet2_1x" / "saved_by_torch_1_5.pth.tar"
    ).read_bytes()
    mirror.files["pointnet3x/checkpoint-ep150.pth.tar"] = pickled(seeded.checkpoint("pointnet2_3x"))
    joint = pickled(seeded.checkpoint("pointnet2_1x", "sparse_unet"))
    mirror.files["pointnet_unet_joint/checkpoint-ep400.pth.tar"] = joint
    for name in (NAME, "pointnet2_3x_redwood", "pointnet2_1x_scannet", "sparse_unet_scannet"):
        config, state = hub.load_model(name)
        assert config.architecture == MODELS[name].architecture
        assert same_tensors(state, from_original(config, seeded.state_dict(config.architecture), name))
    assert len(mirror.requests) == 3
    shutil.rmtree(tmp_path / "hf_home")


@pytest.mark.internet
@pytest.mark.parametrize("name", [name for name, entry in MODELS.items() if isinstance(entry, Published)])
def test_the_published_files_load_and_tell_scans_apart(name, tmp_path_factory):
    encoder = DepthContrastEncoder.from_pretrained(
        name, cache_dir=tmp_path_factory.getbasetemp() / "published"
    )
    room = torch.rand(20_000, 3, generator=torch.Generator().manual_seed(0)) * 3
    cube, floor = encoder.embed([room, room * torch.tensor([1, 1, 0])])
    assert encoder.config.architecture == MODELS[name].architecture
    assert cube.isfinite().all() and floor.isfinite().all() and not torch.allclose(cube, floor)
