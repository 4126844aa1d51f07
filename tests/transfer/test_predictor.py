import json

import numpy as np
import pytest
import torch
from support.labelled_scans import corner, untrained, words

from depthcontrast_hub import DepthContrastEncoder, DepthContrastError, PointCloud, cli, hub, read_point_cloud
from depthcontrast_hub.layers.set_abstraction import Geometry
from depthcontrast_hub.predictor import Predictor
from depthcontrast_hub.predictor_config import Inputs, PredictorConfig
from depthcontrast_hub.preprocessing import collate, make_view, prepare_scan
from training.calibration import calibrate_batch_norm

NAMES = ("floor", "wall", "Tür, `door`")
POINTS = corner(0)[0]


def make(task="segmentation", architecture="pointnet2_1x", seed=0, **options):
    torch.manual_seed(seed)
    encoder = untrained(architecture)
    if encoder.config.branch == "point":
        options["geometry"] = Geometry((48, 16, 8, 4), (8, 8, 4, 4))
    return Predictor(encoder, PredictorConfig(task, NAMES, encoder.config.layers, **options)).eval()


def assert_same(first, second):
    assert torch.equal(first.labels, second.labels) and torch.equal(first.confidence, second.confidence)


@pytest.fixture
def folder(tmp_path):
    return make().save_pretrained(tmp_path / "model")


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_a_saved_predictor_loads_as_itself_and_as_an_encoder(tmp_path, task):
    predictor = make(task, inputs=Inputs(colour=True, fit_unit_sphere=True))
    loaded = Predictor.from_pretrained(predictor.save_pretrained(tmp_path))
    assert loaded.config == predictor.config and not loaded.training
    assert_same(loaded.predict(POINTS), predictor.train().predict(POINTS))
    assert predictor.head.training
    encoder = DepthContrastEncoder.from_pretrained(tmp_path)
    torch.testing.assert_close(encoder.state_dict(), predictor.encoder.state_dict())


@pytest.mark.parametrize("task", ["classification", "segmentation"])
def test_predict_gives_what_training_sees(task):
    predictor = make(task)
    config = predictor.encoder.config
    view = make_view(config, prepare_scan(config, POINTS))
    batch, xyz = collate(config, [view], torch.device("cpu")), torch.from_numpy(POINTS - view.origin).float()
    calibrate_batch_norm(predictor.encoder, [batch])
    confidence, labels = predictor(batch, xyz[None]).softmax(1).max(1)
    prediction = predictor.predict(POINTS)
    assert prediction.labels.shape == ((96,) if task == "segmentation" else ())
    assert torch.equal(prediction.labels.flatten(), labels)
    torch.testing.assert_close(prediction.confidence.flatten(), confidence, atol=1e-4, rtol=0)


def test_a_building_is_labelled_in_tiles_and_invalid_points_get_no_class():
    predictor, room = make(), corner(0, 12_000)[0]
    rooms = np.concatenate(
        [np.add(room, (40 * n + 500_000, 0, 0)) for n in range(3)] + [np.full((1, 3), np.nan)]
    )
    prediction = predictor.predict(rooms)
    assert (prediction.labels[-1], prediction.confidence[-1], prediction.names[-1]) == (-1, 0, "")
    assert set(prediction.names[:-1]) <= set(NAMES)
    assert prediction.confidence[:-1].min() > 1 / 3
    assert len(predictor.encoder.extract_features(rooms).xyz) > 48


@pytest.mark.parametrize("colour", [False, True])
def test_colour_counts_only_if_the_model_was_trained_with_it(colour):
    predictor = make(architecture="sparse_unet_small", inputs=Inputs(colour=colour))
    plain, coloured = (predictor.predict(PointCloud(POINTS, rgb)) for rgb in (None, POINTS))
    assert torch.equal(plain.confidence, coloured.confidence) != colour


def test_saving_again_replaces_the_head_and_an_interrupted_save_keeps_the_old_one(folder, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(hub, "save_model", lambda *_: 1 / 0)
        make(seed=1).save_pretrained(folder)
    assert_same(Predictor.from_pretrained(folder).predict(POINTS), make().predict(POINTS))
    make(seed=2).save_pretrained(folder)
    assert_same(Predictor.from_pretrained(folder).predict(POINTS), make(seed=2).predict(POINTS))
    assert len(list(folder.glob("head-*"))) == 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 2}, "newer than this release"),
        ({"class_names": ["a", "b"]}, "wrong shape"),
        ({"task": "detection"}, "damaged"),
        ({"sha256": {"encoder": "0" * 64, "head": "../elsewhere"}}, "damaged"),
        ({"layers": ["sa9"]}, "layers must be"),
    ],
)
def test_a_bad_record_is_refused(folder, change, message):
    document = json.loads((folder / "config.json").read_text())
    document["provenance"]["predictor"] |= change
    (folder / "config.json").write_text(json.dumps(document))
    with pytest.raises(DepthContrastError, match=message):
        Predictor.from_pretrained(folder)


def test_a_missing_head_or_a_changed_encoder_is_refused(folder, point_model):
    with pytest.raises(DepthContrastError, match="no head"):
        Predictor.from_pretrained(point_model)
    next(folder.glob("head-*")).unlink()
    with pytest.raises(DepthContrastError, match="cannot read the weights"):
        Predictor.from_pretrained(folder)
    encoder = DepthContrastEncoder.from_pretrained(folder)
    next(encoder.parameters()).detach().add_(1)
    with pytest.raises(DepthContrastError, match="no longer the one"):
        Predictor.from_pretrained(encoder.save_pretrained(folder))


def test_the_command_writes_labels_or_a_coloured_cloud_and_overwrites_nothing(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("room.npy", POINTS * 100)
    command = words("predict", "room.npy", "--model", folder, "--unit", "cm")
    cli.main(command)
    with np.load("room.predicted.npz") as written:
        assert tuple(written["class_names"]) == NAMES
        expected = make().predict(PointCloud(POINTS * 100, unit="cm"))
        np.testing.assert_array_equal(written["labels"], expected.labels)
        np.testing.assert_array_equal(written["confidence"], expected.confidence)
    cli.main([*command, "--output", "room.ply"])
    cloud = read_point_cloud("room.ply")
    np.testing.assert_array_equal(cloud.xyz, POINTS * 100)
    assert len(np.unique(cloud.rgb, axis=0)) == len(expected.labels.unique())
    for arguments, message in (
        (command, "exists"),
        ([*command, "--output", "room.txt"], "must end in"),
        (
            words("predict", "room.ply", "--model", folder, "--output", "room.ply", "--overwrite"),
            "is the scan",
        ),
    ):
        with pytest.raises(SystemExit, match=message):
            cli.main(arguments)
