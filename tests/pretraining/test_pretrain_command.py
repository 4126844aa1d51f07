import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.runs import outcome, smoke, tensors
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from depthcontrast_hub import DepthContrastEncoder, DepthContrastError
from training.contrast.objective import Objective
from training.contrast.warm_start import warm_start
from training.pretrain import main
from training.progress import read_metrics
from training.recipes import RECIPES
from training.run_folder import load_checkpoint


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    output = tmp_path_factory.mktemp("run")
    main(smoke(output, "--seed", 7, "--calibration-scans", 1))
    return output


@pytest.fixture
def scans(tmp_path):
    folder = tmp_path / "scans"
    folder.mkdir()
    for index in range(6):
        np.save(folder / f"{index}.npy", np.random.default_rng(index).random((300 + index, 3)))
    return folder


@pytest.mark.parametrize("branch", ["point", "voxel"])
def test_a_run_leaves_models_that_say_where_they_came_from(finished, branch):
    encoder = DepthContrastEncoder.from_pretrained(finished / branch)
    provenance = encoder.config.provenance
    assert encoder.embed([torch.rand(200, 3)]).isfinite().all()
    assert (provenance["recipe"]["seed"], provenance["steps"], provenance["data"]) == (7, 4, "simulated")
    assert "--recipe smoke" in provenance["command"]
    assert provenance["code"]["depthcontrast-hub"]
    assert str(finished.parent) not in json.dumps(provenance)


def test_health_is_logged_at_every_step_to_both_places(finished):
    rows = read_metrics(finished)
    assert [row["step"] for row in rows] == [1, 2, 3, 4]
    assert {"loss", "loss/point_voxel", "accuracy/voxel_voxel", "spread/point", "learning_rate"} <= set(
        rows[0]
    )
    board = EventAccumulator(str(finished / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("loss")] == pytest.approx([row["loss"] for row in rows])


def test_a_finished_run_is_left_as_it_is(finished):
    before = outcome(finished)
    main(smoke(finished, "--seed", 7, "--calibration-scans", 1))
    with pytest.raises(SystemExit, match=r"different run \(seed is 7 there and 0 here"):
        main(smoke(finished, "--calibration-scans", 1))
    assert outcome(finished) == before


def test_a_run_that_never_took_a_step_leaves_its_folder_free(tmp_path):
    with pytest.raises(SystemExit, match="geometry"):
        main(smoke(tmp_path, "--point.centres", 1, 2, 3, 4))
    main(smoke(tmp_path, steps=1))
    assert len(read_metrics(tmp_path)) == 1


def test_a_folder_with_someone_elses_model_is_refused(tmp_path):
    (tmp_path / "point").mkdir()
    with pytest.raises(SystemExit, match="already holds point"):
        main(smoke(tmp_path))


def test_an_output_under_an_unexpanded_tilde_is_guarded_like_any_other(tmp_path, monkeypatch):
    (tmp_path / "home" / "run" / "point").mkdir(parents=True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="already holds point"):
        main(smoke("~/run"))
    assert not (tmp_path / "~").exists()


def test_a_finished_run_starts_a_longer_one(finished, tmp_path):
    start = shutil.copytree(finished, tmp_path / "start")
    longer = smoke(tmp_path / "longer", "--init-from", start, "--learning-rate", 1e-9, steps=2)
    main([*longer, "--stop-at", "1"])
    before = tensors(load_checkpoint(start)["task"])
    shutil.rmtree(start)
    main(longer)
    after = tensors(load_checkpoint(tmp_path / "longer")["task"])
    for key in (key for key in before if ".query." in key and key.endswith(("weight", "kernel"))):
        torch.testing.assert_close(after[key], before[key])
    provenance = DepthContrastEncoder.from_pretrained(tmp_path / "longer" / "point").config.provenance
    assert provenance["started_from"][0]["steps"] == 4


@pytest.mark.parametrize("branch", ["point", "voxel"])
def test_init_from_a_model_directory_fills_the_query_and_key_encoders(finished, branch):
    expected, objective = (
        DepthContrastEncoder.from_pretrained(finished / branch),
        Objective(RECIPES["smoke"]()),
    )
    assert warm_start(objective, [finished / branch], None) == [expected.config.provenance]
    for projector in (objective.branches[branch].query, objective.branches[branch].key):
        torch.testing.assert_close(projector.network.state_dict(), expected.network.state_dict())


@pytest.mark.parametrize(
    ("architecture", "changes", "message"),
    [
        ("pointnet2_msg", {}, "its architecture is pointnet2_msg"),
        ("sparse_unet_small", {"voxel_size": (0.1, 0.1, 0.1)}, "its voxel_size is"),
        ("pointnet2_1x", {"license": "CC-BY-NC-4.0"}, "pass --license CC-BY-NC-4.0"),
    ],
)
def test_init_from_refuses_a_model_with_other_preprocessing_or_licence(
    tmp_path, architecture, changes, message
):
    encoder = DepthContrastEncoder.from_architecture(architecture)
    encoder.config = replace(encoder.config, **changes)
    with pytest.raises(SystemExit, match=message):
        main(smoke(tmp_path / "run", "--init-from", encoder.save_pretrained(tmp_path / "model")))


def test_a_wider_network_starts_as_the_narrow_one(finished, tmp_path):
    outputs, recipe, points = [], RECIPES["smoke"](), torch.rand(2, 200, 3)
    for architecture in ("pointnet2_1x", "pointnet2_3x"):
        objective = Objective(replace(recipe, point=replace(recipe.point, architecture=architecture)))
        warm_start(objective, [finished], None)
        outputs.append(objective.point.query(points, points, points[:, :8]))
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    with pytest.raises(SystemExit, match="sparse_unet_small, which cannot start sparse_unet"):
        main(smoke(tmp_path, "--init-from", finished, "--voxel.architecture", "sparse_unet"))


def test_narrow_networks_side_by_side_each_compute_what_they_did(finished, tmp_path):
    main(smoke(tmp_path / "other", "--seed", 8, "--formats", "point", steps=1))
    recipe, points = replace(RECIPES["smoke"](), formats="point"), torch.rand(2, 200, 3)

    def stages(width, *folders):
        objective = Objective(
            replace(recipe, point=replace(recipe.point, architecture=f"pointnet2_{width}x"))
        )
        warm_start(objective, folders, None)
        return objective.point.query.eval().encode(points, points).stages

    folders = (finished, tmp_path / "other")
    narrow = [stages(1, folder) for folder in folders]
    for name, stage in stages(4, *folders).items():
        expected = torch.cat([own[name].features for own in narrow], 2)
        torch.testing.assert_close(stage.features[..., : expected.shape[2]], expected, atol=1e-4, rtol=1e-4)
    # The decoder of a 2x network is no wider, so it is the first one's alone.
    torch.testing.assert_close(stages(2, *folders)["fp2"], narrow[0]["fp2"], atol=1e-4, rtol=1e-4)
    with pytest.raises(DepthContrastError, match="no room"):
        stages(2, *folders, finished)


def test_a_run_from_before_a_setting_existed_resumes_with_it_off(finished, tmp_path):
    copy = shutil.copytree(finished, tmp_path / "copy")
    record = json.loads((copy / "run.json").read_text())
    del record["run"]["loss"]["category"], record["run"]["point"]["category_stages"]
    (copy / "run.json").write_text(json.dumps(record))
    arguments = smoke(copy, "--seed", 7, "--calibration-scans", 1)
    main(arguments)
    with pytest.raises(SystemExit, match="category_stages is None there"):
        main([*arguments, "--point.category-stages", "sa1"])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: torch.save({"format_version": 2}, path), "upgrade"),
    ],
)
def test_an_unusable_checkpoint_is_named(finished, tmp_path, damage, message):
    copy = shutil.copytree(finished, tmp_path / "copy")
    damage(copy / "checkpoint.pt")
    with pytest.raises(SystemExit, match=f"checkpoint.pt.*{message}"):
        main(smoke(copy, "--seed", 7, "--calibration-scans", 1))


def test_epochs_count_passes_over_the_data(scans, tmp_path):
    output = tmp_path / "run"
    options = "--recipe smoke --device cpu --formats point --epochs 2 --warmup-steps 0"
    main([*options.split(), "--data", str(scans), "--output", str(output)])
    rates = [row["learning_rate"] for row in read_metrics(output)]
    assert len(rates) == 4
    assert rates[0] == rates[1] > rates[2] == rates[3]


def test_the_option_that_a_read_error_names_is_accepted(tmp_path):
    np.save(tmp_path / "depth.npy", np.full((30, 40), 1500, np.uint16))
    arguments = smoke(tmp_path / "run", "--data", tmp_path / "depth.npy", "--formats", "point", steps=1)
    with pytest.raises(SystemExit, match=r"--intrinsics .*--depth-scale"):
        main(arguments)
    main([*arguments, "--intrinsics", "40", "40", "20", "15", "--depth-scale", "1000"])
    assert len(read_metrics(tmp_path / "run")) == 1


def test_a_scan_wider_than_the_voxel_grid_does_not_end_the_run(scans, tmp_path):
    np.save(scans / "survey.npy", np.random.default_rng(0).random((300, 3)) * 20_000)
    main(smoke(tmp_path / "run", "--data", scans, "--formats", "voxel", steps=2))
    assert [row["skipped"] for row in read_metrics(tmp_path / "run")] == [0, 0]


def test_a_scan_out_of_range_does_not_keep_the_model_from_being_saved(scans, tmp_path, capsys):
    np.save(scans / "0.npy", np.load(scans / "0.npy") + 300)
    lidar = ("--formats", "voxel", "--voxel.architecture", "lidar_unet", "--loss.point-level", 0)
    main(smoke(tmp_path / "run", "--data", scans, *lidar, "--calibration-scans", 6, steps=1))
    assert capsys.readouterr().err.count("out of the calibration") == 1
    encoder = DepthContrastEncoder.from_pretrained(tmp_path / "run" / "voxel")
    assert encoder.embed([scans / "1.npy"]).isfinite().all()


def test_other_data_is_another_run(scans, tmp_path):
    arguments = smoke(tmp_path / "run", "--data", scans, "--formats", "point", steps=1)
    main(arguments)
    (scans / "0.npy").unlink()
    with pytest.raises(SystemExit, match="different run"):
        main(arguments)


def test_the_online_probe_is_logged_and_changes_nothing(scans, tmp_path):
    for label in ("flat", "tall"):
        (tmp_path / "labelled" / label).mkdir(parents=True)
        for index in range(8):
            size = (1, 1, 0.05) if label == "flat" else (0.2, 0.2, 2)
            np.save(
                tmp_path / "labelled" / label / f"{index}.npy", np.load(scans / f"{index % 6}.npy") * size
            )
    probing = ("--probe", tmp_path / "labelled", "--evaluate-every", 1)
    main(smoke(tmp_path / "probed", "--formats", "point", *probing, steps=2))
    main(smoke(tmp_path / "plain", "--formats", "point", steps=2))
    assert all("probe/point/linear_accuracy" in row for row in read_metrics(tmp_path / "probed"))
    assert outcome(tmp_path / "probed")[1:] == outcome(tmp_path / "plain")[1:]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--recipe", "paper_point_1x"], "give --data"),
        (["--recipe", "smoke", "--steps", "0"], "steps must be above zero"),
        (["--recipe", "smoke", "--data", "missing"], "missing"),
        (["--recipe", "smoke", "--init-from", "missing"], "no checkpoint"),
        (["--recipe", "smoke", "--point.architecture", "pointnet2_msg"], "two indoor networks or two LiDAR"),
        (["--recipe", "smoke", "--point.point-stages", "fp9", "sa4", "sa1"], "no stage 'fp9'"),
        (["--recipe", "smoke", "--loss.category", "1"], "needs point.category_stages"),
        (["--recipe", "smoke", "--device", "tpu9"], "unknown device"),
        (["--recipe", "smoke", "--device", "xla"], "cannot use the device"),
    ],
)
def test_bad_options_are_named_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(SystemExit, match=message):
        main([*arguments, "--output", str(tmp_path / "run")])
    assert not (tmp_path / "run").exists()


@pytest.mark.gpu
@pytest.mark.parametrize("recipe", ["smoke", "sim_lidar"])
def test_pretraining_runs_on_a_gpu(tmp_path, recipe):
    main(
        [
            "--recipe",
            recipe,
            "--output",
            str(tmp_path),
            "--steps",
            "5",
            "--log-every",
            "1",
            "--device",
            "cuda",
        ]
    )
    assert [row["skipped"] for row in read_metrics(tmp_path)] == [0] * 5
    assert (
        DepthContrastEncoder.from_pretrained(tmp_path / "voxel").embed([torch.rand(200, 3)]).isfinite().all()
    )
