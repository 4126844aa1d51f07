import copy
import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from support.encoders import ALL, INDOOR, assert_same, calibrated, depth_image, room, sweep

from depthcontrast_hub import DepthContrastEncoder, DepthContrastError, PointCloud, depth_to_cloud
from depthcontrast_hub.io import write_ply
from depthcontrast_hub.stages import join_stages, pool_stages


@pytest.mark.parametrize("architecture", ALL)
def test_a_saved_encoder_loads_in_eval_mode_with_the_same_features(architecture, model_folder):
    loaded, xyz = DepthContrastEncoder.from_pretrained(model_folder(architecture)), room(300)
    assert not any(module.training for module in loaded.modules())
    assert torch.equal(loaded.embed([xyz]), calibrated(architecture).embed([xyz]))


@pytest.mark.parametrize("options", [{"device": "gpu"}, {"device": "cuda:99"}, {"dtype": torch.int8}])
def test_unusable_devices_and_types_are_refused(options, model_folder):
    with pytest.raises(DepthContrastError, match=next(iter(options))):
        DepthContrastEncoder.from_pretrained(model_folder("pointnet2_1x"), **options)


def test_a_cloud_is_a_path_an_array_a_tensor_or_a_point_cloud(tmp_path):
    encoder, xyz = calibrated("pointnet2_1x"), room(200).astype(np.float32)
    write_ply(tmp_path / "room.ply", xyz)
    locked = xyz.copy()
    locked.flags.writeable = False
    tensor = torch.tensor(xyz, requires_grad=True)
    forms = [
        tmp_path / "room.ply",
        str(tmp_path / "room.ply"),
        PointCloud(xyz),
        locked,
        np.asfortranarray(xyz),
        tensor,
    ]
    expected = encoder.extract_features(xyz).embedding[None]
    assert_same(encoder.embed(iter(forms)), expected.expand(6, -1))
    assert_same(encoder.embed(np.stack([xyz, xyz])), expected.expand(2, -1))
    for form in forms:
        assert torch.equal(encoder.embed(form), expected)
    assert encoder.embed([]).shape == (0, expected.shape[1])


@pytest.mark.parametrize("cloud", [np.zeros((5, 6)), np.zeros((2, 5, 3)), None, {"xyz": 1}])
def test_other_things_are_not_clouds(cloud):
    with pytest.raises(DepthContrastError, match="PointCloud"):
        calibrated("pointnet2_1x").extract_features(cloud)


@pytest.mark.parametrize("architecture", ALL)
def test_extraction_ignores_and_keeps_the_mode_and_the_statistics(architecture):
    expected = calibrated(architecture).embed([room(300)])
    encoder = copy.deepcopy(calibrated(architecture)).train()
    next(encoder.network.children()).eval()
    modes, state = [module.training for module in encoder.modules()], copy.deepcopy(encoder.state_dict())
    embedding = encoder.embed([room(300)])
    assert torch.equal(embedding, expected) and not embedding.requires_grad and not embedding.is_inference()
    assert [module.training for module in encoder.modules()] == modes
    assert all(torch.equal(value, state[key]) for key, value in encoder.state_dict().items())


@pytest.mark.parametrize("architecture", ALL)
def test_pooled_and_joined_stages_match_extraction_and_carry_gradients(architecture):
    encoder, clouds = copy.deepcopy(calibrated(architecture)), [room(40), room(300, seed=1)]
    layers, output = encoder.config.layers, encoder(encoder.preprocess(clouds))
    results = [encoder.extract_features(cloud) for cloud in clouds]
    origins = [0 if encoder.config.is_lidar else (xyz.min(0) + xyz.max(0)) / 2 + 1 / 3000 for xyz in clouds]
    positions = [
        (result.xyz - torch.tensor(origin)).float() for result, origin in zip(results, origins, strict=True)
    ]
    pooled, joined = pool_stages(output, layers), join_stages(output, layers, positions)
    assert_same(pooled, torch.stack([result.embedding for result in results]))
    assert_same(joined, torch.cat([result.features for result in results]))
    first = next(encoder.parameters())
    for value in (pooled, joined):
        assert torch.autograd.grad(value.sum(), first, retain_graph=True)[0].abs().sum() > 0


def test_layers_choose_the_channels_and_the_positions():
    encoder, xyz = calibrated("pointnet2_1x"), room(1500)
    coarse, both = (
        encoder.extract_features(xyz, layers="sa4"),
        encoder.extract_features(xyz, layers=["sa4", "fp2"]),
    )
    assert coarse.features.shape == (256, 256) and both.features.shape == (1024, 768)
    assert_same(coarse.embedding, torch.cat([coarse.features.amax(0), coarse.features.mean(0)]))
    assert_same(both.features[:256, :256], coarse.features)
    for layers in ("sa9", [], ["sa1", "sa1"]):
        with pytest.raises(DepthContrastError, match="sa1, sa2"):
            encoder.extract_features(xyz, layers=layers)


def test_per_point_interpolates_the_three_nearest_rows():
    xyz = room(600)
    result = calibrated("pointnet2_1x").extract_features(xyz, layers="sa4")
    distances, nearest = torch.cdist(torch.tensor(xyz), result.xyz).topk(3, largest=False)
    weights = torch.nn.functional.normalize(1 / (distances + 1e-8), p=1).float()
    assert_same(result.per_point(), (result.features[nearest] * weights[..., None]).sum(1))


@pytest.mark.parametrize("architecture", ["sparse_unet_small", "lidar_unet"])
def test_per_point_gives_each_point_its_own_voxel(architecture):
    encoder, xyz = calibrated(architecture), room(1500).round(2)
    result = encoder.extract_features(xyz)
    centres = result.spread(result.xyz).numpy()
    assert (np.abs(centres - xyz) <= np.array(encoder.config.voxel_size) / 2 + 1e-4).all()
    assert len(np.unique(centres, axis=0)) == len(result.xyz)


def test_per_point_takes_slices_indices_and_masks():
    xyz = room(100)
    result = calibrated("pointnet2_1x").extract_features(xyz)
    mask = xyz[:, 0] > 2
    whole = pickle.loads(pickle.dumps(result)).per_point().numpy()
    xyz[:] = 0  # The result is lazy, but must not depend on the caller's buffer.
    for rows in (slice(10, 500), slice(None, None, -3), slice(0, 0), [], [5, -1, 5], np.uint8([1, 2]), mask):
        np.testing.assert_array_equal(result.per_point(rows), whole[rows])
    np.testing.assert_array_equal(result.per_point(torch.tensor([3, 4])), whole[3:5])
    for rows in ([100], [0.5], [[1]], [True]):
        with pytest.raises(DepthContrastError, match="rows"):
            result.per_point(rows)
    with pytest.raises(DepthContrastError, match="depth image"):
        result.as_image()


@pytest.mark.parametrize("architecture", INDOOR)
def test_a_depth_frame_is_turned_upright_and_comes_back_as_an_image(architecture):
    encoder, cloud = calibrated(architecture), depth_to_cloud(*depth_image(24, 32), depth_scale=1000)
    result, upright = (
        encoder.extract_features(cloud),
        encoder.extract_features(cloud.xyz[:, [0, 2, 1]] * (1, 1, -1)),
    )
    assert torch.equal(result.as_image(), upright.per_point().view(24, 32, -1))
    assert_same(result.xyz[:, [0, 2, 1]] * torch.tensor([1, 1, -1]), upright.xyz.float())


def test_colour_and_intensity_are_optional_and_used():
    xyz, values = room(300), np.random.default_rng(0).random((300, 3))
    for architecture in ALL:
        bare, full = calibrated(architecture).embed([xyz, PointCloud(xyz, values, values[:, 0])])
        assert torch.allclose(bare, full, atol=1e-3) == (architecture == "pointnet2_1x")


def test_thinning_is_even_distinct_and_shuffled():
    line = np.linspace(0, 1, 300)
    xyz = np.stack([*np.meshgrid(line * 4, line * 4), np.zeros((300, 300))], -1).reshape(-1, 3)
    points = calibrated("pointnet2_1x").preprocess(np.concatenate([xyz, np.tile(xyz[:9], (9000, 1))]))[0]
    assert len(points.unique(dim=0)) == len(points) == 20_000
    for part in (points, points[:4000]):
        counts = np.histogram2d(part[:, 0], part[:, 1], 4)[0]
        assert np.abs(counts - counts.mean()).max() < 4 * counts.mean() ** 0.5


def test_a_thinned_sweep_keeps_its_far_points():
    xyz = sweep(20_000)
    distances = calibrated("pointnet2_msg", num_points=8000).preprocess(xyz)[0, :, :3].norm(dim=1)
    far = np.linalg.norm(np.unique(xyz, axis=0), axis=1) > 40
    assert len(distances) == 8000 and (distances > 40).sum() == far.sum()
    assert abs((distances[:4000] > 40).sum() / far.sum() - 0.5) < 0.05


def square_mesh(side):
    corners = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0.0]]) * side
    return PointCloud(corners, rgb=corners / side, faces=[[0, 1, 2], [0, 2, 3]])


@pytest.mark.parametrize("architecture", INDOOR)
def test_a_mesh_is_sampled_over_its_surface(architecture):
    encoder = calibrated(architecture, num_points=2000)
    result = encoder.extract_features(square_mesh(2))
    counts = np.histogram2d(result.xyz[:, 0], result.xyz[:, 1], 2, [(0, 2), (0, 2)])[0]
    assert counts.min() > 0.8 * counts.mean() > 100
    assert len(result.per_point()) == 4
    assert torch.equal(result.embedding, encoder.extract_features(square_mesh(2)).embedding)
    for side in (80, 2000):
        with pytest.raises(DepthContrastError, match="fit_unit_sphere"):
            encoder.extract_features(square_mesh(side))
    with pytest.raises(DepthContrastError, match="limit"):
        encoder.extract_features(dataclasses.replace(square_mesh(2000), unit="m"))


def test_a_large_mesh_is_sampled_densely_and_tiled():
    result = calibrated("pointnet2_1x", num_points=300).extract_features(square_mesh(14), layers="sa1")
    assert len(result.xyz) > 0.99 * (14 / 0.25) ** 2 and len(result.per_point()) == 4


@pytest.mark.parametrize("architecture", INDOOR)
def test_fit_unit_sphere_ignores_size_and_returns_the_callers_coordinates(architecture):
    encoder, xyz = calibrated(architecture), room(1200)
    small, large = (encoder.extract_features(cloud, fit_unit_sphere=True) for cloud in (xyz, xyz * 1024 + 7))
    assert_same(large.features, small.features)
    assert_same((large.xyz - 7) / 1024, small.xyz)
    radius = calibrated("pointnet2_1x").preprocess(xyz, fit_unit_sphere=True).norm(dim=2).max()
    assert radius == pytest.approx(1, abs=1e-3)
    with pytest.raises(DepthContrastError, match="indoor"):
        calibrated("lidar_unet").embed([xyz], fit_unit_sphere=True)


def test_diverged_weights_are_an_error_rather_than_features():
    encoder = copy.deepcopy(calibrated("pointnet2_1x"))
    with torch.no_grad():
        list(encoder.parameters())[-1].fill_(torch.inf)
    with pytest.raises(DepthContrastError, match="not finite"):
        encoder.embed([room(20)])


def test_importing_the_package_leaves_the_slow_libraries_for_later():
    code = "import sys, depthcontrast_hub; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"numba", "triton", "trimesh", "laspy", "pypcd4", "PIL", "huggingface_hub"} & set(
        loaded.split()
    )


@pytest.mark.gpu
@pytest.mark.parametrize("architecture", ALL)
def test_a_gpu_gives_the_features_of_the_cpu(architecture, model_folder):
    encoder = DepthContrastEncoder.from_pretrained(model_folder(architecture), device="cuda")
    for xyz in (room(), room(4000, (15, 2, 2))):
        found, expected = encoder.extract_features(xyz), calibrated(architecture).extract_features(xyz)
        assert torch.cosine_similarity(found.per_point(), expected.per_point()).mean() > 0.999
