from random import Random

import numpy as np
import pytest

from depthcontrast_hub import DepthContrastError
from training.simulator import Simulator, object_scan, room_scan, scan_whole_room, street_scan
from training.simulator.categories import MOST_CATEGORIES, Category
from training.simulator.raycast import cast, rotation
from training.simulator.shapes import BOX, CONE, ELLIPSOID, Shape


def contains(kind, local, taper):
    """Whether points in a solid's own frame, scaled to [-1, 1], lie inside it."""
    if kind == BOX:
        return np.abs(local).max(-1) <= 1
    if kind == ELLIPSOID:
        return np.linalg.norm(local, axis=-1) <= 1
    radius = 1 + (taper - 1) * (local[..., 2] + 1) / 2
    return (np.abs(local[..., 2]) <= 1) & (np.linalg.norm(local[..., :2], axis=-1) <= radius)


@pytest.mark.parametrize(("kind", "taper"), [(BOX, 1), (ELLIPSOID, 1), (CONE, 1), (CONE, 0.2), (CONE, 1.6)])
@pytest.mark.parametrize("centre", [(-2.5, 0.0, 0.3), (0.2, 0.1, -2.0)], ids=["across the seam", "below"])
def test_rays_stop_where_marching_first_enters_the_solid(kind, taper, centre):
    size, pose = np.array([1.5, 1.0, 2.0]), {"yaw": 0.4, "pitch": -0.7, "roll": 0.3}
    shape = Shape(Random(0))
    shape.solid(kind, (centre[0], centre[1], centre[2] - 1), size, taper=taper, **pose)
    directions = centre + np.random.default_rng(0).normal(0, 0.7, (300, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)

    reach = np.arange(0.5, 4, 0.0004)
    local = (directions[:, None] * reach[:, None] - centre) @ rotation(*pose.values()) / (size / 2)
    within = contains(kind, local, taper)
    found = cast(shape.table(), np.zeros(3), directions).distance

    assert 30 < within.any(1).sum() < 280
    np.testing.assert_allclose(found, np.where(within.any(1), reach[within.argmax(1)], np.inf), atol=0.00041)


@pytest.mark.parametrize("lidar", [False, True])
def test_a_scan_depends_only_on_its_seed(lidar):
    simulator = Simulator(rays=2000, sector=20)
    scans = [simulator.scan((seed,), lidar) for seed in range(40)]
    np.testing.assert_array_equal(scans[3].xyz, simulator.scan((3,), lidar).xyz)
    assert len({scan.xyz.tobytes() for scan in scans}) == 40
    for scan in scans:
        channels = scan.intensity if lidar else scan.rgb
        assert np.isfinite(scan.xyz).all()
        assert 0 <= channels.min() < channels.max() <= 1


def test_fused_frames_agree_on_the_floor():
    heights = room_scan(np.random.default_rng(1), 20_000, cameras=8).xyz[:, 2]
    assert np.quantile(heights, 0.001) > -0.1
    assert (np.abs(heights) < 0.04).mean() > 0.05


def test_categories_belong_to_their_points():
    rng = np.random.default_rng(1)
    room, street = room_scan(rng, 20_000, cameras=8), street_scan(rng, beams=32)
    floor, walls = (room.xyz[room.categories == kind, 2] for kind in (Category.FLOOR, Category.WALL))
    assert np.median(np.abs(floor)) < 0.02 < 0.5 < np.median(walls)
    road, walls = (street.xyz[street.categories == kind, 2] for kind in (Category.ROAD, Category.BUILDING))
    assert np.median(road) < -1.4 < np.median(walls)
    assert max(Category) < MOST_CATEGORIES


def test_whole_rooms_surround_the_origin_and_have_architectural_detail():
    scans = [scan_whole_room(np.random.default_rng(seed), 8000) for seed in range(20)]
    for scan in scans:
        walls = scan.xyz[scan.categories == Category.WALL]
        assert np.histogram(np.arctan2(walls[:, 1], walls[:, 0]), bins=4)[0].min() > 0
        assert np.median(np.abs(scan.xyz[scan.categories == Category.FLOOR, 2])) < 0.02
    categories = set(np.concatenate([scan.categories for scan in scans]))
    assert {Category.DOOR, Category.WINDOW, Category.COLUMN, Category.BEAM, Category.RADIATOR} <= categories


def test_whole_rooms_is_the_probability_of_a_scan_that_is_not_a_depth_frame():
    simulator = Simulator(rays=1000, objects=0, detailed_rooms=0.5, whole_rooms=0.5)
    scans = [simulator.scan((seed,), False) for seed in range(60)]
    # A depth frame lies in front of its camera, along +y.
    assert 20 < sum(scan.xyz[:, 1].min() < -0.5 for scan in scans) < 45
    np.testing.assert_array_equal(scans[3].xyz, simulator.scan((3,), False).xyz)


def test_an_object_fills_the_unit_sphere():
    assert np.linalg.norm(object_scan(np.random.default_rng(0), 2000).xyz, axis=1).max() == pytest.approx(1)


def test_a_sweep_goes_all_the_way_round_with_the_road_below():
    xyz = street_scan(np.random.default_rng(0), beams=16).xyz
    assert np.histogram(np.arctan2(xyz[:, 1], xyz[:, 0]), bins=12)[0].min() > 100
    assert -2.2 < np.quantile(xyz[:, 2], 0.1) < -1.4


def test_impossible_settings_are_refused():
    with pytest.raises(DepthContrastError, match="rays"):
        Simulator(rays=0)
    with pytest.raises(DepthContrastError, match="whole_rooms"):
        Simulator(whole_rooms=1.5)
