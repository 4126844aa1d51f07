"""Files that release 0.3.0 wrote, in each stored format, give the results that it gave."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
from support.encoders import assert_same

from depthcontrast_hub import DepthContrastEncoder, Predictor, load_features
from training import finetune, pretrain
from training.progress import read_metrics
from training.shards import open_scans


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("version_1")
    with tarfile.open(Path(__file__).with_name("version_1.tar.xz")) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture
def expected(directory, monkeypatch):
    monkeypatch.chdir(directory)
    return json.loads(Path("expected.json").read_text())


def test_model_directory_gives_the_same_embedding(expected):
    features = DepthContrastEncoder.from_pretrained("./model").extract_features("scans/0.npy")
    assert_same(features.embedding, torch.tensor(expected["embedding"]))


def test_predictor_gives_the_same_confidence(expected):
    prediction = Predictor.from_pretrained("./predictor").predict("scans/0.npy")
    assert prediction.class_names == ("low", "high")
    assert_same(prediction.confidence, torch.tensor(expected["confidence"]))


def test_feature_file_holds_every_array(directory):
    stored, encoder = (
        load_features(directory / "features.npz"),
        DepthContrastEncoder.from_pretrained(directory / "model"),
    )
    features = encoder.extract_features(directory / "scans" / "0.npy", layers="sa1")
    for name in ("embedding", "xyz", "features", "valid"):
        assert_same(torch.tensor(stored[name]), getattr(features, name))
    assert_same(torch.tensor(stored["per_point"]), features.per_point())
    assert stored["metadata"] == {"scan": 0}


def test_prepared_data_holds_every_scan(directory):
    scans = open_scans(directory / "prepared")
    assert len(scans) == 8
    for index in range(8):
        # Preparation shuffles a scan's points.
        actual, expected = scans[index].xyz, np.load(directory / "scans" / f"{index}.npy")
        np.testing.assert_allclose(np.sort(actual, 0), np.sort(expected, 0), atol=1e-3)


@pytest.mark.parametrize(("name", "main"), [("pretraining", pretrain.main), ("fine_tuning", finetune.main)])
def test_unfinished_run_resumes_with_the_same_loss(expected, name, main):
    main(expected["commands"][name].split())
    metrics = read_metrics(Path(name))
    assert [row["step"] for row in metrics] == [1, 2]
    assert metrics[-1]["loss"] == pytest.approx(expected[name], rel=1e-3)
