import math
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional

from depthcontrast_hub import PointCloud
from training.contrast.losses import category_loss, point_loss, scan_loss, spread
from training.contrast.momentum import follow, shuffled_forward
from training.contrast.objective import Objective
from training.contrast.queue import KeyQueue
from training.recipes import RECIPES
from training.scan_stream import ScanStream


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def unit(*shape):
    return functional.normalize(torch.randn(shape), dim=-1)


def shrunk(name):
    """A named recipe on small views, with narrow networks in place of the wide ones."""
    recipe, smoke = RECIPES[name](), RECIPES["smoke"]()
    point = replace(
        recipe.point,
        views=replace(recipe.point.views, points=256),
        centres=(64, 32, 16, 8),
        neighbours=(4,) * 4,
    )
    voxel = replace(recipe.voxel, views=replace(recipe.voxel.views, points=256))
    if not recipe.is_lidar:
        point, voxel = (
            replace(point, architecture="pointnet2_1x"),
            replace(voxel, architecture="sparse_unet_small"),
        )
    return replace(
        recipe, point=point, voxel=voxel, simulator=replace(smoke.simulator, sector=20), scan_points=1024
    )


def test_a_queue_of_10_holds_the_newest_10():
    queue, keys = KeyQueue(10, 1), torch.arange(40.0)[:, None]
    for batch in keys[:15].split(3):
        queue.push(batch)
    assert sorted(queue.keys[:, 0].tolist()) == list(range(5, 15))
    queue.push(keys[15:])
    assert sorted(queue.state_dict()["keys"][:, 0].tolist()) == list(range(30, 40))


def test_the_scan_loss_is_cross_entropy_over_the_key_and_the_queue():
    queries, keys, queue = unit(5, 8), unit(5, 8), unit(7, 8)
    logits = torch.cat([(queries * keys).sum(1, keepdim=True), queries @ queue.T], 1) / 0.1
    term = scan_loss(queries, keys, queue, 0.1)
    torch.testing.assert_close(term.loss, functional.cross_entropy(logits, torch.zeros(5, dtype=torch.long)))
    assert term.accuracy == (logits.argmax(1) == 0).float().mean()


def test_collapsed_features_score_chance_and_have_no_spread():
    same = unit(1, 128).expand(131_072, -1)
    assert scan_loss(same[:2], same[:2], same, 0.1).loss == pytest.approx(math.log(131_073), abs=1e-3)
    assert spread(same[:64]) < 1e-3 < 0.95 < spread(unit(64, 128))


def test_the_point_loss_skips_unpaired_queries_and_neighbouring_keys():
    queries, keys = unit(3, 4, 8).requires_grad_(), unit(3, 4, 8)
    paired, neighbours = torch.rand(3, 4) < 0.7, (torch.rand(3, 4, 4) < 0.4) & ~torch.eye(4, dtype=torch.bool)
    losses = []
    for scan, anchor in paired.nonzero().tolist():
        counts = torch.ones(3, 4, dtype=torch.bool)
        counts[scan] = ~neighbours[scan, anchor]
        logits = keys @ queries[scan, anchor] / 0.2
        losses.append(logits[counts].logsumexp(0) - logits[scan, anchor])
    expected, found = torch.stack(losses).mean(), point_loss(queries, keys, paired, neighbours, 0.2).loss
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found, queries), torch.autograd.grad(expected, queries))


def test_the_category_loss_favours_rare_categories_and_skips_unknown_ones():
    logits, categories = torch.randn(110, 3), torch.tensor([0] * 84 + [2] * 9 + [-1] * 17)
    weights = torch.tensor([1 / 10, 1, 1 / 5])
    expected = functional.cross_entropy(logits, categories, weights, ignore_index=-1)
    torch.testing.assert_close(category_loss(logits, categories).loss, expected)
    assert category_loss(logits, torch.full((110,), -1)).loss == 0


def test_stored_scans_add_nothing_to_the_category_loss():
    recipe = replace(shrunk("sim_rooms"), simulated_share=0.5)
    scans = ScanStream(recipe, [[PointCloud(torch.rand(2000, 3))]])(range(2))
    assert (scans.categories[0] == -1).all()
    assert (scans.categories[1][scans.valid[1]] > 0).all()
    metrics = Objective(recipe)(scans)
    for name in ("point", "voxel"):
        assert metrics[f"loss/{name}_category"].item() == pytest.approx(math.log(64))


def test_the_key_encoder_follows_parameters_but_not_statistics():
    key, query = nn.BatchNorm1d(2), nn.BatchNorm1d(2)
    nn.init.constant_(query.weight, 11)
    query.running_mean.fill_(5)
    follow(key, query, 0.9)
    torch.testing.assert_close(key.weight.detach(), torch.full((2,), 2.0))
    assert not key.running_mean.any()


def test_keys_come_back_in_order_from_groups_with_other_statistics():
    values = torch.arange(16.0)[:, None]
    same, means = shuffled_forward(lambda group: [group, group.mean().expand_as(group)], [values])
    assert torch.equal(same, values)
    assert len(means.unique()) == 2
    assert len(means[:8].unique()) == 2


@pytest.mark.parametrize(
    "name", sorted(set(RECIPES) - {"paper_point_2x", "paper_point_3x", "paper_point_4x"})
)
def test_every_recipe_gives_every_weight_a_gradient(name):
    recipe = shrunk(name)
    objective = Objective(recipe)
    metrics = objective(ScanStream(recipe, [])(range(2)))
    metrics["loss"].backward()
    pairs = [f"{query}_{key}" for query in recipe.trained for key in recipe.trained]
    assert {
        key for key in metrics if key.startswith("loss/") and "@" not in key and "category" not in key
    } == {f"loss/{pair}" for pair in pairs if getattr(recipe.loss, pair)}
    for key, parameter in objective.named_parameters():
        assert parameter.grad is None if ".key." in key else parameter.grad.isfinite().all(), key


@pytest.mark.parametrize("name", [name for name in RECIPES if name.startswith("paper")])
def test_paper_recipes_have_none_of_our_additions(name):
    recipe = RECIPES[name]()
    assert not (recipe.loss.point_level or recipe.channel_dropout or recipe.calibration_scans)
    assert not recipe.loss.category
    assert not any(
        format.centres or format.ignore_xy or format.views.jitter for format in recipe.trained.values()
    )
    assert (recipe.schedule.optimizer, recipe.schedule.batch_size, recipe.loss.momentum) == (
        "sgd",
        1024,
        0.999,
    )


def test_an_ablation_is_a_weight_of_zero():
    recipe = shrunk("paper_joint")
    recipe = replace(recipe, loss=replace(recipe.loss, point_point=0, voxel_voxel=0))
    metrics = Objective(recipe)(ScanStream(recipe, [])(range(2)))
    torch.testing.assert_close(
        metrics["loss"], (metrics["loss/point_voxel"] + metrics["loss/voxel_point"]) / 2
    )


def test_geometry_and_loss_stay_in_float32_far_away_under_autocast():
    recipe = shrunk("sim_lidar")
    scans = ScanStream(recipe, [])(range(2))
    objective, seen = Objective(recipe), []
    objective.point.query.network.register_forward_pre_hook(lambda _, view: seen.append(view[0]))
    for enabled in (False, True):
        torch.manual_seed(1)
        with torch.autocast("cpu", torch.bfloat16, enabled=enabled):
            loss = objective(scans._replace(xyz=scans.xyz + torch.tensor([300.0, 0, 0])))["loss"]
        assert loss.dtype == torch.float32
        assert loss.isfinite()
    assert torch.equal(*seen)


def test_weights_that_read_absolute_x_and_y_stay_at_zero():
    recipe = shrunk("sim_lidar")
    objective = Objective(recipe)
    objective(ScanStream(recipe, [])(range(2)))["loss"].backward()
    optimizer = recipe.schedule.build_optimizer(
        [{"params": list(objective.voxel.query.parameters())}], torch.device("cpu")
    )
    optimizer.step()
    stem = objective.voxel.query.network.get_parameter("conv_input.0.weight")
    assert not stem[:, :2].any()
    assert stem.grad[:, 2:].any()
