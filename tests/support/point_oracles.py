"""Naive versions of the point operations, and awkward clouds to try them on."""

import torch
from hypothesis import strategies as st

KINDS = ("scattered", "lattice", "repeated", "identical", "flat", "outlier", "far", "tiny")


def cloud(kind, scans, count, seed=0):
    """(scans, count, 3). Lattices and repeats are full of exact ties."""
    generator = torch.Generator().manual_seed(seed)
    xyz = torch.rand(scans, count, 3, generator=generator) * 2 - 1
    match kind:
        case "lattice":
            return (xyz * 4).round() / 4
        case "repeated":
            return xyz[:, torch.randint(max(1, count // 4), (count,), generator=generator)]
        case "identical":
            return xyz[:, :1].expand(-1, count, -1)
        case "flat":
            return xyz * torch.tensor([1.0, 0.0, 0.0])
        case "outlier":
            xyz[:, -1] = 1e6
        case "far":
            return xyz + 300
        case "tiny":
            return xyz * 0.01
    return xyz


def clouds(max_points):
    return st.builds(
        cloud, st.sampled_from(KINDS), st.integers(1, 3), st.integers(1, max_points), st.integers(0, 99)
    )


def squared_distances(queries, points):
    x, y, z = (queries[:, :, None] - points[:, None]).unbind(3)
    return x * x + y * y + z * z


def farthest_point_sample(xyz, count):
    samples = torch.zeros(len(xyz), count, dtype=torch.int64)
    distances = torch.full(xyz.shape[:2], torch.inf)
    for step in range(1, count):
        last = xyz[torch.arange(len(xyz)), samples[:, step - 1]]
        distances = distances.minimum(squared_distances(last[:, None], xyz)[:, 0])
        samples[:, step] = distances.argmax(1)
    return samples


def ball_query(xyz, centres, radius, k):
    inside = squared_distances(centres, xyz) < torch.tensor(radius).square()
    rows = []
    for ball in inside.flatten(0, 1):
        members = ball.nonzero()[:k, 0].tolist() or [0]
        rows.append(members + members[:1] * (k - len(members)))
    return torch.tensor(rows).view(*centres.shape[:2], k)


def nearest_neighbours(queries, points, k):
    squared, indices = squared_distances(queries, points).sort(dim=2, stable=True)
    missing = (0, max(0, k - points.shape[1]))
    pad = torch.nn.functional.pad
    return pad(squared[..., :k].sqrt(), missing, value=torch.inf), pad(indices[..., :k], missing)
