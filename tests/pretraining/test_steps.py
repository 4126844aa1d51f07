import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from support.runs import tensors
from torch import nn

from depthcontrast_hub import DepthContrastError
from depthcontrast_hub.structures import Stage
from training import ranks
from training.batches import BatchLoader, micro_batches, shuffled_index
from training.calibration import calibrate_batch_norm
from training.contrast.projector import features_at
from training.contrast.task import Pretraining
from training.loop import RunOptions, train
from training.muon import Muon, orthogonalise
from training.optimization import Stepper
from training.recipes import smoke
from training.scan_stream import ScanStream
from training.schedule import Schedule
from training.shards import open_scans
from training.task import Task

CPU = torch.device("cpu")


class UnitCircleLoader(BatchLoader):
    def load_batch(self, samples, scan_indices):
        return torch.tensor([[np.sin(sample), np.cos(sample)] for sample in samples], dtype=torch.float32)


class Regression(Task):
    load = UnitCircleLoader()

    def __init__(self, target=3.0):
        super().__init__()
        self.layer, self.target = nn.Linear(2, 1), target

    def forward(self, inputs):
        return {"loss": (self.layer(inputs) - self.target * inputs[:, :1]).square().mean()}


def take_step(stepper, step, micro_batch=32):
    parts = micro_batches(step, stepper.schedule.batch_size, micro_batch)
    return stepper.step(step, parts, map(stepper.task.load, parts))


def test_accumulating_unequal_parts_equals_one_large_batch():
    whole = Regression()
    parts = copy.deepcopy(whole)
    schedule = Schedule(batch_size=7, optimizer="sgd", learning_rate=0.1)
    losses = [
        take_step(Stepper(task, schedule, CPU), 0, size)["loss"] for task, size in ((whole, 7), (parts, 3))
    ]
    assert losses[0] == pytest.approx(losses[1])
    torch.testing.assert_close(parts.state_dict(), whole.state_dict())


@pytest.mark.parametrize("optimizer", ["sgd", "adamw", "muon"])
def test_each_optimizer_fits_a_line(optimizer):
    stepper = Stepper(
        Regression(), Schedule(steps=200, optimizer=optimizer, learning_rate=0.2, weight_decay=0), CPU
    )
    assert [take_step(stepper, step)["loss"] for step in range(200)][-1] < 1e-3


@pytest.mark.parametrize("shape", [(16, 64), (64, 16)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_orthogonalising_evens_out_singular_values(shape, dtype):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(0, -1, shape[1])
    values = torch.linalg.svdvals(orthogonalise(torch.stack([matrix, 100 * matrix]), dtype))
    assert 0.6 < values.min() <= values.max() < 1.25


def test_muon_moves_parameters_together_as_it_moves_each_alone():
    torch.manual_seed(0)
    together = [torch.randn(shape) for shape in [(8, 4, 6), (5,), (8, 4, 6), (6, 9), (7,), (7,)]]
    alone = [parameter.clone() for parameter in together]
    optimizers = [
        Muon([{"params": own, "weight_decay": 0.1}], 0.1) for own in (together, *([p] for p in alone))
    ]
    for step in range(3):
        # The last parameter joins late, and so counts its own steps.
        for first, second in list(zip(together, alone, strict=True))[: 5 + step]:
            first.grad = second.grad = torch.randn_like(first)
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(together, alone, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("precision", "capabilities"), [("bf16", {"avx2": True}), ("float32", {"avx512_bf16": True})]
)
def test_a_step_has_no_bfloat16_without_instructions_or_in_float32(monkeypatch, precision, capabilities):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: capabilities)
    stepper = Stepper(Regression(), Schedule(optimizer="muon", precision=precision), CPU)
    with torch.profiler.profile(record_shapes=True, acc_events=True) as profile:
        take_step(stepper, 0)
    dtypes = {dtype for event in profile.events() for dtype in event.input_dtypes}
    assert "float" in dtypes and "c10::BFloat16" not in dtypes


def test_anchors_read_only_the_voxels_of_their_own_scan():
    torch.manual_seed(0)
    counts = [40, 1, 2, 17]
    coords = torch.arange(4).repeat_interleave(torch.tensor(counts))[:, None].repeat(1, 4).int()
    stage, anchors = Stage(torch.randn(60, 3), torch.randn(60, 5), coords), torch.randn(4, 9, 3)
    scans = zip(anchors, stage.xyz.split(counts), stage.features.split(counts), strict=True)
    alone = [features_at(Stage(xyz[None], features[None]), own[None]) for own, xyz, features in scans]
    torch.testing.assert_close(features_at(stage, anchors), torch.cat(alone))


def test_both_formats_learn_to_match_the_points_of_one_batch():
    torch.manual_seed(0)
    recipe = smoke()
    stepper = Stepper(Pretraining(ScanStream(recipe, []), {}), recipe.schedule, CPU)
    scans = stepper.task.load(range(4))
    first, *_, last = (stepper.step(step, [range(4)], iter([scans])) for step in range(12))
    for term in ("point_point@fp2", "voxel_voxel@dec0", "point_voxel@dec0", "voxel_point@fp2"):
        assert last[f"loss/{term}"] < first[f"loss/{term}"] - 0.5


def test_nothing_of_a_non_finite_step_is_kept():
    recipe = smoke()
    stepper = Stepper(Pretraining(ScanStream(recipe, []), {}), recipe.schedule, CPU)

    def state():
        return tensors({"task": stepper.task.state_dict(), "optimizer": stepper.optimizer.state_dict()})

    take_step(stepper, 0)
    before = copy.deepcopy(state())
    scans = stepper.task.load(range(4))
    assert stepper.step(1, [range(4)], iter([scans._replace(channels=scans.channels * torch.nan)]))["skipped"]
    torch.testing.assert_close(state(), before, rtol=0, atol=0)
    assert not take_step(stepper, 2)["skipped"]
    assert stepper.task.objective.point.queue.position == 8


def test_a_run_that_stays_non_finite_stops(tmp_path):
    with pytest.raises(DepthContrastError, match="not finite"):
        train(lambda: Regression(torch.nan), Schedule(), RunOptions(device="cpu"), tmp_path, {})


def test_the_papers_cosine_moves_once_an_epoch():
    schedule = Schedule(steps=10_000, decay_every=10, learning_rate=0.12)
    assert schedule.learning_rate_at(0) == schedule.learning_rate_at(9) == 0.12
    assert schedule.learning_rate_at(9999) == pytest.approx(0.00012, rel=0.01)


@pytest.mark.parametrize(("processes", "rounded_up"), [(1, 10), (2, 10), (3, 12), (16, 16)])
def test_no_sample_is_read_twice_or_left_out(monkeypatch, processes, rounded_up):
    monkeypatch.setattr(ranks, "world_size", lambda: processes)
    read = []
    for rank in range(processes):
        monkeypatch.setattr(ranks, "rank", lambda rank=rank: rank)
        read += [sample for step in range(5) for part in micro_batches(step, 10, 3) for sample in part]
    assert sorted(read) == list(range(5 * rounded_up))


def test_each_epoch_visits_every_scan_in_a_new_order():
    first, second = ([shuffled_index(50 * epoch + i, 50, seed=0) for i in range(50)] for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(50))
    assert first != second


def test_sources_mix_with_the_simulator_in_the_stated_share(tmp_path):
    for name, sizes in (("a", (10, 11)), ("b", (12, 13, 14, 15))):
        (tmp_path / name).mkdir()
        for size in sizes:
            np.save(tmp_path / name / f"{size}.npy", np.random.default_rng(0).random((size, 3)))
    stream = ScanStream(
        replace(smoke(), simulated_share=0.25), [open_scans(tmp_path / name) for name in "ab"]
    )
    sizes = sorted(stream(range(8)).valid.sum(1).tolist())
    assert sizes[:6] == [10, 11, 12, 13, 14, 15]
    assert sizes[6] > 200


def test_a_folder_of_only_bad_files_stops_with_a_name(tmp_path):
    (tmp_path / "empty.ply").write_text("")
    with pytest.raises(DepthContrastError, match=r"empty\.ply"):
        ScanStream(smoke(), [open_scans(tmp_path)])(range(1))


def test_calibration_averages_batches_and_restores_the_module():
    norm = nn.BatchNorm1d(1).eval()
    calibrate_batch_norm(norm, [torch.tensor([[0.0], [2]]), torch.tensor([[4.0], [6]])])
    assert (norm.running_mean.item(), norm.momentum, norm.training) == (3, 0.1, False)
