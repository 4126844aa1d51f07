import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import point_oracles as naive
from support.point_oracles import KINDS, cloud, clouds

from depthcontrast_hub.errors import InputError
from depthcontrast_hub.ops import dispatch
from depthcontrast_hub.ops.ball_query import ball_query
from depthcontrast_hub.ops.interpolate import Source, interpolate, interpolate_joined
from depthcontrast_hub.ops.nearest import nearest_neighbours
from depthcontrast_hub.ops.sampling import farthest_point_sample


def queries_near(xyz, count):
    """Points of the cloud itself, points near it, and one far from all of it."""
    own = xyz[:, :count]
    return torch.cat([own, own + cloud("lattice", *own.shape[:2]) / 2, own[:, :1] - 50], 1)


def check_sampling(xyz, count, device="cpu"):
    assert torch.equal(
        farthest_point_sample(xyz.to(device), count).cpu(), naive.farthest_point_sample(xyz, count)
    )


def check_balls(xyz, centres, radius, k, device="cpu"):
    found = ball_query(xyz.to(device), centres.to(device), radius, k)
    assert torch.equal(found.cpu(), naive.ball_query(xyz, centres, radius, k))


def check_nearest(queries, xyz, k, device="cpu"):
    distances, indices = nearest_neighbours(queries.to(device), xyz.to(device), k)
    expected_distances, expected_indices = naive.nearest_neighbours(queries, xyz, k)
    assert torch.equal(indices.cpu(), expected_indices)
    torch.testing.assert_close(distances.cpu(), expected_distances, rtol=2e-7, atol=0)


@given(clouds(1500), st.integers(1, 200))
def test_sampling_is_exact(xyz, count):
    check_sampling(xyz, count)


@given(clouds(2500), st.sampled_from([0.05, 0.25, 0.5, 5.0]), st.integers(1, 70))
def test_ball_query_is_exact(xyz, radius, k):
    check_balls(xyz, queries_near(xyz, 20), radius, k)


@given(clouds(1000), st.integers(1, 3))
def test_nearest_neighbours_are_exact(xyz, k):
    check_nearest(queries_near(xyz, 30), xyz, k)


@pytest.mark.parametrize(
    ("kind", "size", "count"),
    [
        ("scattered", 2100, 24),
        ("lattice", 1100, 24),
        ("repeated", 20, 9),
        ("identical", 1030, 4),
        ("far", 1, 3),
    ],
)
def test_sampling_on_each_device(device, kind, size, count):
    check_sampling(cloud(kind, 2, size), count, device)


@pytest.mark.parametrize(
    ("kind", "size", "centres", "radius", "k"),
    [("lattice", 70, 33, 0.5, 5), ("identical", 70, 3, 0.1, 33), ("far", 1, 1, 0.4, 1)],
)
def test_ball_query_on_each_device(device, kind, size, centres, radius, k):
    xyz = cloud(kind, 2, size)
    check_balls(xyz, queries_near(xyz, centres), radius, k, device)


@pytest.mark.parametrize(
    ("kind", "size", "k"), [("lattice", 27, 3), ("repeated", 9, 1), ("far", 2, 3), ("flat", 8, 2)]
)
def test_nearest_neighbours_on_each_device(device, kind, size, k):
    xyz = cloud(kind, 2, size)
    check_nearest(queries_near(xyz.repeat(1, 3, 1), 70), xyz, k, device)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", KINDS)
def test_gpu_kernels_equal_cpu_kernels_at_full_size(kind):
    xyz = cloud(kind, 3, 20_000)
    assert torch.equal(farthest_point_sample(xyz.cuda(), 2048).cpu(), farthest_point_sample(xyz, 2048))
    centres = xyz[:, :2048]
    assert torch.equal(
        ball_query(xyz.cuda(), centres.cuda(), 0.2, 64).cpu(), ball_query(xyz, centres, 0.2, 64)
    )
    assert torch.equal(
        nearest_neighbours(xyz.cuda(), centres.cuda())[1].cpu(), nearest_neighbours(xyz, centres)[1]
    )


@pytest.mark.parametrize(("kind", "k"), [("lattice", 3), ("identical", 2), ("scattered", 1)])
def test_a_cloud_searched_in_parts_gives_the_same_neighbours(device, monkeypatch, kind, k):
    if not dispatch.uses_triton(torch.empty(0, device=device)):
        pytest.skip("only the Triton kernel searches in parts")
    # 33 points in 4 parts: the third has a single point, and the last has none.
    monkeypatch.setattr("depthcontrast_hub.ops.nearest.gpu._POINTS_PER_PART", 10)
    xyz = cloud(kind, 2, 33)
    check_nearest(queries_near(xyz, 33), xyz, k, device)


def test_threads_share_the_work_without_changing_it(two_threads):
    xyz = cloud("scattered", 3, 20_000)
    check_sampling(xyz, 20)
    check_balls(xyz, xyz[:, :271], 0.2, 16)
    check_nearest(xyz[:1, :5000], xyz[:1, :100], 3)
    check_nearest(xyz[:, :1000], xyz[:, 1000:1300], 3)
    check_nearest(xyz.repeat(1, 7, 1)[:1], xyz[:1, :40], 2)


def test_sampling_a_sample_gives_its_prefix():
    xyz = cloud("lattice", 1, 400)
    sampled = xyz[:, farthest_point_sample(xyz, 100)[0]]
    assert farthest_point_sample(sampled, 50)[0].tolist() == list(range(50))


def test_repeated_points_are_all_sampled_first_and_interpolate_finitely(device):
    xyz = cloud("scattered", 1, 8).repeat(1, 4, 1).to(device)
    samples = farthest_point_sample(xyz, 16)[0]
    assert sorted(samples[:8].tolist()) == list(range(8))
    centres = xyz[:, samples]
    torch.testing.assert_close(interpolate(centres, *nearest_neighbours(xyz, centres)), xyz)


def test_points_at_the_origin_are_sampled_like_any_others():
    xyz = cloud("tiny", 1, 100)
    assert xyz.norm(dim=2).max() < 0.02
    assert sorted(farthest_point_sample(xyz, 100)[0].tolist()) == list(range(100))


def test_heaps_of_duplicates_are_pruned():
    """Comparing every pair would take minutes."""
    _, indices = nearest_neighbours(cloud("scattered", 1, 300_000), cloud("identical", 1, 300_000))
    assert (indices == torch.arange(3)).all()


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_indices_stay_in_range_for_non_finite_points(device, value):
    xyz = cloud("scattered", 1, 30).to(device)
    xyz[:, ::7] = value
    for indices in (
        farthest_point_sample(xyz, 6),
        ball_query(xyz, xyz, 0.5, 4),
        nearest_neighbours(xyz, xyz)[1],
    ):
        assert 0 <= indices.min() <= indices.max() < 30


def test_no_queries_give_no_rows(device):
    xyz = cloud("scattered", 2, 5).to(device)
    assert ball_query(xyz, xyz[:, :0], 1.0, 4).shape == (2, 0, 4)
    distances, indices = nearest_neighbours(xyz[:, :0], xyz)
    assert interpolate(xyz, distances, indices).shape == (2, 0, 3)


@given(clouds(20), st.integers(1, 3))
def test_interpolation_and_its_gradient(xyz, k):
    distances, indices = nearest_neighbours(queries_near(xyz, 5), xyz, k)
    features = torch.randn(*xyz.shape[:2], 5, requires_grad=True)
    weights = 1 / (distances + 1e-8)
    neighbours = features[torch.arange(len(xyz))[:, None, None], indices]
    expected = (neighbours * weights[..., None]).sum(2) / weights.sum(2, keepdim=True)
    found = interpolate(features, distances, indices)
    torch.testing.assert_close(found, expected)
    upstream = torch.randn_like(found)
    torch.testing.assert_close(*(torch.autograd.grad(out, features, upstream) for out in (found, expected)))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda xyz: farthest_point_sample(xyz[0], 4), r"\(B, N, 3\)"),
        (lambda xyz: farthest_point_sample(xyz[:, :0], 4), "empty"),
        (lambda xyz: farthest_point_sample(xyz, 0), "at least 1"),
        (lambda xyz: ball_query(xyz, xyz[:1], 0.1, 4), "1 scans"),
        (lambda xyz: ball_query(xyz, xyz, -1.0, 4), "positive radius"),
        (lambda xyz: nearest_neighbours(xyz, xyz, 4), "1, 2 or 3"),
        (lambda xyz: interpolate(xyz[:1], *nearest_neighbours(xyz, xyz)), "expected features"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(cloud("scattered", 2, 10))


@pytest.mark.parametrize(("points", "k"), [(1, 3), (2, 3), (50, 1), (50, 2), (50, 3)])
def test_joined_interpolation_equals_joining_afterwards(points, k):
    generator = torch.Generator().manual_seed(0)
    xyz, features, own = (
        torch.rand(1, *shape, generator=generator) for shape in ((points, 3), (points, 37), (2500, 5))
    )
    found = nearest_neighbours(torch.cat([xyz, own[:, points:, :3]], 1), xyz, k)
    expected = torch.cat([own, interpolate(features, *found), own], 2)
    sources = [Source(own, None), Source(features, found), Source(own, None)]
    torch.testing.assert_close(interpolate_joined(sources), expected)
    features.requires_grad_()
    assert interpolate_joined(sources).requires_grad
