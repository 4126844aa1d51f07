"""The benchmark command's tables and operation counts. Nothing here asserts on a time."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.bench import Bench
from benchmarks.command import main
from benchmarks.operations import operation_count
from benchmarks.scans import RealScans
from depthcontrast_hub import DepthContrastEncoder, VoxelBatch
from depthcontrast_hub.layers.set_abstraction import Geometry
from depthcontrast_hub.layers.shared_mlp import plain_layers


def test_forward_prints_a_table_from_simulated_scans(capsys, monkeypatch):
    monkeypatch.delenv("DEPTHCONTRAST_TEST_DATA", raising=False)
    main(["--only", "forward", "--models", "pointnet2_1x", "--seconds", "0"])
    lines = capsys.readouterr().out.splitlines()
    assert f"torch {torch.__version__.partition('+')[0]}" in lines[0] and "simulated" in lines[0]
    assert [line for line in lines if line.startswith("#")] == ["### Forward pass"]
    header, rule, cells = (line[2:-2].split(" | ") for line in lines if line.startswith("|"))
    assert rule == ["---"] * len(header)
    row = dict(zip(header, cells, strict=True))
    assert (row["network"], row["GFLOP"], row["target"]) == ("`pointnet2_1x`", "11.5", "2.5")
    assert all(row[column] for column in ("one scan", "/ floor (torch.mm)", "/ floor (best)", "scans/s"))


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["--models", "pointnet"], "unknown architecture"), ([], "must hold")]
)
def test_bad_options_end_in_one_line(tmp_path, arguments, cause):
    with pytest.raises(SystemExit, match=cause):
        main(["--data", str(tmp_path), *arguments])


@pytest.mark.parametrize("architecture", ["pointnet2_1x", "pointnet2_msg"])
def test_point_counts_are_what_torch_counts_on_the_plain_route(architecture):
    network = DepthContrastEncoder.from_architecture(architecture).network.eval()
    network.geometry = Geometry((64, 32, 16, 8), network.geometry.neighbours)
    points = torch.rand(2, 100, network.in_channels)
    with torch.no_grad(), plain_layers(), FlopCounterMode(display=False) as counter:
        network(points)
    assert operation_count(network, points) == counter.get_total_flops()


def test_a_lone_voxel_uses_one_slot_of_each_kernel():
    network = DepthContrastEncoder.from_architecture("sparse_unet_small").network.eval()
    voxel = VoxelBatch(torch.zeros(1, 4, dtype=torch.int32), torch.ones(1, 3))
    slots = sum(weight[0].numel() for weight in network.parameters() if weight.ndim == 3)
    assert operation_count(network, voxel) == 2 * slots


@pytest.mark.parametrize(
    ("architecture", "gflop"),
    [("pointnet2_3x", 91.5), ("pointnet2_msg", 13.6), ("sparse_unet", 63.3), ("lidar_unet", 8.2)],
)
def test_counts_on_the_reference_scans_are_those_of_the_targets(test_data, architecture, gflop):
    bench = Bench(torch.device("cpu"), RealScans(test_data), (), 0)
    encoder = bench.reference_encoder(architecture)
    assert round(operation_count(encoder.network, bench.scans.reference_batch(encoder, 1)) / 1e9, 1) == gflop
