import json
from xml.etree import ElementTree

import pytest
from support.labelled_scans import SMALL_GEOMETRY, words, write_corners

from training import label_efficiency
from training.run_folder import read_identity


def test_the_study_resumes_treats_both_sides_alike_and_chooses_on_validation(point_model, tmp_path):
    data, output = write_corners(tmp_path / "<rooms> & halls"), tmp_path / "study"
    design = ("--shares", 0.5, 1, "--search-shares", 1, "--draws", 2, "--learning-rates", 1e-6, 1e-2)
    budget = ("--encoder-rates", 1, "--steps", 2, "--batch-size", 2, "--warmup-steps", 0, "--device", "cpu")
    command = words(
        "--model", point_model, "--data", data, "--output", output, *design, *budget, *SMALL_GEOMETRY
    )
    label_efficiency.main([*command, "--minutes", "1e-6"])
    assert not (output / "label_efficiency.json").exists()
    label_efficiency.main(command)

    report = json.loads((output / "label_efficiency.json").read_text())
    assert [(row["side"], row["scans"]) for row in report["results"]] == [
        (side, scans) for scans in (3, 6) for side in ("scratch", "pretrained")
    ]
    for row in report["results"]:
        tried = {
            own["learning_rate"]: own["validation"] for own in report["search"] if own["side"] == row["side"]
        }
        assert list(tried) == [1e-6, 1e-2] and tried[row["learning_rate"]] == max(tried.values())
        runs = sorted(output.glob(f"runs/{row['side']}-share{row['share']:g}-*/test.json"))
        assert [json.loads(path.read_text())["miou"] for path in runs] == row["test"]
        identities = [read_identity(path.parent) for path in runs]
        assert [(run["seed"], run["steps"]) for run in identities] == [(0, 2), (1, 2)]
        assert (identities[0]["starting_weights"] == "random") == (row["side"] == "scratch")

    plot = ElementTree.parse(output / "label_efficiency.svg")
    assert len(plot.findall("{*}circle")) == 8
    assert "pointnet2_1x on <rooms> & halls" in [text.text for text in plot.findall("{*}text")]


def test_a_bad_share_is_refused_before_any_run(point_model, corners, tmp_path):
    with pytest.raises(SystemExit, match="at most 1"):
        label_efficiency.main(
            words(
                "--model", point_model, "--data", corners, "--output", tmp_path / "study", "--shares", 1, 50
            )
        )
    assert not (tmp_path / "study").exists()
