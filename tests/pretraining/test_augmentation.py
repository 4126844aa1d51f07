from dataclasses import replace

import pytest
import torch

from training.augmentation import Augmentation, Scans, crops, draw_views, warps
from training.recipes import RECIPES


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def padded_scans(*counts, width=3):
    """Points in the unit cube whose colour is their position, padded with far-off rubbish."""
    xyz = torch.rand(len(counts), max(counts), 3)
    valid = torch.arange(max(counts)) < torch.tensor(counts)[:, None]
    xyz[~valid] = 1e6
    return Scans(xyz, xyz[..., :width].clone(), valid, (xyz[..., 0] > 0).to(torch.int8))


def test_a_cuboid_is_a_box_with_enough_points():
    xyz, _, valid, _ = padded_scans(*[3000] * 7, 2000)
    for points, keep, own in zip(xyz, crops.cuboid(xyz, valid, 0.5, 600, False), valid, strict=True):
        low, high = points[keep].aminmax(dim=0)
        assert 600 < keep.sum() < own.sum()
        assert torch.equal(keep, ((points >= low) & (points <= high)).all(1))


def test_a_lidar_cuboid_keeps_all_heights():
    xyz, _, valid, _ = padded_scans(3000, 3000)
    for points, keep in zip(xyz, crops.cuboid(xyz, valid, 0.5, 100, True), strict=True):
        assert points[keep, 2].min() < 0.02 < 0.98 < points[keep, 2].max()


def test_the_dropped_patch_is_a_fifth_of_the_extent():
    xyz, _, valid, _ = padded_scans(20_000, 20_000)
    for points, keep in zip(xyz, crops.drop_patch(xyz, valid, 0.2), strict=True):
        low, high = points[~keep].aminmax(dim=0)
        assert ((high - low > 0.09) & (high - low <= 0.2)).all()


def test_resampling_thins_then_repeats():
    xyz, _, valid, _ = padded_scans(500, 500, 30)
    rows = crops.resample(xyz, valid, torch.tensor([100, 200, 200]), 200, far_first=False)
    assert [len(row.unique()) for row in rows] == [100, 200, 30]
    assert valid.gather(1, rows).all()


def test_far_points_survive_thinning_and_arrive_shuffled():
    xyz, _, valid, _ = padded_scans(1000)
    xyz[0, :50] += 45
    rows = crops.resample(xyz, valid, torch.tensor([200]), 200, far_first=True)[0]
    assert (rows < 50).sum() == 50
    assert (rows[:50] < 50).sum() < 30


def test_the_papers_rotation_picks_each_axis_by_its_odds():
    matrices = warps.random_rotation(torch.zeros(5000, 1, 3), torch.pi, 0, any_axis=True)
    torch.testing.assert_close(matrices.det(), torch.ones(5000))
    fixed = (matrices.diagonal(dim1=1, dim2=2) == 1).float().mean(0)
    torch.testing.assert_close(fixed, torch.tensor([0.33, 0.44, 0.23]), atol=0.025, rtol=0)


def test_elastic_distortion_is_smooth_everywhere():
    line = torch.linspace(-10, 10, 4001)[None, :, None].expand(1, -1, 3)
    moved = warps.elastic(line, 0.2, 0.4) - line
    assert 0.02 < moved.std() < 0.08
    assert moved.diff(dim=1).abs().max() < 0.01


def test_anchors_move_with_the_points_that_they_stand_for():
    scans = padded_scans(400, 300)
    augmentation = Augmentation(points=400, distinct_points=(), cuboid_points=100, elastic=True, shift=2)
    views, anchors, kept = draw_views(scans, [augmentation] * 2, anchors=16)
    assert kept.all(0).float().mean() > 0.9
    for view, own in zip(views, kept, strict=True):
        same_point = (view.channels[:, None] == anchors[:, :, None]).all(3)
        assert torch.equal(same_point.any(2), own)
        torch.testing.assert_close(crops.take(view.xyz, same_point.byte().argmax(2))[own], view.anchors[own])
    assert not torch.allclose(views[0].anchors, views[1].anchors, atol=0.05)


@pytest.mark.parametrize("name", ["paper_joint", "paper_lidar", "sim_joint", "sim_lidar"])
def test_tiny_scans_give_views_without_padding(name):
    recipe = RECIPES[name]()
    augmentations = [replace(format.views, points=64) for format in recipe.trained.values()]
    views, _, _ = draw_views(padded_scans(1, 5, 200, width=1 if recipe.is_lidar else 3), augmentations, 8)
    for view in views:
        assert view.xyz.shape == (3, 64, 3)
        assert view.xyz.abs().max() < 10
