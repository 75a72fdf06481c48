"""Inference leaves a network as it is, and never answers from weights that it no longer has."""

import copy
import pickle

import pytest
import torch

import hybrid

TEXT = "The name is bound to the object."


def scores(model):
    given = model.score(" is bound", given="The name").logprob
    return [given, model.fill("The ___ is bound.", choices=["name"])[0].logprob]


def fused_step(model):
    batch = model.collator(seed=0)([TEXT] * 4)
    model.network.train()(**batch).loss.backward()
    torch.optim.AdamW(model.network.parameters(), lr=0.05, fused=True).step()


def fused_step_in_eval_mode(model):
    model.network.eval()(**model.collator(seed=0)([TEXT] * 4)).loss.backward()
    torch.optim.AdamW(model.network.parameters(), lr=0.05, fused=True).step()


def through_data(model):
    for weight in model.network.parameters():
        weight.data.mul_(1.2)


@torch.no_grad()
def one_row(model):
    model.network.head.out.weight[model.bundle.tokenizer.encode_piece(" name")[0]] *= -3


@pytest.mark.parametrize("change", [fused_step, fused_step_in_eval_mode, through_data, one_row])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "int8"])
@pytest.mark.parametrize("name", ["roberta+aligned", "bart"])
def test_new_weights_are_noticed(name, precision, change, open_tiny):
    model = open_tiny(name)
    model.bundle.precision = precision
    before = scores(model)
    change(model)
    assert scores(model) == scores(copy.deepcopy(model)) != before


def test_a_runtime_serves_until_something_changes(open_tiny):
    model = open_tiny("t5")
    runtime = model.bundle.runtime()
    model.generate(TEXT, max_tokens=2), model.embed(TEXT), model.predict(TEXT, max_tokens=2)
    assert model.bundle.runtime() is runtime
    model.bundle.precision = "int8"
    assert model.bundle.runtime() is not runtime


@pytest.mark.parametrize("name", ["roberta+aligned", "t5"])
def test_inference_leaves_nothing_in_the_network(name, open_tiny):
    model = open_tiny(name)
    model.bundle.precision = "int8"
    expected = scores(model)
    model.network.train()
    before = [dict(vars(module)) for module in model.network.modules()]
    model.generate(TEXT, max_tokens=40, min_tokens=40)
    assert scores(model) == expected, "dropout is off, though the network is in training mode"
    assert [vars(module) for module in model.network.modules()] == before
    assert scores(pickle.loads(pickle.dumps(model))) == expected


@pytest.mark.parametrize("name", ["roberta+aligned", "bert+cross", "t5"])
def test_everything_works_inside_inference_mode(name, open_tiny, tiny, tmp_path):
    family, _, decoder = name.partition("+")

    def written(folder):
        model = hybrid.pair(tiny(family), decoder, device="cpu") if decoder else hybrid.load(tiny(family), "cpu")
        model.generate(TEXT, max_tokens=2)
        hybrid.pretrain(model, [TEXT] * 20, out=tmp_path / folder, steps=1, batch_tokens=32, quiet=True)
        return model.generate(TEXT, max_tokens=4, temperature=0), scores(model)

    with torch.inference_mode():
        inside = written("inside")
    assert inside == written("outside")


def test_a_pairing_refuses_float16_if_either_half_overflows(tiny, tmp_path):
    halves = tiny("t5-encoder"), tiny("gpt2")
    with pytest.raises(hybrid.HybridError, match="overflow float16"):
        hybrid.pair(*halves, device="cpu", dtype="float16")
    with pytest.raises(hybrid.HybridError, match="overflow float16"):
        hybrid.pretrain(hybrid.pair(*halves, device="cpu"), [TEXT] * 20, out=tmp_path / "run", dtype="float16")
    assert hybrid.load(tiny("llama"), "cpu", "float16").generate(TEXT, max_tokens=3), "RMSNorm alone is no cause"
