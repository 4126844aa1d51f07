"""The preprocessing kernels, against numpy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from depthcontrast_hub import PointCloud
from depthcontrast_hub.config import architecture_config
from depthcontrast_hub.preprocessing import kernels, prepare_scan
from depthcontrast_hub.preprocessing.sampling import OFF_GRID, sample_rows
from depthcontrast_hub.preprocessing.sampling_kernels import hash_cells
from depthcontrast_hub.stages import pool_scan
from depthcontrast_hub.structures import Stage

ORIGIN = np.array([0.5, -2.0, 30.0])


def points(count, dtype=np.float32):
    return np.random.default_rng(count).normal(size=(count, 3)).astype(dtype)


@given(st.integers(2, 3000) | st.just(70_000), st.floats(0, 1), st.sampled_from([0.001, 0.3, 50]))
def test_a_sample_is_the_least_point_of_each_cell_with_a_low_hash(size, share, cell):
    xyz, count = points(size).round(1), 1 + int(share * (size - 2))
    rgb = np.random.default_rng(0).random((size, 3))
    scan = prepare_scan(architecture_config("sparse_unet"), PointCloud(xyz, rgb, unit="m"))
    rows, keys = hash_cells(scan.xyz, scan.rows, ORIGIN + OFF_GRID, cell)
    assert len(np.unique(keys)) == len(np.unique(np.floor((xyz - (ORIGIN + OFF_GRID)) * (1 / cell)), axis=0))
    order = np.lexsort([*rgb[rows].T[::-1], *xyz[rows].T[::-1], keys])
    expected = rows[order][np.unique(keys[order], return_index=True)[1]][:count]
    np.testing.assert_array_equal(sample_rows(scan, scan.rows, count, ORIGIN, cell), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [1, 255, 257, 70_001])
def test_passes_over_points(size, dtype):
    xyz, mask = points(size, dtype), np.arange(size) % 3 == 0
    rows = kernels.true_rows(mask, 0)
    np.testing.assert_array_equal(kernels.take(xyz, rows[::-1].copy()), xyz[mask][::-1])
    np.testing.assert_array_equal(kernels.bounds(xyz, mask), [xyz[mask].min(0), xyz[mask].max(0)])
    np.testing.assert_array_equal(kernels.centred(xyz, ORIGIN, 1e6), np.float32((xyz - ORIGIN).round(6)))
    inside = kernels.rows_in_box(xyz, rows, np.array([[-1.0] * 3, [1.0] * 3]))
    np.testing.assert_array_equal(inside, np.flatnonzero(mask & (np.abs(xyz) <= 1).all(1)))


def test_pooling_without_gradients_is_pooling_with_them():
    features = torch.randn(1000, 50, generator=torch.Generator().manual_seed(0)) - 5
    features[3, 7] = torch.nan
    found, expected = (
        pool_scan({"sa1": Stage(features[:, :3], rows), "sa2": Stage(features[:1, :3], rows[:1, ::2])})
        for rows in (features, features.clone().requires_grad_())
    )
    torch.testing.assert_close(found, expected, equal_nan=True)
