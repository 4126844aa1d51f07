"""Inputs that break other libraries, for point and voxel models alike."""

import random

import numpy as np
import pytest
import torch
from support.encoders import ALL, INDOOR, LIDAR, assert_same, calibrated, depth_image, room, sweep

from depthcontrast_hub import DepthContrastError, PointCloud, depth_to_cloud, read_point_cloud

every_model = pytest.mark.parametrize("architecture", ALL)
indoor_models = pytest.mark.parametrize("architecture", INDOOR)
lidar_models = pytest.mark.parametrize("architecture", LIDAR)


def thinning(architecture):
    """An encoder that has to choose among the points of a test's scan, if its architecture ever does."""
    return calibrated(architecture, num_points=None if architecture == "lidar_unet" else 1500)


@every_model
def test_a_batch_of_one_keeps_its_axis_and_equals_its_row_in_a_larger_batch(architecture):
    encoder, clouds = calibrated(architecture), [room(400), room(700, seed=1)]
    alone = encoder.embed(clouds[:1])
    assert alone.shape[0] == 1
    assert_same(alone[0], encoder.embed(clouds)[0])
    with torch.no_grad():
        pooled = encoder(encoder.preprocess(clouds[:1])).pooled
        assert pooled.shape == (1, encoder.network.pooled_channels)
        assert_same(pooled[0], encoder(encoder.preprocess(clouds)).pooled[0])


@every_model
def test_clouds_of_very_different_sizes_in_one_call(architecture):
    encoder = thinning(architecture)
    clouds = [room(count, seed=count) for count in (1, 5, 8, 500, 120_000)]
    for cloud, embedding in zip(clouds, encoder.embed(clouds), strict=True):
        result = encoder.extract_features(cloud)
        assert_same(embedding, result.embedding)
        rows = result.spread(result.features[:, ::50])
        assert len(rows) == len(cloud) and rows.isfinite().all() and result.valid.all()


@every_model
@pytest.mark.parametrize("copies", [4, 200])
def test_repeated_points_count_once(architecture, copies):
    encoder, corners = calibrated(architecture), np.indices((2, 2, 2)).reshape(3, 8).T * 1.51
    result, once = encoder.extract_features(np.tile(corners, (copies, 1))), encoder.extract_features(corners)
    assert len(result.xyz) == len(once.xyz) and len(result.xyz.unique(dim=0)) == len(result.xyz) >= 8
    assert torch.equal(result.embedding, once.embedding)
    assert torch.equal(result.per_point(), once.per_point().repeat(copies, 1))


@every_model
def test_points_next_to_the_origin_are_sampled_like_any_others(architecture):
    xyz = np.random.default_rng(0).uniform(-0.011, 0.011, (100, 3))
    result = calibrated(architecture).extract_features(xyz)
    assert result.valid.all() and result.per_point().abs().sum(1).gt(0).all()
    if architecture.startswith("pointnet"):
        assert len(result.xyz) == 100


@indoor_models
@pytest.mark.parametrize("hole", [0, np.nan, np.inf, 65535])
def test_pixels_without_depth_touch_nothing_else(architecture, hole):
    encoder, (depth, intrinsics) = thinning(architecture), depth_image()
    depth = depth.astype(np.float32)
    depth[10:20, 5:30] = hole
    cloud = depth_to_cloud(depth, intrinsics, depth_scale=1000)
    result = encoder.extract_features(cloud)
    without = encoder.extract_features(PointCloud(cloud.xyz[cloud.valid], up="-y"))
    assert (~result.valid).sum() == 250
    assert not result.as_image()[10:20, 5:30].any()
    assert torch.equal(result.per_point(result.valid), without.per_point())
    with pytest.raises(DepthContrastError, match="valid"):
        encoder.extract_features(depth_to_cloud(np.full_like(depth, hole), intrinsics, depth_scale=1000))


@every_model
def test_positions_that_are_not_finite_touch_nothing_else(architecture):
    encoder, xyz = calibrated(architecture), room(500).astype(np.float32)
    broken = np.array([[np.nan, 0, 0], [0, np.inf, 0], [0, 0, np.finfo(np.float32).max]], np.float32)
    result = encoder.extract_features(np.concatenate([broken, xyz]))
    assert result.valid.tolist() == [False] * 3 + [True] * 500
    assert not result.per_point(slice(3)).any()
    assert torch.equal(result.per_point(slice(3, None)), encoder.extract_features(xyz).per_point())


@indoor_models
@pytest.mark.parametrize("decimals", [3, 12])
@pytest.mark.parametrize("size", [(4, 3, 2.5), (15, 2, 2)], ids=["room", "tiled"])
def test_survey_coordinates_change_nothing(architecture, decimals, size):
    encoder, xyz, shift = thinning(architecture), room(4000, size).round(decimals), np.array([5e5, 5e6, 100])
    near, far = encoder.extract_features(xyz), encoder.extract_features(xyz + shift)
    assert_same(far.embedding, near.embedding)
    assert_same(far.features, near.features)
    np.testing.assert_allclose(far.xyz.numpy() - shift, near.xyz.numpy(), atol=1e-6, rtol=0)
    assert (
        torch.isclose(far.per_point(), near.per_point(), atol=1e-3, rtol=1e-3).all(1).float().mean() > 0.995
    )


@every_model
def test_millimetres_need_a_unit_and_a_stated_unit_is_believed(architecture):
    encoder, xyz = calibrated(architecture), room(1000)
    for scan in (xyz, np.tile(xyz, (3, 1)), room(200_000)):
        with pytest.raises(DepthContrastError, match='unit="mm"'):
            encoder.extract_features(scan * 1000)
    stated, metres = (
        encoder.extract_features(PointCloud(xyz * 1000, unit="mm")),
        encoder.extract_features(xyz),
    )
    assert_same(stated.features, metres.features)
    assert_same(stated.xyz / 1000, metres.xyz)
    assert encoder.embed([PointCloud(xyz * 100, unit="m")]).isfinite().all()


@every_model
def test_sparse_but_honest_scans_pass_the_unit_check(architecture):
    grid = np.indices((40, 40, 1)).reshape(3, -1).T * 0.4
    for xyz in (room(1000, (12, 12, 3)), room(1000, (40, 30, 5)), sweep(1000), grid):
        assert calibrated(architecture).preprocess(xyz) is not None


def test_real_scans_pass_the_unit_check(test_data):
    names = ["formats/pcl_office1.pcd", "formats/pcldata_room_scan1.pcd", "formats/pcl_car6.pcd"]
    names += ["lidar_files/kitti_08_000000.bin", "lidar_files/nuscenes_lidar_top.pcd.bin"]
    for name in names:
        xyz = read_point_cloud(test_data / "data" / name).xyz
        for architecture in ("pointnet2_1x", "pointnet2_msg"):
            assert len(calibrated(architecture).preprocess([xyz, xyz[:: max(len(xyz) // 1500, 1)]])) == 2
            with pytest.raises(DepthContrastError, match="unit"):
                calibrated(architecture).preprocess(xyz * 1000)


@every_model
def test_input_order_changes_nothing(architecture):
    generator, encoder = np.random.default_rng(0), thinning(architecture)
    xyz = room(3000).round(2)
    xyz = np.concatenate([xyz, xyz[:500], xyz[:500] + 1e-5])
    xyz = xyz[np.lexsort(xyz.T)]
    rgb, intensity, order = generator.random((4000, 3)), generator.random(4000), generator.permutation(4000)
    raster = encoder.extract_features(PointCloud(xyz, rgb, intensity))
    shuffled = encoder.extract_features(PointCloud(xyz[order], rgb[order], intensity[order]))
    assert torch.equal(shuffled.embedding, raster.embedding)
    assert torch.equal(shuffled.per_point(), raster.per_point(order))


@every_model
def test_the_same_call_twice_is_identical_and_leaves_random_state_alone(architecture, model_folder):
    def random_state():
        return random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().numpy().tobytes()

    encoder, xyz, folder = thinning(architecture), room(2000), model_folder(architecture)
    before = random_state()
    first, second = encoder.extract_features(xyz), encoder.extract_features(xyz)
    type(encoder).from_pretrained(folder)
    assert torch.equal(first.features, second.features) and torch.equal(first.per_point(), second.per_point())
    assert random_state() == before


@pytest.mark.parametrize("architecture", ["sparse_unet_small", "lidar_unet"])
def test_either_side_of_zero_is_two_voxels(architecture):
    assert len(calibrated(architecture).preprocess(np.array([[-0.01, 0, 0], [0.01, 0, 0]])).coords) == 2


@lidar_models
def test_a_full_sweep_has_features_behind_the_sensor(architecture):
    xyz = sweep()
    result = calibrated(architecture).extract_features(xyz)
    assert result.valid.all() and result.xyz[:, 0].min() < -69
    assert result.per_point(xyz[:, 0] < 0).std(0).mean() > 0.01


def test_points_outside_the_range_are_invalid_and_a_scan_with_none_inside_is_named():
    encoder, xyz = calibrated("lidar_unet"), sweep(500)
    result = encoder.extract_features(np.concatenate([xyz, [[300, 0, 0], [128, 0, 0]]]))
    assert result.valid.tolist() == [True] * 500 + [False] * 2 and not result.per_point([-1, -2]).any()
    for outside in (xyz + 500, np.zeros((0, 3))):
        with pytest.raises(DepthContrastError, match=r"scan 1 .*range.*-128\.0"):
            encoder.embed([xyz, outside])


@every_model
def test_no_points_is_an_error_that_names_the_scan(architecture):
    for empty in (np.zeros((0, 3)), np.full((5, 3), np.nan)):
        with pytest.raises(DepthContrastError, match="scan 1 has no points"):
            calibrated(architecture).embed([room(10), empty])


@lidar_models
def test_a_sweep_in_map_coordinates_is_refused(architecture):
    with pytest.raises(DepthContrastError, match="sensor"):
        calibrated(architecture).extract_features(sweep(500) + np.array([5e5, 5e6, 0]))


@every_model
def test_geometry_stays_in_float32_far_away_in_16_bits(architecture):
    encoder, xyz = (
        calibrated(architecture),
        room(300) + np.array([100 if architecture == "lidar_unet" else 300, 0, 0]),
    )
    exact = encoder.extract_features(xyz)
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        assert encoder(encoder.preprocess(xyz)).xyz.dtype == torch.float32
        assert torch.equal(encoder.extract_features(xyz).per_point(), exact.per_point())
    encoder.compute_dtype = torch.bfloat16
    halved = encoder.extract_features(xyz)
    assert torch.equal(halved.xyz, exact.xyz) and halved.features.dtype == torch.float32
    assert not torch.equal(halved.embedding, exact.embedding)
    assert torch.cosine_similarity(halved.embedding, exact.embedding, dim=0) > 0.999
