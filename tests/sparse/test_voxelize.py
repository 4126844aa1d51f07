from collections import defaultdict
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.sparse import randn

from depthcontrast_hub.config import architecture_config
from depthcontrast_hub.errors import InputError
from depthcontrast_hub.ops.voxel_groups import cpu, plain
from depthcontrast_hub.voxelize import voxel_grid, voxelize

INDOOR, LIDAR = architecture_config("sparse_unet"), architecture_config("lidar_unet")


def one_scan(config, points):
    xyz = torch.as_tensor(points).reshape(-1, 3)
    return voxelize(config, xyz, torch.ones(len(xyz), 1 if config.is_lidar else 3), torch.zeros(len(xyz)))


@given(
    st.sampled_from([INDOOR, LIDAR, replace(LIDAR, lidar_input="xyz")]),
    st.integers(1, 300),
    st.integers(0, 99),
)
def test_each_voxel_is_made_of_the_points_in_it(config, count, seed):
    size = torch.tensor(config.voxel_size)
    xyz, scan = randn(count, 3, seed=seed) * size, torch.arange(count) % 2
    channels = randn(count, 1 if config.is_lidar else 3, seed=seed + 1).sigmoid()
    voxels, rows = voxelize(config, xyz, channels, scan)

    assert len(voxels.coords.unique(dim=0)) == len(voxels.coords) == len(rows.unique())
    assert torch.equal(voxels.coords[rows, 0].long(), scan)
    corner = torch.tensor(config.point_range[:3]) if config.is_lidar else 0
    assert ((corner + (voxels.coords[rows, 1:] + 0.5) * size - xyz).abs() <= size / 2 + 1e-4).all()
    members = defaultdict(list)
    for point, row in enumerate(rows.tolist()):
        members[row].append(point)
    values = torch.cat([xyz, channels], 1)[:, : len(config.lidar_input)]
    for row, points in members.items():
        expected = values[points[:5]].mean(0) if config.is_lidar else channels[points[0]] - 0.5
        torch.testing.assert_close(voxels.features[row], expected)


@given(
    st.sampled_from([INDOOR, LIDAR, replace(INDOOR, point_range=(-1, -1, -1, 1, 2, 1))]),
    st.sampled_from([torch.float16, torch.float32, torch.float64]),
    st.sampled_from([0.05, 1, 60]),
    st.integers(0, 2000),
    st.sampled_from([1, 5]),
)
def test_the_cpu_kernel_groups_points_as_torch_does(config, dtype, extent, count, k):
    # Whole centimetres put many points on the edge of a voxel.
    xyz = (randn(count, 3, seed=count).double() * extent).round(decimals=2).to(dtype)
    xyz[::7, 0], xyz[::11, 1], xyz[::13, 2] = torch.nan, torch.inf, -torch.inf
    arguments = (xyz, torch.arange(count) % 3, voxel_grid(config), k)
    torch.testing.assert_close(cpu.group_points(*arguments), plain.group_points(*arguments), atol=0, rtol=0)


def test_either_side_of_zero_is_another_voxel():
    voxels, rows = one_scan(INDOOR, [[0.01, 0, 0], [-0.01, 0, 0]])
    assert voxels.coords[rows].tolist() == [[0, 0, 0, 0], [0, -1, 0, 0]]


@pytest.mark.parametrize("config", [LIDAR, replace(INDOOR, point_range=LIDAR.point_range)])
def test_points_without_a_place_get_no_row(config):
    points = [[torch.nan, 0, 0], [-100, -100, 0], [0, torch.inf, 0], [128, 0, 0], [0, 0, -16.1], [1e30, 0, 0]]
    voxels, rows = one_scan(config, points)
    assert rows.tolist() == [-1, 0, -1, -1, -1, -1]
    assert voxels.features.isfinite().all()


@pytest.mark.parametrize("config", [INDOOR, LIDAR])
@pytest.mark.parametrize("points", [[], [[torch.nan] * 3]])
def test_no_usable_point_gives_no_voxel(config, points):
    voxels, rows = one_scan(config, points)
    assert (voxels.coords.shape, len(voxels.features), rows.tolist()) == ((0, 4), 0, [-1] * len(points))


def test_bad_input():
    for far in (500_000.0, -1e30):
        with pytest.raises(InputError, match="recentre"):
            one_scan(INDOOR, [far, 0, 0])
    with pytest.raises(InputError, match="batch indices"):
        voxelize(INDOOR, torch.zeros(2, 3), torch.zeros(2, 3), torch.tensor([0, -1]))
    with pytest.raises(InputError, match=r"channels \(N, 1\)"):
        voxelize(LIDAR, torch.zeros(5, 3), torch.zeros(5, 3), torch.zeros(5))
    with pytest.raises(InputError, match="reads points"):
        one_scan(architecture_config("pointnet2_1x"), [0.0, 0, 0])
