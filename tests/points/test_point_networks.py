import copy
import io

import numpy as np
import pytest
import torch
from support.point_oracles import cloud
from torch import distributed

from depthcontrast_hub.config import architecture_config
from depthcontrast_hub.errors import InputError
from depthcontrast_hub.hub.original_layout import from_original
from depthcontrast_hub.layers.set_abstraction import Geometry
from depthcontrast_hub.layers.shared_mlp import plain_layers
from depthcontrast_hub.models import build_network
from depthcontrast_hub.structures import VoxelBatch

FAMILIES = ["pointnet2_1x", "pointnet2_msg"]
ALL = [*FAMILIES, "pointnet2_2x", "pointnet2_3x", "pointnet2_4x"]
SMALL = Geometry((48, 24, 12, 6), (8, 8, 4, 4))
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
REFERENCE_TOLERANCE = {"atol": 3e-4, "rtol": 1e-4}


def build(architecture="pointnet2_1x"):
    return build_network(architecture_config(architecture))


def batch(network, scans=2, count=200, kind="scattered"):
    return torch.cat([cloud(kind, scans, count), torch.rand(scans, count, network.in_channels - 3)], 2)


@pytest.fixture
def reference(seeded, test_data):
    def load(architecture, device):
        network = build(architecture)
        trunk = {
            key: value
            for key, value in seeded.state_dict(architecture).items()
            if not key.startswith("head.")
        }
        network.load_state_dict(from_original(architecture_config(architecture), trunk, architecture))
        arrays = np.load(test_data / "reference" / architecture / "expected.npz")
        return network.to(device).eval(), {
            name: torch.from_numpy(array).to(device) for name, array in arrays.items()
        }

    return load


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("architecture", ALL)
@torch.no_grad()
def test_matches_the_original(reference, architecture, where):
    network, expected = reference(architecture, where)
    out = network(expected["points"])
    assert torch.equal(out.stages["sa1"].xyz, expected["sa1_xyz"])
    assert torch.equal(out.xyz[:, expected["rows"]], expected["row_xyz"])
    torch.testing.assert_close(out.pooled, expected["pooled"], **REFERENCE_TOLERANCE)
    torch.testing.assert_close(
        out.features[:, expected["rows"]], expected["row_features"], **REFERENCE_TOLERANCE
    )

    stored = copy.deepcopy(dict(network.named_buffers()))
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm1d):
            module.reset_running_stats()
            module.momentum = 1.0
    network.train()(expected["points"])
    for name, statistic in network.named_buffers():
        if statistic.is_floating_point():
            torch.testing.assert_close(statistic, stored[name], **REFERENCE_TOLERANCE)


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("architecture", FAMILIES)
@torch.no_grad()
def test_16_bits_keep_the_pooled_direction(reference, architecture, where):
    network, expected = reference(architecture, where)
    with torch.autocast(where):
        pooled = network(expected["points"][:1]).pooled
    assert torch.cosine_similarity(pooled.float(), expected["pooled"][:1]) > 0.999


@pytest.mark.parametrize("architecture", FAMILIES)
@pytest.mark.parametrize("count", [1, 5, 500])
@torch.no_grad()
def test_any_size_alone_or_in_a_batch(architecture, count):
    network = build(architecture).eval()
    points = batch(network, 3, count)
    together, alone = network(points, SMALL), network(points[1:2], SMALL)
    assert {name: stage.features.shape[2] for name, stage in alone.stages.items()} == network.stage_channels
    assert alone.pooled.shape == (1, network.pooled_channels)
    torch.testing.assert_close(alone.features, together.features[1:2], **REFERENCE_TOLERANCE)
    with plain_layers():
        torch.testing.assert_close(network(points, SMALL).features, together.features, **REFERENCE_TOLERANCE)


@pytest.mark.parametrize("architecture", FAMILIES)
def test_gradients_match_the_plain_route(architecture):
    network = build(architecture).eval()
    oracle, points = copy.deepcopy(network).double(), batch(network)
    for model in (network, oracle):
        model(points, SMALL).pooled.square().sum().backward()
    for ours, theirs in zip(network.parameters(), oracle.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() <= 1e-4 * theirs.grad.norm()


@pytest.mark.parametrize("architecture", FAMILIES)
def test_one_point_trains(architecture):
    network = build(architecture)
    network(batch(network, 1, 1), Geometry((1,) * 4, (1,) * 4)).pooled.sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())
    assert all(buffer.isfinite().all() for buffer in network.buffers())


def test_training_repeats_bit_for_bit(two_threads):
    network = build("pointnet2_msg")
    points, results, state = batch(network, 2, 9000), [], torch.get_rng_state()
    for model in (copy.deepcopy(network), network):
        with torch.autocast("cpu", torch.bfloat16):
            model(points, SMALL).pooled.float().square().sum().backward()
        results.append([*model.buffers(), *(parameter.grad for parameter in model.parameters())])
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("where", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("training", [False, True])
def test_a_16_bit_module_keeps_float32_geometry(dtype, training, where):
    network = build("pointnet2_msg").to(where).train(training)
    points = batch(network, kind="far").to(where)
    expected = network(points, SMALL)
    with torch.set_grad_enabled(training):
        out = network.to(dtype)(points, SMALL)
    assert out.features.dtype == dtype
    for name in ("sa1", "sa2"):
        torch.testing.assert_close(out.stages[name].xyz, expected.stages[name].xyz, rtol=0, atol=0)
        pair = (result.stages[name].features.float().flatten() for result in (out, expected))
        assert torch.cosine_similarity(*pair, 0) > 0.999
    if training:
        out.pooled.float().mean().backward()
        assert all(parameter.grad.dtype == dtype for parameter in network.parameters())


def test_a_non_finite_point_is_never_silent():
    network = build()
    points = batch(network)
    points[0, 7, 1] = torch.nan
    with pytest.raises(InputError, match="NaN"):
        network.eval()(points, SMALL)
    assert network.train()(points, SMALL).pooled[0].isnan().all()


@pytest.mark.parametrize(
    ("architecture", "points", "message"),
    [
        ("pointnet2_1x", torch.zeros(100, 3), r"\(B, N, 3\)"),
        ("pointnet2_1x", torch.zeros(2, 3, 100), r"\(2, 3, 100\)"),
        ("pointnet2_1x", torch.zeros(2, 0, 3), "no points"),
        ("pointnet2_1x", torch.zeros(2, 9, 3, dtype=torch.int64), "int64"),
        ("pointnet2_1x", torch.zeros(2, 9, 3, device="meta"), "is on meta"),
        ("pointnet2_1x", VoxelBatch(torch.zeros(1, 4), torch.zeros(1, 3)), "VoxelBatch"),
        ("pointnet2_msg", torch.zeros(2, 100, 3), "intensity"),
    ],
)
def test_wrong_batches_are_named(architecture, points, message):
    with pytest.raises(InputError, match=message):
        build(architecture)(points)


@pytest.mark.parametrize("centres", [(8, 4, 2), (8, 16, 4, 2), (8, 4, 2, 0)])
def test_wrong_geometries_are_refused(centres):
    with pytest.raises(InputError, match="geometry"):
        build()(torch.zeros(1, 9, 3), Geometry(centres, (4,) * 4))


@pytest.mark.parametrize(
    ("architecture", "backend"), [("pointnet2_1x", "aot_eager"), ("pointnet2_msg", "eager")]
)
def test_compiles_to_one_graph(architecture, backend):
    network = build(architecture).eval()
    twin, points = copy.deepcopy(network), batch(network)
    found = torch.compile(network, fullgraph=True, backend=backend)(points, SMALL).pooled
    expected = twin(points, SMALL).pooled
    torch.testing.assert_close(found, expected, **REFERENCE_TOLERANCE)
    (found.sum() + expected.sum()).backward()
    for ours, theirs in zip(network.parameters(), twin.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() <= 1e-4 * theirs.grad.norm()


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_works_under_function_transforms():
    network = build().eval()
    points = batch(network)
    mapped = torch.vmap(lambda scan: network(scan[None], SMALL).pooled[0])(points)
    torch.testing.assert_close(mapped, network(points, SMALL).pooled, **REFERENCE_TOLERANCE)


@pytest.mark.filterwarnings("error:Grad strides")
def test_trains_under_distributed_data_parallel(tmp_path):
    distributed.init_process_group("gloo", init_method=(tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        network = build()
        twin, points = copy.deepcopy(network), batch(network)
        for model in (torch.nn.parallel.DistributedDataParallel(network), twin):
            for _ in range(2):  # An unused parameter shows at the second step.
                with torch.autocast("cpu", torch.bfloat16):
                    loss = model(points, SMALL).pooled.float().sum()
                loss.backward()
    finally:
        distributed.destroy_process_group()
    for ours, theirs in zip(network.parameters(), twin.parameters(), strict=True):
        assert torch.equal(ours.grad, theirs.grad)


def test_pickles_and_runs_in_inference_mode():
    network, file = build().eval(), io.BytesIO()
    torch.save(network, file)
    file.seek(0)
    points = batch(network)
    with torch.inference_mode():
        assert torch.equal(
            torch.load(file, weights_only=False)(points, SMALL).pooled, network(points, SMALL).pooled
        )
