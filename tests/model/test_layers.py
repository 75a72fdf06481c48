import pytest
import torch

from hybrid.nn.layers import Dropout
from hybrid.nn.linear import Linear
from hybrid.runtime.engine.linears import EngineLinears


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_drops_its_share_in_every_column_and_keeps_the_mean(p):
    torch.manual_seed(0)
    y = Dropout(p)(torch.ones(20_001, 4))
    assert (y == 0).float().mean(0).tolist() == pytest.approx([p] * 4, abs=0.012)
    assert y.unique().tolist() == pytest.approx([0, 1 / (1 - p)])


@pytest.mark.parametrize("rows", [1, 5])
def test_int8_survives_an_outlying_channel_and_an_outlying_row(rows):
    torch.manual_seed(0)
    linear, x = Linear(512, 64, bias=True).requires_grad_(False), torch.randn(rows, 512)
    linear.weight[:, 7], x[:, 7] = 0, 100
    x[1:2] *= 1000
    expected = linear(x)
    errors = (EngineLinears([linear], "int8").only(x) - expected).norm(dim=1) / expected.norm(dim=1)
    assert 0 < errors.max() < 0.1  # with one scale for all, it is above 0.2
