"""The numba and Triton kernels against the plain definitions, at awkward sizes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.sparse import TUNED, level_of, needs_triton, randn, random_coords, using

from depthcontrast_hub.ops.sparse import backend, plain
from depthcontrast_hub.ops.sparse.kernel_map import Epilogue, Table
from depthcontrast_hub.ops.sparse.keys import (
    MAX_COORDINATE,
    MAX_SCANS,
    distinct,
    pack,
    step,
    unpack,
)

# Clusters at both ends of the range and around zero, where a key's fields could spill into each other.
coordinates = st.sampled_from([-MAX_COORDINATE, 1 - MAX_COORDINATE, -2, -1, 0, 1, MAX_COORDINATE])
voxels = st.sets(
    st.tuples(st.sampled_from([0, 1, MAX_SCANS - 1]), *[coordinates] * 3), min_size=1, max_size=80
)


def random_rows(slots, outputs, inputs, density=0.3):
    rows = torch.randint(inputs, (slots, outputs), generator=torch.Generator().manual_seed(0))
    return torch.where(randn(slots, outputs).erf() < 2 * density - 1, rows, -1).int()


def random_epilogue(outputs, width, residual, relu):
    mean, variance, gain, bias = randn(4, width, seed=3)
    return Epilogue(
        mean, variance.abs() + 0.5, gain, bias, 1e-3, randn(outputs, width) if residual else None, relu
    )


def moved(values, device):
    return [value.to(device) if isinstance(value, torch.Tensor) else value for value in values]


@given(voxels)
def test_keys_round_trip_and_sort_by_batch_z_y_x(rows):
    ordered = unpack(pack(torch.tensor(list(rows))).sort().values).tolist()
    assert list(map(tuple, ordered)) == sorted(rows, key=lambda row: (row[0], *row[:0:-1]))


@given(voxels)
def test_plain_maps_match_a_dictionary(rows):
    with using("plain"):
        level = level_of(torch.tensor(list(rows)))
        neighbours, (coarse, down) = level.neighbours, level.downsample(2)
    row_of = {tuple(voxel): row for row, voxel in enumerate(level.coords.tolist())}
    for (scan, x, y, z), row in row_of.items():
        around = [(scan, x + k % 3 - 1, y + k // 3 % 3 - 1, z + k // 9 - 1) for k in range(27)]
        assert neighbours.forward.rows[:, row].tolist() == [row_of.get(voxel, -1) for voxel in around]
        slot = x % 2 + y % 2 * 2 + z % 2 * 4
        parent = down.backward.rows[slot, row]
        assert coarse.coords[parent].tolist() == [scan, x // 2, y // 2, z // 2]
        assert down.forward.rows[slot, parent] == row
    assert (down.forward.rows >= 0).sum() == len(level)


@pytest.mark.parametrize(("name", "device"), TUNED)
def test_maps(name, device):
    @settings(max_examples=8)
    @given(voxels | st.just(random_coords(300, (9, 9, 9)).tolist()), st.sampled_from([2, 3]))
    def check(rows, size):
        keys = level_of(torch.tensor(list(rows))).keys
        corners = keys - step(1, 1, size - 2)
        expected = plain.window_rows(corners, keys, size)
        with using(name) as kernels:
            found = kernels.window_rows(corners.to(device), keys.to(device), size)
            transposed = kernels.transpose_rows(found, len(keys))
        assert torch.equal(found.cpu(), expected)
        assert torch.equal(transposed.cpu(), plain.transpose_rows(expected, len(keys)))

    check()


@pytest.mark.parametrize(("name", "device"), TUNED)
def test_coarse_voxels(name, device):
    @given(
        voxels | st.just(random_coords(300, (9, 9, 9)).tolist()),
        st.sampled_from([(2, (0, 0, 0)), (3, (1, 1, 1)), (3, (1, 1, 0))]),
        st.sampled_from([None, (4, 3, 4)]),
    )
    def check(rows, window, grid):
        keys = level_of(torch.tensor(list(rows))).keys
        with using(name) as kernels:
            found = kernels.parent_keys(keys.to(device), *window, grid)
        assert torch.equal(distinct(found).cpu(), distinct(plain.parent_keys(keys, *window, grid)))

    check()


def check_products(
    kernels, device, slots, outputs, inputs, width, epilogue, dtype=torch.float32, density=0.3
):
    rows = random_rows(slots, outputs, 50, density)
    features, gradient = randn(50, inputs).to(dtype), randn(outputs, width, seed=1).to(dtype)
    weight = (randn(slots, inputs, width, seed=2) / (slots * inputs) ** 0.5).to(dtype)
    table, there = Table(rows), Table(rows.to(device))
    fused = epilogue and Epilogue(*moved(epilogue, device))
    # The backward pass hands over a transposed view.
    strided = weight.to(device).mT.contiguous().mT
    found = (
        kernels.convolve(features.to(device), strided, there),
        kernels.convolve(features.to(device), weight.to(device), there, fused),
        kernels.weight_gradient(features.to(device), gradient.to(device), there),
    )
    expected = (
        plain.convolve(features.double(), weight.double(), table),
        plain.convolve(features.double(), weight.double(), table, epilogue),
        plain.weight_gradient(features.double(), gradient.double(), table),
    )
    for result, exact in zip(found, expected, strict=True):
        assert result.dtype == dtype
        # In 16 bits, only the result and the residual are rounded.
        tolerance = max(2 * torch.finfo(dtype).eps, 5e-5)
        torch.testing.assert_close(result.cpu().double(), exact, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize(("name", "device"), TUNED)
@pytest.mark.parametrize(
    ("slots", "outputs", "inputs", "width", "dtype"),
    [
        (27, 1, 3, 16, torch.float32),
        (8, 131, 40, 70, torch.float32),
        (1, 2100, 17, 1, torch.float32),
        (8, 0, 16, 16, torch.float32),
        (27, 129, 48, 32, torch.float16),
        (8, 40, 192, 144, torch.float16),
    ],
)
def test_products(name, device, slots, outputs, inputs, width, dtype):
    epilogue = random_epilogue(outputs, width, residual=slots == 8, relu=slots > 1)
    with using(name) as kernels:
        check_products(kernels, device, slots, outputs, inputs, width, epilogue, dtype)


@pytest.mark.parametrize(("name", "device"), TUNED)
@pytest.mark.parametrize("density", [0, 0.002])
def test_rows_and_slots_without_pairs(name, device, density):
    with using(name) as kernels:
        check_products(
            kernels, device, 27, 260, 16, 16, random_epilogue(260, 16, False, True), density=density
        )


# Triton's interpreter cannot multiply bfloat16.
@pytest.mark.parametrize(("name", "device"), [TUNED[0], TUNED[2]])
@pytest.mark.parametrize(("inputs", "width"), [(96, 144), (4, 16), (3, 32), (16, 5)])
def test_products_in_bfloat16(name, device, inputs, width):
    with using(name) as kernels:
        check_products(kernels, device, 27, 700, inputs, width, None, torch.bfloat16)


@given(st.sampled_from([1, 8, 27]), st.integers(1, 700), st.integers(1, 140), st.integers(1, 140), st.data())
def test_numba_products_of_any_size(slots, outputs, inputs, width, data):
    epilogue = data.draw(
        st.none() | st.builds(random_epilogue, *map(st.just, (outputs, width)), *[st.booleans()] * 2)
    )
    with using("cpu") as kernels:
        check_products(kernels, "cpu", slots, outputs, inputs, width, epilogue)


@pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs x86 with AVX2"
)
def test_numba_products_on_a_processor_with_narrower_vectors(tmp_path):
    script = (
        "import runpy, sys; from depthcontrast_hub.ops.sparse import cpu; assert cpu.LANES == 8;"
        "runpy.run_path(sys.argv[1])['check_products'](cpu, 'cpu', 27, 300, 21, 40, None)"
    )
    tests = Path(__file__).parents[1]
    processor = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+sse2,+avx,+avx2,+fma"}
    paths = {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": os.pathsep.join(map(str, (tests, tests.parent)))}
    subprocess.run([sys.executable, "-c", script, __file__], env=os.environ | processor | paths, check=True)


def test_numba_results_do_not_depend_on_the_thread_count(monkeypatch):
    level = level_of(random_coords(9000, (40, 40, 20), scans=2))
    features, weight = randn(len(level), 48), randn(27, 48, 32)
    results = []
    with using("cpu") as kernels:
        for threads in (1, 5):
            monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
            table = Table(kernels.window_rows(level.keys - step(1, 1, 1), level.keys, 3))
            out = kernels.convolve(features, weight, table, random_epilogue(len(level), 32, True, True))
            results.append(
                (out, kernels.weight_gradient(features, out, table), kernels.maximum_rows(out, level.starts))
            )
    torch.testing.assert_close(*results, atol=0, rtol=0)


@pytest.mark.parametrize(("name", "device"), TUNED)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_maxima(name, device, dtype):
    starts = torch.tensor([0, 1, 1100])
    features = randn(1100, 19).to(dtype)
    features[:, 0] = 0
    features[:, 1] = -features[:, 1].abs() - 1
    features[:, 2] = -torch.inf
    features[700, 3] = -torch.nan
    with using(name) as kernels:
        rows = kernels.maximum_rows(features.to(device), starts.to(device))
    assert torch.equal(rows.cpu(), plain.maximum_rows(features, starts))


@pytest.mark.parametrize(("name", "device"), TUNED)
def test_nan_reaches_its_neighbours_and_nothing_else(name, device):
    rows, features = random_rows(8, 60, 20), randn(20, 4)
    features[0] = torch.nan
    epilogue = Epilogue(*moved(random_epilogue(60, 16, False, True), device))
    with using(name) as kernels:
        out = kernels.convolve(*moved([features, randn(8, 4, 16)], device), Table(rows.to(device)), epilogue)
    assert torch.equal(out.isnan().any(1).cpu(), (rows == 0).any(0))


def test_the_default_backends():
    assert backend.select(torch.zeros(1)).__name__.endswith(".cpu")
    assert backend.select(torch.zeros(1).double()) is plain
    assert backend.select(torch.zeros(1, device="meta")) is plain


@needs_triton
@pytest.mark.gpu
def test_cuda_uses_triton_by_default():
    assert backend.select(torch.zeros(1, device="cuda")).__name__.endswith(".gpu")
