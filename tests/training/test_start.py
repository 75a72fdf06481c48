"""A run knows the model that it began from by its contents."""

import shutil

import pytest
import torch

import hybrid
from hybrid import HybridError
from hybrid.training.start import TOLERANCE
from hybrid.training.weights import sketch

SMALL = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "num_hidden_layers": 1}


@pytest.fixture(autouse=True)
def no_plot(monkeypatch):
    monkeypatch.setattr("hybrid.training.loop.plot", lambda *_: None)  # it would take most of the time


@pytest.fixture
def create(corpus):
    def create(seed=0, **changes):
        return hybrid.create("encoder-tiny", corpus, "cpu", seed=seed, vocabulary=400, architecture=SMALL | changes)

    return create


def test_another_seed_or_architecture_is_refused_and_keeps_its_weights(train, create):
    run = train(create(), steps=1)
    for model, message in [
        (create(seed=1), "began from other weights"),
        (create(num_attention_heads=4), "encoder.heads was 2 and is now 4"),
    ]:
        before = {name: weight.clone() for name, weight in model.network.state_dict().items()}
        for _ in range(2):
            with pytest.raises(HybridError, match=message):
                train(model, steps=1)
        torch.testing.assert_close(model.network.state_dict(), before, rtol=0, atol=0)

    rounded = create()  # as another kind of processor draws the same seed's weights
    for weight in rounded.network.parameters():
        weight.data = torch.nextafter(weight.data, torch.randn_like(weight))
    assert train(rounded, steps=1) == run


def test_the_model_may_move_but_not_be_replaced(train, tiny, tmp_path):
    run = train(hybrid.load(shutil.copytree(tiny("t5"), tmp_path / "start"), device="cpu"), steps=1)
    assert train("t5", steps=1) == run
    shutil.copy(run.folder / "model" / "model.safetensors", tmp_path / "start")
    with pytest.raises(HybridError, match="began from other weights"):
        train(hybrid.load(tmp_path / "start", device="cpu"), steps=1)


def test_a_model_resumes_as_its_run_left_it_but_not_after_other_training(train, open_tiny, before_step):
    def crash(_):
        raise KeyboardInterrupt  # a second Ctrl-C: the model is now ahead of its checkpoint

    model, settings = open_tiny("t5"), {"steps": 3, "dropout": 0.2}
    before_step(2, crash)
    with pytest.raises(KeyboardInterrupt):
        train(model, **settings)
    runs = [train(model, out, **settings) for out in ("run", "next")]
    assert runs[0].losses == train(out="unbroken", **settings).losses
    for again in model, open_tiny("t5"):
        assert [train(again, out, **settings) for out in ("run", "next")] == runs

    model.network.encoder.tokens.weight.data[7] += 0.01
    with pytest.raises(HybridError, match="began from other weights"):
        train(model, "next", **settings)


def test_a_sketch_sees_every_tensor_and_the_order_of_rows(open_tiny):
    network = open_tiny("bert+cross").network
    start = torch.tensor(sketch(network))
    for name, weight in network.named_parameters():
        before = weight.data
        weight.data = before.flip(0) if len(before) > 2 else before + 1e-3
        assert (torch.tensor(sketch(network)) - start).abs().max() > TOLERANCE, name
        weight.data = before


def test_a_run_resumes_after_the_shipped_adapter_has_changed(train, open_tiny):
    def shipped(change):
        model = open_tiny("roberta+aligned")
        model.bundle.shipped = True
        model.network.decoder.query.data += change
        return model

    unbroken = train(shipped(0.0), "unbroken")
    assert not train(shipped(0.0), callbacks=[lambda metrics: metrics["step"] == 2]).finished
    assert train(shipped(0.5)).losses == unbroken.losses
