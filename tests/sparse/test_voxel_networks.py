"""What users rely on in the voxel networks, with random weights."""

import copy

import pytest
import torch
from support.sparse import DEVICES, TUNED, WAYMO_RANGE, randn, random_batch, random_network, using

from depthcontrast_hub.config import architecture_config
from depthcontrast_hub.errors import InputError
from depthcontrast_hub.structures import VoxelBatch
from depthcontrast_hub.voxelize import voxelize

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning:depthcontrast_hub")
SMALL, LIDAR = "sparse_unet_small", "lidar_unet"


@pytest.fixture(params=[SMALL, LIDAR])
def architecture(request):
    return request.param


@pytest.fixture
def network(architecture):
    return random_network(architecture)


@pytest.fixture
def batch(architecture):
    return random_batch(architecture)


def gradients(network, batch):
    out = network(batch)
    loss = out.pooled.float().square().mean() + out.features.float().square().mean()
    return torch.autograd.grad(loss, list(network.parameters()))


def cosine(first, second):
    first, second = (
        torch.cat([part.cpu().double().flatten() for part in parts]) for parts in (first, second)
    )
    return torch.cosine_similarity(first, second, dim=0)


def test_sizes():
    sizes = {
        name: sum(parameter.numel() for parameter in random_network(name).parameters())
        for name in ("sparse_unet", SMALL, LIDAR)
    }
    # The originals' counts, less their projection heads.
    assert sizes["sparse_unet"] == 57_238_880 - 257 * (256 + 128)
    assert sizes[LIDAR] == 1_930_976 - 2 * 129 * 128
    assert sizes[SMALL] <= 4_500_000


@torch.no_grad()
def test_stages_are_as_declared(architecture, network, batch):
    out = network(batch)
    widths = [(name, stage.features.shape[1]) for name, stage in out.stages.items()]
    assert widths == list(network.stage_channels.items())
    assert set(architecture_config(architecture).layers) <= set(out.stages)
    assert out.pooled.shape == (2, network.pooled_channels)
    assert out.features is out.stages["dec0"].features


@torch.no_grad()
def test_level_0_follows_the_input_order(network, batch):
    out, flipped = network(batch), network(VoxelBatch(batch.coords.flip(0), batch.features.flip(0)))
    for name in ("enc0", "dec0"):
        assert torch.equal(out.stages[name].coords, batch.coords.int())
        torch.testing.assert_close(
            [part.flip(0) for part in flipped.stages[name]], [*out.stages[name]], atol=0, rtol=0
        )


@torch.no_grad()
def test_a_scan_does_not_depend_on_its_batch(network, batch):
    second = batch.coords[:, 0] == 1
    alone = network(VoxelBatch(batch.coords[second] * torch.tensor([0, 1, 1, 1]), batch.features[second]))
    together = network(batch)
    assert torch.equal(alone.pooled, together.pooled[1:])
    assert torch.equal(alone.features, together.features[second])


@torch.no_grad()
def test_negative_coordinates_behave_like_positive_ones():
    network, batch = random_network(SMALL), random_batch(SMALL)
    moved = VoxelBatch(batch.coords - torch.tensor([0, 16, 32, 32752]), batch.features)
    assert torch.equal(network(moved).features, network(batch).features)


@torch.no_grad()
def test_positions_are_voxel_centres(architecture, network):
    config = architecture_config(architecture)
    point = torch.tensor([[-3.33, 7.07, -1.23]])
    batch, _ = voxelize(config, point, torch.ones(1, 1 if config.is_lidar else 3), torch.zeros(1))
    stages, size = network(batch).stages, torch.tensor(config.voxel_size)
    assert ((stages["enc0"].xyz - point).abs() <= size / 2).all()
    for depth in range(1, 4):
        fine, coarse = stages[f"enc{depth - 1}"].xyz, stages[f"enc{depth}"].xyz
        offsets = ((coarse[:, None] - fine) / (size * 2 ** (depth - 1))).abs()
        # A window of 3 cells is centred on one of them, and a window of 2 between the two.
        allowed = torch.tensor([0.0, 1.0] if config.is_lidar else [0.5])
        in_window = ((offsets[..., None] - allowed).abs() < 1e-3).any(3).all(2)
        assert in_window.any(1).all()


def test_lidar_positions_follow_the_unpadded_last_stride():
    batch = VoxelBatch(torch.tensor([[0, 8, 8, 4]]), torch.ones(1, 4))
    stages = random_network(LIDAR, point_range=WAYMO_RANGE)(batch).stages
    for stage in stages.values():
        torch.testing.assert_close(stage.xyz, torch.tensor([[0.85, -74.15, -2.1]]))


def test_the_fused_path_follows_every_change_of_the_weights(network, batch):
    for _ in range(2):
        with torch.no_grad():
            fused = network(batch).features
        torch.testing.assert_close(fused, network(batch).features, atol=1e-4, rtol=1e-4)
        for value in network.state_dict().values():
            if value.is_floating_point():
                value.data.mul_(0.9)


@torch.no_grad()
def test_hooks_fire_at_inference():
    network, seen = random_network(SMALL), []
    network.bn0.register_forward_hook(lambda module, inputs, out: seen.append(out))
    assert torch.equal(network(random_batch(SMALL)).stages["enc0"].features.amax(0), seen[0].relu().amax(0))


@pytest.mark.parametrize(("name", "device"), [TUNED[0], TUNED[2]])
def test_training_matches_the_plain_definition_in_float64(network, batch, name, device, monkeypatch):
    # Rounding puts the odd sum on the other side of a ReLU's kink, which would hide real differences.
    monkeypatch.setattr(torch.Tensor, "relu", lambda values: torch.nn.functional.softplus(values))
    exact = copy.deepcopy(network).double().train()
    expected = gradients(exact, batch)
    with using(name):
        found = gradients(network.to(device).train(), batch.to(device))
    for mine, other in zip(found, expected, strict=True):
        assert (mine.cpu() - other).norm() < 1e-3 * other.norm()
    for mine, other in zip(network.buffers(), exact.buffers(), strict=True):
        torch.testing.assert_close(mine.cpu().double(), other.double(), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("name", "device"), TUNED[1:])
@torch.no_grad()
def test_triton_runs_a_whole_network(name, device):
    network, batch = random_network(LIDAR).half(), random_batch(LIDAR, count=3)
    expected = network(batch)
    with using(name):
        out = network.to(device)(batch.to(device))
    assert torch.equal(out.stages["enc3"].coords.cpu(), expected.stages["enc3"].coords)
    torch.testing.assert_close(out.pooled.cpu(), expected.pooled, atol=5e-3, rtol=5e-3)


def test_training_repeats_exactly(network, batch):
    torch.testing.assert_close(gradients(network.train(), batch), gradients(network, batch), atol=0, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(network, batch, device, dtype):
    expected, exact = network(batch), gradients(network, batch)
    network, batch = network.to(device), batch.to(device)
    with torch.autocast(device, dtype):
        with torch.no_grad():
            out = network(batch)
        found = gradients(network, batch)
        first, second = (gradients(network.train(), batch) for _ in range(2))
    assert (out.features.dtype, out.xyz.dtype) == (dtype, torch.float32)
    assert torch.equal(out.stages["enc0"].coords.cpu(), expected.stages["enc0"].coords)
    assert cosine([out.features], [expected.features]) > 0.999
    assert cosine(found, exact) > 0.99
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def test_a_compiled_model_can_hold_a_voxel_network(network, batch):
    compiled = torch.compile(lambda voxels: network(voxels).pooled * 2, backend="eager")
    assert torch.equal(compiled(batch), network(batch).pooled * 2)


@torch.no_grad()
def test_weights_in_16_bits(network, batch):
    expected, out = network(batch), network.bfloat16()(batch)
    assert (out.features.dtype, out.xyz.dtype) == (torch.bfloat16, torch.float32)
    assert cosine([out.features], [expected.features]) > 0.999


def test_gradients_reach_the_input_in_its_order(network, batch):
    features = batch.features.requires_grad_()
    network.requires_grad_(False)(batch).pooled[1].sum().backward()
    first = batch.coords[:, 0] == 0
    assert not features.grad[first].any() and features.grad[~first].any()


@pytest.mark.parametrize("voxels", [1, 3])
def test_a_coarsest_level_of_one_voxel_trains(network, batch, voxels):
    tiny = VoxelBatch(torch.tensor([[0, 0, 0, z] for z in range(voxels)]), batch.features[:voxels])
    assert len([stage for stage in network(tiny).stages.values() if len(stage.xyz) == 1]) > 0
    found = gradients(network.train(), tiny)
    assert all(value.isfinite().all() for value in (*found, *network.buffers()))
    assert found[0].any()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_lidar_voxels_that_never_reach_the_last_level(dtype):
    network = random_network(LIDAR, point_range=WAYMO_RANGE).to(dtype)
    batch = VoxelBatch(torch.tensor([[0, 5, 5, 29], [0, 6, 5, 29]]), randn(2, 4))
    with torch.no_grad():
        out = network(batch)
    assert len(out.stages["enc3"].xyz) == 0 and out.features.isfinite().all()
    assert all(value.isfinite().all() for value in (*gradients(network.train(), batch), *network.buffers()))


def test_the_lidar_grid_follows_the_range():
    assert random_network(LIDAR).grid == (2560, 2560, 241)
    assert random_network(LIDAR, point_range=(0, -40, -3, 70.4, 40, 1)).grid == (750, 1500, 31)
    with pytest.raises(InputError, match="point_range"):
        random_network(LIDAR, point_range=(0, 0, 0, -5, 5, 5))


@pytest.mark.parametrize(
    ("coords", "features", "message"),
    [
        ([[0.0, 1, 2, 3]], torch.ones(1, 3), "integers"),
        ([[1, 2, 3]], torch.ones(1, 3), r"\(V, 4\)"),
        ([[0, 1, 2, 3]], torch.ones(1, 6), r"\(1, 3\) floats"),
        ([[0, 1, 2, 3]], torch.ones(2, 3), r"\(1, 3\) floats"),
        ([[0, 1, 2, 3]], torch.ones(1, 3, dtype=torch.uint8), "uint8"),
        ([[0, 1, 2, 3]], torch.ones(1, 3, device="meta"), "is on meta"),
        (torch.empty(0, 4, dtype=torch.int32), torch.ones(0, 3), "no voxels"),
        (
            [[0, 1, 2, 3], [0, 5, 5, 5], [0, 1, 2, 3]],
            torch.ones(3, 3),
            r"\(0, 1, 2, 3\) occurs more than once",
        ),
        ([[0, 1, 2, 3], [2, 1, 2, 3]], torch.ones(2, 3), "scan 1 of the batch has no voxels"),
        ([[-1, 1, 2, 3]], torch.ones(1, 3), "batch indices"),
        ([[0, 1, 40_000, 3]], torch.ones(1, 3), "within 32766 cells"),
    ],
)
def test_bad_batches(coords, features, message, xyz_networks):
    for network in xyz_networks:
        with pytest.raises(InputError, match=message):
            network(VoxelBatch(torch.as_tensor(coords), features))


@pytest.fixture(scope="module")
def xyz_networks():
    return random_network(SMALL), random_network(LIDAR, lidar_input="xyz")


def test_points_and_cells_outside_the_grid_are_refused(xyz_networks):
    with pytest.raises(InputError, match="takes a VoxelBatch"):
        xyz_networks[0](torch.zeros(1, 100, 3))
    for voxel in ([0, -1, 0, 0], [0, 0, 0, 241]):
        with pytest.raises(InputError, match="outside the grid"):
            xyz_networks[1](VoxelBatch(torch.tensor([voxel]), torch.ones(1, 3)))
