import json

import numpy as np
import pytest
import torch
from support.labelled_scans import SMALL_GEOMETRY, corner, shape, untrained, words, write_corners, write_kitti
from support.runs import finish, start

from depthcontrast_hub import DepthContrastEncoder, cli
from depthcontrast_hub.layers.set_abstraction import Geometry
from depthcontrast_hub.predictor import Predictor
from training import finetune
from training.evaluation.sources import LabelledSource
from training.progress import read_metrics
from training.transfer.samples import Samples
from training.transfer.settings import Setup
from training.transfer.task import stage_number


def arguments(model, data, output, *more, steps=2):
    common = ("--device", "cpu", "--batch-size", 4, "--warmup-steps", 0, "--steps", steps)
    return words("--model", model, "--data", data, "--output", output, *common, *more)


def run(*given, steps=2):
    finetune.main(arguments(*given, steps=steps))
    return Predictor.from_pretrained(given[2] / "model")


def test_a_classifier_learns_and_names_a_new_scan(point_model, shapes, tmp_path, capsys):
    run(point_model, shapes, tmp_path / "run", *SMALL_GEOMETRY, "--batch-size", 8, steps=30)
    assert json.loads((tmp_path / "run" / "test.json").read_text())["accuracy"] == 100
    capsys.readouterr()
    for kind in ("plate", "rod"):
        np.save(tmp_path / "new.npy", shape(kind, 99))
        cli.main(words("predict", tmp_path / "new.npy", "--model", tmp_path / "run" / "model"))
        assert capsys.readouterr().out.startswith(f"{kind} (")


def test_a_segmenter_learns_from_scratch(corners, tmp_path):
    more = ("--from-scratch", "--split", "validation", "--evaluate-every", 15, *SMALL_GEOMETRY)
    predictor = run("pointnet2_1x", corners, tmp_path / "run", *more, steps=30)
    points, labels = corner(99)
    assert (predictor.predict(points).names == np.array(["floor", "wall"])[labels]).mean() > 0.9
    assert predictor.encoder.config.provenance["started_from"] == "random weights"
    assert [row["step"] for row in read_metrics(tmp_path / "run") if "validation/miou" in row] == [15, 30]
    assert not (tmp_path / "run" / "test.json").exists()


@pytest.mark.parametrize(
    ("architecture", "more"),
    [("sparse_unet_small", ("--precision", "bf16")), ("lidar_unet", ()), ("pointnet2_msg", SMALL_GEOMETRY)],
)
def test_every_kind_of_encoder_trains(tmp_path, architecture, more):
    encoder = untrained(architecture)
    first = next(encoder.parameters()).detach()
    if architecture == "lidar_unet":
        first[:, :2] = 0
    data = (
        write_kitti(tmp_path / "sweeps.npz") if encoder.config.is_lidar else write_corners(tmp_path / "data")
    )
    model = encoder.save_pretrained(tmp_path / "start")
    predictor = run(model, data, tmp_path / "run", "--batch-size", 2, "--weight-decay", 0, *more, steps=1)
    trained = next(predictor.parameters())
    assert not torch.equal(trained, first)
    assert trained[:, :2].any() == (architecture != "lidar_unet")


def test_rates_fall_towards_the_input_and_the_head_can_go_first(point_model, corners, tmp_path):
    before = DepthContrastEncoder.from_pretrained(point_model).network
    common = (*SMALL_GEOMETRY, "--learning-rate", 0.01, "--weight-decay", 0)

    def moves(name, *more, steps):
        after = run(point_model, corners, tmp_path / name, *common, *more, steps=steps).encoder.network
        names = ("fp2.mlp.0.linear.weight", "sa4.mlps.0.0.linear.weight")
        return [(after.get_parameter(name) - before.get_parameter(name)).abs().max().item() for name in names]

    # Adam's first step moves a weight by its learning rate.
    found = moves("decayed", "--encoder-rate", 0.4, "--layer-decay", 0.5, steps=1)
    assert found == pytest.approx([0.004, 0.001], rel=0.01)
    assert moves("waiting", "--head-first", 0.5, "--stop-at", 2, steps=4) == [0, 0]
    assert min(moves("waiting", "--head-first", 0.5, steps=4)) > 0
    assert moves("fixed", "--encoder-rate", 0, steps=1) == [0, 0]


@pytest.mark.parametrize("architecture", ["pointnet2_msg", "sparse_unet_small", "lidar_unet"])
def test_each_parameter_belongs_to_the_first_stage_that_needs_it(architecture):
    encoder = untrained(architecture)
    geometry = [((8, 4, 2, 1), (2, 2, 2, 2))] if encoder.config.branch == "point" else []
    output = encoder.network(encoder.preprocess([corner(0)[0]]), *(Geometry(*own) for own in geometry))
    waiting = dict(encoder.network.named_parameters())
    for number, name in enumerate(encoder.stage_channels):
        total = output.stages[name].features.sum()
        gradients = torch.autograd.grad(total, list(waiting.values()), retain_graph=True, allow_unused=True)
        for key, gradient in zip(waiting, gradients, strict=True):
            assert (stage_number(encoder, key) == number) == (gradient is not None), key
        waiting = {key: value for key, value in waiting.items() if stage_number(encoder, key) > number}
    assert not waiting


def test_a_resumed_run_equals_an_unbroken_one_and_another_run_is_refused(point_model, corners, tmp_path):
    whole = run(point_model, corners, tmp_path / "whole", *SMALL_GEOMETRY, steps=4)
    run(point_model, corners, tmp_path / "parts", *SMALL_GEOMETRY, "--stop-at", 2, steps=4)
    assert not (tmp_path / "parts" / "test.json").exists()
    parts = run(point_model, corners, tmp_path / "parts", *SMALL_GEOMETRY, steps=4)
    torch.testing.assert_close(parts.state_dict(), whole.state_dict(), rtol=0, atol=0)
    with pytest.raises(SystemExit, match=r"different run \(starting_weights"):
        run(tmp_path / "whole" / "model", corners, tmp_path / "parts", *SMALL_GEOMETRY, steps=4)


def test_two_ranks_with_workers_train_one_model(point_model, corners, tmp_path):
    more = (*SMALL_GEOMETRY, "--workers", 1, "--micro-batch", 1, "--layers", "sa1", "sa2")
    finish(
        start(
            arguments(point_model, corners, tmp_path / "run", *more),
            ranks=2,
            program=("-m", "training.finetune"),
        )
    )
    provenance = Predictor.from_pretrained(tmp_path / "run" / "model").encoder.config.provenance
    assert provenance["steps"] == 2 and provenance["hardware"][0][0] != "1"
    assert set(json.loads((tmp_path / "run" / "test.json").read_text())["iou"]) == {"floor", "wall"}


def test_a_large_scan_is_sampled_in_tiles_whose_labels_stay_on_their_points(corners):
    points = np.random.default_rng(0).random((3000, 3)) * (60, 4, 0) + (500_000, 0, 0)
    labels = np.arange(3000) % 3 - 1
    points[:, 2] = labels
    np.save(corners / "0.npy", points)
    np.savetxt(corners / "0.labels", labels, "%d")
    samples = Samples(
        LabelledSource(corners).open(), np.array([0]), untrained("pointnet2_1x").config, Setup(), 0
    )
    batch = samples(range(3))
    assert 3 < batch.inputs.abs().amax() < 5.5
    assert torch.equal(batch.labels, batch.xyz[..., 2].round().long())
    assert torch.cdist(batch.xyz, batch.inputs).amin(2).max() < 0.01
    assert not torch.equal(batch.inputs[0], batch.inputs[1])
    assert torch.equal(samples(range(1, 2)).xyz[0], batch.xyz[1])


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (("--label-share", 50), "at most 1"),
        (("--micro-batch", 1), "2 or more scans"),
        (("--centres", 8, 4), "a geometry needs 4"),
        (("--model", "pointnet2_1x"), "is an architecture"),
        (("--model", "sparse_unet_small", "--from-scratch", "--centres", 8), "reads voxels"),
    ],
)
def test_bad_options_get_one_line_and_leave_the_folder_free(point_model, shapes, tmp_path, more, message):
    with pytest.raises(SystemExit, match=message):
        run(point_model, shapes, tmp_path / "run", *more)
    assert not (tmp_path / "run" / "run.json").exists()
