import pytest
import torch

from hybrid.nn.linear import Linear
from hybrid.runtime import float32

x86 = pytest.mark.skipif(torch.backends.quantized.engine not in ("x86", "fbgemm"), reason="needs fbgemm")
ROWS = [1, 3, 4, 33, 257]


@pytest.fixture
def linear():
    torch.manual_seed(0)
    return Linear(96, 50, bias=True).requires_grad_(False)


def assert_as_exact_as_float32(kernel, linear, rows):
    x = torch.randn(1, rows, 96)
    expected = x.double() @ linear.folded().double().T + linear.bias
    torch.testing.assert_close(kernel(x).double(), expected, atol=3e-6, rtol=0)


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("intel", [True, False])
@pytest.mark.parametrize("large", [0, 10**9])
def test_each_way_to_multiply_agrees_with_float64(linear, rows, intel, large, monkeypatch):
    monkeypatch.setattr(float32, "good_blas", lambda: intel)
    monkeypatch.setattr(float32, "LARGE", large)
    linear.lora_down, linear.lora_up = (torch.nn.Parameter(torch.randn(shape) / 9) for shape in [(4, 96), (50, 4)])
    assert_as_exact_as_float32(float32.FewRows(linear), linear, rows)


@x86
@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("trained_in", [torch.float16, torch.bfloat16])
def test_weights_that_were_trained_in_16_bits_lose_nothing_there(linear, rows, trained_in):
    linear.weight.copy_(linear.weight.to(trained_in))
    assert float32.can_halve(linear)
    assert_as_exact_as_float32(float32.Halved(linear), linear, rows)


@x86
@pytest.mark.parametrize("weight", [0.1, 1 + 2**-12, 2.0**16, float("nan")])
def test_one_weight_that_float16_would_change_keeps_a_matrix_whole(weight):
    linear = Linear(8, 600, bias=False).requires_grad_(False).half().float()
    linear.weight[-1, -1] = weight
    assert not float32.can_halve(linear)
