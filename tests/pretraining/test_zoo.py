import pytest

from depthcontrast_hub.hub.registry import MODELS, Bundled
from training import pretrain, zoo


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_plan_makes_every_bundled_model_with_valid_commands(tmp_path, device):
    made = {}
    for run in zoo.RUNS:
        earlier_recipes = {earlier.recipe for earlier in zoo.RUNS[: zoo.RUNS.index(run)]}
        assert {start.partition("/")[0] for start in run.starts} <= earlier_recipes
        recipe = pretrain.parse(zoo.Zoo(tmp_path, tmp_path, device).pretraining(run)).recipe
        made |= {name: recipe.trained[branch].architecture for branch, name in run.models.items()}
    assert made == {name: entry.architecture for name, entry in MODELS.items() if isinstance(entry, Bundled)}
    assert set(zoo.PROBES) == set(made)


def test_the_zoo_stops_in_time_and_goes_on_to_scores(tmp_path, monkeypatch, capsys, test_data):
    monkeypatch.setattr(zoo, "RUNS", [zoo.Run("smoke", (), {"voxel": "tiny"}, "")])
    monkeypatch.setattr(zoo, "PROBES", {"tiny": {"nyuv2": ["--max-scans", "3"]}})
    arguments = ["--output", str(tmp_path), "--benchmarks", str(test_data / "data"), "--device", "cpu"]
    zoo.main([*arguments, "--minutes", "0.001"])
    assert "run the same command" in capsys.readouterr().out
    zoo.main(["--output", str(tmp_path), "--device", "cpu"])
    assert (tmp_path / "models" / "tiny").is_dir() and not (tmp_path / "scores").exists()
    capsys.readouterr()
    zoo.main(arguments)
    printed = capsys.readouterr()
    assert "All models" in printed.out and "Step 20" not in printed.err
    assert (tmp_path / "scores" / "tiny.nyuv2.json").exists()


def test_a_missing_benchmark_is_named_before_training(tmp_path):
    with pytest.raises(SystemExit, match=r"nyuv2\.npz"):
        zoo.main(["--output", str(tmp_path / "zoo"), "--benchmarks", str(tmp_path)])
