"""Frozen matrices in int8, beside float64 and beside the plain step."""

import re

import pytest
import torch
import transformers

import hybrid
from hybrid.nn.linear import Linear
from hybrid.training import int8, trainer

pytestmark = pytest.mark.skipif(not int8.runs_int8(torch.device("cpu")), reason="needs oneDNN on an x86 processor")

CORPUS = [f"A class is an object that holds {count} names. Each statement is run in turn." for count in range(40)]
TRAINING = {"steps": 6, "batch_tokens": 96, "eval_tokens": 96, "lr": 3e-3, "warmup": 0, "quiet": True}


def error(found, expected):
    return ((found.double() - expected).norm() / expected.norm()).item()


@pytest.fixture
def large(monkeypatch):
    """A tiny model is trained as a large one is."""
    monkeypatch.setattr(trainer, "SMALL_MODEL", 0)


@pytest.mark.parametrize(("rows", "inputs", "outputs"), [(1, 64, 128), (7, 192, 50), (33, 48, 501), (5, 7, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_product_and_its_gradients_are_near_float64s(rows, inputs, outputs, dtype):
    torch.manual_seed(rows)
    linear = Linear(inputs, outputs, bias=True).requires_grad_(False)
    linear.weight.data = linear.weight.to(dtype)
    linear.lora_down, linear.lora_up = (
        torch.nn.Parameter(torch.randn(each) / 9) for each in ((4, inputs), (outputs, 4))
    )
    x, upstream = torch.randn(1, rows, inputs), torch.randn(1, rows, outputs)
    x[..., 0] *= 50  # an outlier channel, as transformers have
    x, leaves = x.requires_grad_(), [x, linear.lora_down, linear.lora_up]

    weight = int8.FrozenWeight(linear.weight)
    found = int8._forward(linear, weight, x)
    expected = x.double() @ (linear.weight.double() + leaves[2].double() @ leaves[1].double()).T + linear.bias
    assert 0 < error(found, expected) < 0.03
    for ours, exact in zip(*(torch.autograd.grad(y, leaves, upstream.to(y)) for y in (found, expected)), strict=True):
        assert error(ours, exact) < 0.03


def test_no_sum_overflows_and_no_row_depends_on_another():
    turn = int8.rotation(256)
    level = (torch.ones(2, 256).view(-1, len(turn)) @ turn).view(2, 256)  # once rotated, every integer is the largest
    matrix, x = int8.Int8Matrix(level), torch.cat([level[:1], torch.zeros(1, 256), 1e4 * torch.randn(1, 256)])
    torch.testing.assert_close(matrix(x)[:2], x[:2] @ level.T, atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(matrix(x[:1]), matrix(x)[:1])


def test_the_long_tail_of_a_softmax_counts_in_its_gradient(tiny):
    """One row, 200 times. Its rounding is by chance, and averages out. Plain rounding would lose a tenth of it."""
    stock = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"))
    stock.resize_token_embeddings(30_000, mean_resizing=False)
    stock.lm_head.weight.data.normal_(generator=torch.Generator().manual_seed(0)).mul_(0.1).add_(0.5)
    network = hybrid.load(stock, "cpu").network.requires_grad_(False)
    row = torch.randn(32, generator=torch.manual_seed(0), requires_grad=True)
    hidden, target = row.expand(200, -1), torch.full((200,), 7)
    with int8.using(int8.int8_methods(network)):
        found = network.loss(hidden, target).loss
    expected = torch.nn.functional.cross_entropy(stock.lm_head(hidden), target)
    assert error(*(torch.autograd.grad(loss, row)[0] for loss in (found, expected))) < 0.02


@pytest.mark.parametrize("train", ["lora", "decoder"])
def test_a_guided_pairing_learns_as_it_does_in_float32(train, large, open_tiny, tmp_path):
    models = {dtype: open_tiny("modernbert+llama") for dtype in ("auto", "float32")}
    before = models["auto"].score(" is run", "Each statement").logprob
    quick, exact = (
        hybrid.pretrain(model, CORPUS, out=tmp_path / dtype, dtype=dtype, train=train, **TRAINING)
        for dtype, model in models.items()
    )
    assert quick.losses != exact.losses and quick.losses == pytest.approx(exact.losses, rel=0.01)
    gains = [run.held_out[0] - run.held_out[6] for run in (quick, exact)]
    assert gains[0] == pytest.approx(gains[1], rel=0.1) and gains[0] > 0
    learned = [model.score(" is run", "Each statement").logprob - before for model in models.values()]
    assert learned[0] == pytest.approx(learned[1], rel=0.1, abs=1e-3)
    assert not any({"forward", "loss"} & vars(module).keys() for module in models["auto"].network.modules())


@pytest.mark.parametrize("setting", [{"train": "all"}, {"activation_checkpointing": True}])
def test_what_int8_cannot_serve_trains_without_it(setting, large, open_tiny, tmp_path, capsys):
    settings = TRAINING | {"steps": 1, "quiet": False} | setting
    hybrid.pretrain(open_tiny("bert+llama"), CORPUS, out=tmp_path, **settings)
    assert re.search(r"On cpu in (float32|bfloat16), with the", capsys.readouterr().err)
