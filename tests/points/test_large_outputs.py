import pytest
import torch

from depthcontrast_hub.ops.linear import linear
from depthcontrast_hub.ops.memory import HUGE_BYTES, empty_rows


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_large_rows_are_aligned_and_behave_like_any_tensor(dtype):
    rows = empty_rows(HUGE_BYTES // 64 + 1, 32, dtype)
    assert rows.data_ptr() % 64 == 0 and rows.is_contiguous() and not rows._is_view()
    weight = torch.ones(32, dtype=dtype, requires_grad=True)
    rows.fill_(2).mul_(weight)[0].sum().backward()
    assert (weight.grad == 2).all()


def test_a_product_made_in_parts_is_whole():
    torch.manual_seed(0)
    rows, weight, bias = torch.randn(5 * HUGE_BYTES // 256 + 7, 8), torch.randn(64, 8), torch.randn(64)
    torch.testing.assert_close(linear(rows, weight, bias, relu=True), (rows @ weight.T + bias).relu())
