"""A request's memory is bounded as a whole, with its beams and blanks."""

import pytest

import hybrid
from hybrid import HybridError
from hybrid.inference import running
from hybrid.kinds import masked
from hybrid.runtime.kv_cache import KVCache


@pytest.fixture
def caches(monkeypatch):
    """The keys and values of each KV cache that is made, as [layers, 2, B, H, slots, D] with no storage."""
    made, real = [], KVCache.__init__

    def spy(cache, *arguments):
        real(cache, *arguments)
        made.append(cache.kv.to("meta"))

    monkeypatch.setattr(KVCache, "__init__", spy)
    return made


def most_slots(caches):
    return max(cache.shape[2] * cache.shape[4] for cache in caches)


def test_a_fill_that_needs_too_large_a_cache_is_refused_before_it_starts(monkeypatch):
    model = hybrid.pair(hybrid.create("encoder-tiny", vocabulary=400, architecture={"max_position_embeddings": 8192}))
    monkeypatch.setattr(model.bundle, "start", pytest.fail)
    with pytest.raises(HybridError, match=r"needs \d+\.\d GiB .* limit is 4\.0 GiB\. Lower top, beams or max_tokens"):
        model.fill("She saw ___ there. " * 100, top=64, max_tokens=1000)


@pytest.mark.parametrize("name", ["modernbert+aligned", "bert+gpt2", "t5", "bart", "gpt2"])
def test_the_limit_counts_the_cache_that_is_made(open_tiny, caches, monkeypatch, name):
    model = open_tiny(name)
    calls = [
        lambda: model.generate("The name", beams=32, min_tokens=70, max_tokens=70, mode="continue"),
        lambda: model.fill("The ___ is bound to ___ in the class. " * 2, beams=64),
    ]
    for call in calls[: 1 if name == "gpt2" else 2]:
        caches.clear()
        call()
        with monkeypatch.context() as patch, pytest.raises(HybridError, match="for its KV cache"):
            patch.setattr(running, "MAX_CACHE_BYTES", max(cache.nbytes for cache in caches) - 1)
            call()


@pytest.mark.parametrize("name", ["modernbert+aligned", "t5", "bart", "gpt2"])
def test_batches_count_beams(open_tiny, caches, monkeypatch, name):
    model, settings = open_tiny(name), {"beams": 8, "min_tokens": 24, "max_tokens": 24}
    settings |= {"mode": "continue"} if name == "bart" else {}  # it copies its text, so later requests are the larger
    monkeypatch.setattr(running, "BATCH_SLOTS", 1000)
    alone, slots_alone = model.generate("The cat", **settings), most_slots(caches)
    assert model.generate(["The cat"] * 16, **settings) == [alone] * 16
    assert slots_alone < most_slots(caches) <= 1000


def test_a_bare_encoders_beams_take_turns(open_tiny, monkeypatch):
    model, text, sizes = open_tiny("roberta"), "The ___ is bound to ___ in the class.", []
    together = model.fill(text, top=20)
    monkeypatch.setattr(masked, "PASS_TOKENS", 64)
    model.network.encoder.tokens.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
    in_turns = model.fill(text, top=20)
    assert max(sizes) <= 64
    assert [fill.text for fill in in_turns] == [fill.text for fill in together]
    assert [fill.logprob for fill in in_turns] == pytest.approx([fill.logprob for fill in together], abs=1e-4)
