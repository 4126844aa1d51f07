from collections import Counter

import pytest
import torch
from support.triton_compile import SHARED_MEMORY, compile_launches

from depthcontrast_hub.layers.set_abstraction import Scale, SetAbstraction
from depthcontrast_hub.ops import dispatch
from depthcontrast_hub.ops.ball_query import ball_query
from depthcontrast_hub.ops.grouping import Balls, distinct_rows
from depthcontrast_hub.ops.mlp_inference import encode_balls
from depthcontrast_hub.ops.mlp_training import Population, gather_linear
from depthcontrast_hub.ops.nearest import nearest_neighbours
from depthcontrast_hub.ops.sampling import farthest_point_sample

pytest.importorskip("triton")


def launch_every_kernel():
    dispatch.uses_triton = lambda tensor: True
    (mlp,) = SetAbstraction(4, [Scale(0.2, 64, (64, 128, 256))], divide_by_radius=True).mlps
    for scans, points, count in ((1, 1, 1), (2, 1024, 32), (3, 2001, 19)):
        xyz = torch.rand(scans, points, 3)
        farthest_point_sample(xyz, count)
        ball_query(xyz, xyz[:, :count], 0.2, count)
        nearest_neighbours(xyz, xyz[:, :count], scans)

        balls = Balls(xyz[0], xyz[0, :count], torch.randint(points, (count, 64)), 5.0)
        for dtype in (torch.float16, torch.float32):
            encode_balls(mlp.folded(), balls, torch.rand(points, 4, dtype=dtype))
        rows = distinct_rows(balls)
        z = gather_linear(None, mlp[0].linear.weight[:, :3], rows, torch.bfloat16)
        mlp.train_from(z, Population(rows.repeats, count * 64), rows.starts).sum().backward()


def test_kernels_compile_once_whatever_the_sizes_and_without_tf32():
    binaries = compile_launches(launch_every_kernel)
    assert not any(binary.uses_tf32 for binary in binaries)
    searches = ["_sample", "_scan", "_search"]
    passes = ["_gather", "_moments", "_activate", "_gradient_sums", "_gradient", "_pool", "_unpool"]
    expected = dict.fromkeys(searches + passes, 1) | {"_layer": 4}  # Gathering and pooling, in two dtypes.
    for capability in SHARED_MEMORY:
        assert Counter(binary.kernel for binary in binaries if binary.capability == capability) == expected
