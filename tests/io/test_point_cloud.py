from dataclasses import replace

import numpy as np
import pytest
import torch

from depthcontrast_hub.cloud import ROTATION_TO_Z_UP, PointCloud
from depthcontrast_hub.errors import InputError

XYZ = np.arange(12, dtype=np.float32).reshape(4, 3)
FRACTIONS = np.array([0, 0.2, 0.6, 1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_positions_are_shared_and_channels_are_left_alone(dtype):
    xyz, rgb = XYZ.astype(dtype), np.full((4, 3), 255, np.float32)
    xyz[0, 0] = rgb[0, 0] = np.inf
    xyz.flags.writeable = rgb.flags.writeable = False
    cloud = PointCloud(xyz, rgb)
    assert cloud.xyz is xyz
    assert cloud.valid.tolist() == [False, True, True, True]
    assert cloud.rgb[0].tolist() == [0.5, 1, 1]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_tensors_of_any_precision_that_need_gradients(dtype):
    tensor = torch.tensor(XYZ, dtype=dtype, requires_grad=True)
    cloud = PointCloud(tensor, tensor / 16)
    assert cloud.xyz.dtype == cloud.rgb.dtype == np.float32
    np.testing.assert_array_equal(cloud.rgb * 16, XYZ)


def test_lists_other_byte_orders_and_masks():
    assert PointCloud([[5_000_000_001, 0, 0]]).xyz[0, 0] == 5_000_000_001
    assert PointCloud(XYZ.astype(">f4")).xyz.dtype == np.float32
    assert PointCloud(np.ma.masked_equal(XYZ, 4)).valid.tolist() == [True, False, True, True]


@pytest.mark.parametrize(("top", "dtype"), [(1, "f8"), (255, "u1"), (255, "f4"), (255, "i8"), (65535, "u2")])
def test_channels_arrive_on_one_scale_and_stay_there(top, dtype):
    levels = (FRACTIONS * top).astype(dtype)
    cloud = PointCloud(XYZ, np.stack([levels] * 3, axis=1), levels[:, None])
    for each in (cloud, replace(cloud)):
        np.testing.assert_allclose(each.rgb[:, 1], FRACTIONS, atol=1e-6)
        np.testing.assert_allclose(each.intensity, FRACTIONS, atol=1e-6)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([0.1, 0.2, 0.3, 900.0], [0.1, 0.2, 0.3, 1]),
        ([1.0, 1.01, 1.02, -0.01], [1, 1, 1, 0]),
        ([-20.0, -15.0, -10.0, 0.0], [0, 0.25, 0.5, 1]),
        ([0, 819, 2457, 4095], FRACTIONS),
        ([np.nan, 51, np.inf, 255], [0, 0.2, 0, 1]),
    ],
    ids=["glint", "overshoot", "decibels", "12-bit", "non-finite"],
)
def test_unusual_intensity(given, expected):
    np.testing.assert_allclose(PointCloud(XYZ, intensity=given).intensity, expected, atol=1e-6)


def test_a_channel_with_no_finite_value_is_absent():
    cloud = PointCloud(XYZ, np.full((4, 3), np.nan), np.full(4, np.nan))
    assert cloud.rgb is None and cloud.intensity is None


@pytest.mark.parametrize("up", ROTATION_TO_Z_UP)
def test_the_model_frame_is_upright_in_metres_and_not_mirrored(up):
    matrix = PointCloud(XYZ, unit="mm", up=up).to_model_frame
    direction = np.eye(3)["xyz".index(up[-1])] * (-1000 if up[0] == "-" else 1000)
    np.testing.assert_allclose(matrix @ direction, [0, 0, 1])
    assert np.linalg.det(matrix) > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"xyz": XYZ.T}, r"\(N, 3\)"),
        ({"xyz": [[1, 2, 3], [1, 2]]}, "rectangular"),
        ({"xyz": [["a", "b", "c"]]}, "real numbers"),
        ({"rgb": XYZ[:2]}, "rgb must have shape"),
        ({"rgb": XYZ / 6 - 1}, "rgb must lie"),
        ({"intensity": XYZ}, "intensity must have shape"),
        ({"unit": "yards"}, "unit must be"),
        ({"up": "north"}, "up must be"),
        ({"faces": [[0, 1, 4]]}, "only 4"),
        ({"image_shape": (3, 2)}, "image_shape"),
    ],
)
def test_bad_input_names_the_cause(arguments, message):
    with pytest.raises(InputError, match=message):
        PointCloud(**{"xyz": XYZ, **arguments})
