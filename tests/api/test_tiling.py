import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.encoders import INDOOR, assert_same, calibrated, room

from depthcontrast_hub import PointCloud, extraction
from depthcontrast_hub.config import architecture_config
from depthcontrast_hub.preprocessing import prepare_scan
from depthcontrast_hub.preprocessing.tiling import make_tiling, rows_of_one_view
from depthcontrast_hub.structures import Stage

CONFIG = architecture_config("pointnet2_1x")


def scan_of(xyz):
    return prepare_scan(CONFIG, PointCloud(xyz, unit="m"))


@given(st.tuples(*[st.floats(0.1, 60)] * 3), st.integers(1, 5000))
def test_tiles_are_bounded_hold_their_points_and_have_weights_that_sum_to_one(size, count):
    xyz = room(count, size)
    tiling = make_tiling(CONFIG, scan_of(xyz))
    total, seen = np.zeros(len(tiling.anchors)), np.zeros(count, bool)
    for tile, rows in tiling:
        total[tile.anchors] += tile.weights
        assert len(rows) == tiling.counts[tile.anchors].sum()
        seen[rows] = True
        assert len(rows) <= 256 or (np.ptp(xyz[rows], axis=0) <= (10.5, 10.5, 5.5)).all()
        assert np.abs(xyz[rows].min(0) - tiling.anchors[tile.anchors].min(0)).max() <= 0.25
    assert seen.all()
    np.testing.assert_allclose(total, 1, atol=1e-5)


def test_an_anchor_is_the_mean_of_its_cells_points():
    xyz = room(5000, (30, 9, 3)).astype(float)
    tiling = make_tiling(CONFIG, scan_of(xyz))
    cells = np.unique((xyz - tiling.corner) // tiling.spacing, axis=0, return_inverse=True)[1]
    sums = np.stack([np.bincount(cells, column) for column in xyz.T], 1)
    np.testing.assert_allclose(tiling.anchors, sums / np.bincount(cells)[:, None], atol=1e-9)


@pytest.mark.parametrize("size", [(30, 9, 3), (3, 3, 2)])
def test_working_in_chunks_and_groups_changes_nothing(monkeypatch, size):
    xyz = np.concatenate([room(30_000, size), np.full((5000, 3), np.nan), [[900, 0, 0]], room(9000, size)])
    encoder = calibrated("sparse_unet_small")
    whole = encoder.extract_features(xyz)
    for constant in ("scan.CHUNK", "sampling.CHUNK", "tiling._GROUP_POINTS"):
        monkeypatch.setattr(f"depthcontrast_hub.preprocessing.{constant}", 2000)
    chunked = encoder.extract_features(xyz)
    assert torch.equal(chunked.xyz, whole.xyz) and torch.equal(chunked.features, whole.features)


def test_the_memory_that_finds_a_tiles_points_does_not_grow_with_the_scene(monkeypatch):
    for constant in ("scan.CHUNK", "tiling._GROUP_POINTS"):
        monkeypatch.setattr(f"depthcontrast_hub.preprocessing.{constant}", 100_000)

    def peak(rooms):
        shifts = np.arange(rooms)[:, None, None] * np.float32([20, 0, 0])
        scan = scan_of((room(100_000, (1, 1, 1)).astype(np.float32) + shifts).reshape(-1, 3))
        tracemalloc.start()
        try:
            assert rows_of_one_view(CONFIG, scan) is None
            assert sum(len(rows) for _, rows in make_tiling(CONFIG, scan)) >= scan.count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(2)  # Compiles.
    # One more byte for each point would be 2 MB.
    assert peak(24) - peak(4) < 1e6


def test_the_number_of_tiles_grows_with_the_area_and_a_tower_is_cut_in_height():
    def tiles(size):
        return len(make_tiling(CONFIG, scan_of(np.random.default_rng(0).random((100_000, 3)) * size)).tiles)

    assert (tiles((25, 25, 3)), tiles((49, 49, 3)), tiles((6, 6, 30))) == (16, 64, 10)


def test_a_large_room_is_one_view_and_a_hall_is_not():
    assert len(rows_of_one_view(CONFIG, scan_of(room(5000, (11, 9, 4))))) == 5000
    assert rows_of_one_view(CONFIG, scan_of(room(5000, (20, 9, 4)))) is None


@pytest.mark.parametrize("architecture", INDOOR)
def test_a_few_strays_leave_a_rooms_features_alone(architecture):
    encoder, xyz = calibrated(architecture), room(2000)
    strays = np.random.default_rng(0).normal(0, 1e5, (15, 3))
    result, clean = encoder.extract_features(np.concatenate([xyz, strays])), encoder.extract_features(xyz)
    assert torch.equal(result.per_point(slice(2000)), clean.per_point())
    assert result.valid.all() and result.per_point().isfinite().all()


def test_scattered_points_share_tiles():
    halo = np.random.default_rng(0).uniform(-200, 200, (2000, 3))
    assert len(make_tiling(CONFIG, scan_of(np.concatenate([room(20_000), halo]))).tiles) < 50


@pytest.mark.parametrize("architecture", INDOOR)
def test_two_distant_rooms_get_the_features_that_they_get_alone(architecture):
    encoder, xyz = calibrated(architecture), room(1500)
    both = np.concatenate([xyz, xyz + np.array([1000, 0, 0])])
    result, alone = encoder.extract_features(both), encoder.extract_features(xyz)
    assert_same(result.embedding, alone.embedding)
    assert_same(encoder.embed([xyz, both, xyz])[1], result.embedding)
    mean = alone.features.mean(0)
    for half in result.per_point().split(1500):
        assert torch.cosine_similarity(half - mean, alone.per_point() - mean).mean() > 0.9


def test_tiles_that_disagree_are_blended_without_a_seam():
    class Disagreeing(type(calibrated("pointnet2_1x").runner())):
        """Each tile says where its own middle is, which is the worst disagreement that tiles can have."""

        def __call__(self, views):
            middles = [torch.full((len(view.xyz), 128), view.origin[0]) for view in views]
            return [{"sa1": Stage(torch.from_numpy(v.xyz), m)} for v, m in zip(views, middles, strict=True)]

    xyz = np.indices((1000, 20, 1)).reshape(3, -1).T * 0.02
    runner = Disagreeing(CONFIG, calibrated("pointnet2_1x").network, ("sa1",), None)
    result = next(extraction.extract_scans(runner, [scan_of(xyz)], progress=False))
    along = result.features[result.xyz[:, 0].argsort(), 0]
    assert along[-1] - along[0] == pytest.approx(12, abs=0.5)
    # Neighbouring tiles differ by 6.
    assert along.diff().abs().max() < 1.5
    assert result.per_point()[:, 0].view(1000, 20).diff(dim=0).abs().max() < 1


def test_features_too_large_for_memory_go_to_a_temporary_file(monkeypatch):
    encoder, xyz = calibrated("pointnet2_1x"), room(1000, (15, 2, 2))
    expected = encoder.extract_features(xyz).per_point()
    monkeypatch.setattr(extraction, "_MOST_BYTES_IN_MEMORY", 0)
    assert torch.equal(encoder.extract_features(xyz).per_point(), expected)
