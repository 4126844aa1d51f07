import json

import numpy as np
import pytest
import torch
from support.labelled_scans import untrained, words, write_kitti, write_nyu

from depthcontrast_hub import PointCloud
from training import probe
from training.evaluation.features import rotate_about_up_axis
from training.evaluation.online import online_probe
from training.evaluation.protocol import Probe, Protocol
from training.evaluation.sources import LabelledSource


def run(model, data, output, *more):
    probe.main(words("--model", model, "--data", data, "--output", output, *more))
    return json.loads(output.read_text())


def test_a_folder_of_shapes_is_classified_beside_the_baseline(point_model, shapes, tmp_path, capsys):
    report = run(point_model, shapes, tmp_path / "scores.json", "--layers", "sa1", "sa4")
    assert (report["layers"], report["scans"]) == (["sa1", "sa4"], {"train": 12, "validation": 4, "test": 4})
    for weights in ("pretrained", "random"):
        assert [found["accuracy"] for found in report[weights].values()] == [100, 100]
    rows = [line.split()[:3] for line in capsys.readouterr().out.splitlines()]
    assert ["linear", "random", "100.0"] in rows


def test_validation_reads_no_test_scan_and_test_labels_change_no_choice(point_model, corners, tmp_path):
    labelled = LabelledSource(corners).open()
    held_out = [labelled.label_files.path(scan) for scan in labelled.splits.test]
    for path in held_out:
        path.write_text("unreadable")
    validation = run(point_model, corners, tmp_path / "scores.json", "--split", "validation")["pretrained"]
    for path in held_out:
        path.write_text("1\n0\n" * 48)
    test = run(point_model, corners, tmp_path / "scores.json")["pretrained"]
    assert test["linear"]["miou"] < 5 < 95 < validation["linear"]["miou"]
    assert test["linear"]["penalty"] == validation["linear"]["penalty"]
    assert test["nearest"]["neighbours"] == validation["nearest"]["neighbours"]


def test_the_baseline_is_cached_until_anything_that_decides_it_changes(point_model, corners, tmp_path):
    def entries(*more):
        report = run(point_model, corners, tmp_path / "scores.json", "--max-scans", 3, *more)
        return report["random"], len(list(tmp_path.glob(".probe-baselines/*.json")))

    first = entries()
    assert entries() == first
    assert entries("--seed", 1)[1] == 2
    (corners / "0.labels").write_text("1\n0\n" * 48)
    assert entries()[1] == 3


def test_intensity_reaches_a_lidar_model_unless_it_is_hidden(tmp_path):
    path, encoder = write_kitti(tmp_path / "sweeps.npz"), untrained("pointnet2_msg")
    found = [
        Probe(LabelledSource(path, without_intensity=hidden).open(), Protocol(layers=("sa1",)))(encoder)
        for hidden in (False, True)
    ]
    assert found[1]["linear"]["accuracy"] < 65 < 85 < found[0]["linear"]["accuracy"]


@pytest.mark.parametrize(("up", "expected"), [("z", [-2, 1, 3]), ("-y", [-3, 2, 1])])
def test_rotate_about_up_axis_keeps_heights(up, expected):
    rotated = rotate_about_up_axis(PointCloud([[1.0, 2, 3]], up=up), np.pi / 2)
    np.testing.assert_allclose(rotated.xyz, [expected], atol=1e-6)


def test_random_headings_defeat_a_probe_that_relies_on_heading(tmp_path):
    for index in range(60):
        rod = (
            np.random.default_rng(index).uniform(-1, 1, (48, 3))
            * ((1, 0.05, 0.05), (0.05, 1, 0.05))[index % 2]
        )
        (tmp_path / f"axis_{index % 2}").mkdir(exist_ok=True)
        np.save(tmp_path / f"axis_{index % 2}" / f"{index}.npy", rod)
    labelled, encoder = LabelledSource(tmp_path).open(), untrained("pointnet2_1x")
    accuracies = [
        Probe(labelled, Protocol(layers=("sa1",), random_headings=choice))(encoder)["linear"]["accuracy"]
        for choice in ("none", "scored", "all")
    ]
    assert accuracies[0] == 100 and max(accuracies[1:]) < 85


def test_the_online_probe_changes_nothing(tmp_path):
    measure, encoder = online_probe(write_nyu(tmp_path / "frames.npz"), 4), untrained("pointnet2_1x").train()
    weights, state = {k: v.clone() for k, v in encoder.state_dict().items()}, torch.get_rng_state()
    assert measure(encoder) == {"linear_miou": 100, "nearest_miou": 100}
    assert encoder.training and torch.equal(torch.get_rng_state(), state)
    torch.testing.assert_close(encoder.state_dict(), weights, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (("--layers", "sa9"), "layers must be"),
        (("--max-scans", 1), "at least 2"),
        (("--device", "abacus"), "cannot use the device"),
        (("--output", "weights.safetensors"), "must be a .json file"),
    ],
)
def test_bad_options_get_one_line(point_model, shapes, more, message):
    with pytest.raises(SystemExit, match=message):
        probe.main(words("--model", point_model, "--data", shapes, *more))


def test_a_scan_that_the_encoder_refuses_is_named(point_model, shapes):
    np.save(shapes / "rod" / "0.npy", np.random.default_rng(0).random((2000, 3)) * 5000)
    with pytest.raises(SystemExit, match=r"rod.0\.npy does not look like metres"):
        probe.main(words("--model", point_model, "--data", shapes))
