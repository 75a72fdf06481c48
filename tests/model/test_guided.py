"""The guided pairing, on tiny models whose vocabularies differ."""

import copy
import json

import pytest
import torch
import transformers

import hybrid
from hybrid.kinds.guided import network, session, window
from hybrid.kinds.guided.expectations import Expectations
from hybrid.kinds.guided.reading import Reading
from hybrid.objectives import pack
from hybrid.text.blanks import Blanked
from hybrid.writing.evidence import causal_logprobs
from hybrid.writing.search import answer_logprobs

PAIRINGS = ["bert+llama", "xlmr+llama", "modernbert+llama"]
TEXT = Blanked(("The name ", " to the object, and each ", " is run."))
ANSWERS = "is bound in 2019", "statement of the définition"
CORPUS = ["A class is an object that holds names. Each statement in the block is run in turn."] * 24
TRAINING = {"steps": 4, "batch_tokens": 64, "lr": 1e-2, "warmup": 0, "quiet": True}


def example(bundle, text=TEXT, answers=ANSWERS):
    tokenizer = bundle.tokenizer
    first, *later = [*(piece.removesuffix(" ") for piece in text.pieces[:-1]), text.pieces[-1]]
    kept = [tokenizer.encode([first])[0], *map(tokenizer.encode_piece, later)]
    return bundle.format.example(kept, [tokenizer.encode_piece(f" {answer}") for answer in answers])


def weights(model, prefix):
    return {name: weight.clone() for name, weight in model.network.weights_under(prefix).items()}


def same(one, other):
    return all(torch.equal(weight, other[name]) for name, weight in one.items())


@pytest.mark.parametrize("name", PAIRINGS)
@pytest.mark.parametrize("backend", ["auto", "sdpa"])
@pytest.mark.parametrize("small", [False, True])
def test_decoding_gives_the_probabilities_that_training_does(name, backend, small, open_tiny, monkeypatch):
    if small:  # so that the window hops, the tree is forgotten and the target is scored in parts
        for module, limit, value in (window, "WINDOW", 8), (session, "FORGET_AT", 0), (network, "CHUNK", 3):
            monkeypatch.setattr(module, limit, value)
    bundle = open_tiny(name, backend).bundle
    with torch.no_grad():
        trained = bundle.network.logprobs(**pack([example(bundle)] * 2)).view(2, -1).sum(1).tolist()
    assert trained == pytest.approx(answer_logprobs(bundle, [TEXT], [ANSWERS]) * 2, abs=2e-3)


@pytest.mark.parametrize("name", PAIRINGS)
@torch.inference_mode()
def test_tokens_and_end_share_all_the_probability(name, open_tiny):
    bundle = open_tiny(name).bundle
    source, target = example(bundle)
    decoding = bundle.start(bundle.runtime(), [source], [[]], 1, len(target))
    for token in None, *torch.tensor(target[:-1])[:, None]:
        assert decoding.step(token).exp().sum().item() == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("name", PAIRINGS)
def test_the_causal_model_reads_the_text_in_its_own_tokens(name, open_tiny):
    bundle = open_tiny(name).bundle
    own = bundle.network.vocabularies
    answers = "is bound", "statement of the definition"
    *_, last = bundle.network.readings(*example(bundle, answers=answers))
    assert last.tokens == (*own.window.opening, *own.causal.encode([TEXT.join(answers)])[0])


def test_a_causal_token_keeps_its_probability_across_the_encoders_pieces(open_tiny):
    bundle = open_tiny("xlmr+llama").bundle
    own, size = bundle.network.vocabularies, bundle.network.end
    pieces = own.spellings.longer_pieces
    at = next(at for at, each in enumerate(pieces) if (each >= 0).sum() == 3)
    first, second, third = pieces[at, :3].tolist()
    causal, aligned = torch.zeros(1, own.causal.size), torch.full((1, size), 1 / size)
    causal[0, own.spellings.longer[at]] = 1
    reading = Reading.start(own, example(bundle).source)
    for token in first, second, third:
        expectations = Expectations.of(own, causal, aligned)
        assert expectations.with_pending([reading], aligned)[0, token] > 0.99
        [written] = expectations.fetch(torch.tensor([0]), torch.tensor([token]))
        reading = reading.write(token).expecting(reading.left_pending(*written))
        causal = torch.full_like(causal, 1 / own.causal.size)
    assert not reading.pending


def test_reading_on_gives_transformers_probabilities(open_tiny, tiny):
    half, stock = (
        open_tiny("bert+llama").bundle.causal_half(),
        transformers.AutoModelForCausalLM.from_pretrained(tiny("llama")),
    )
    text, candidates = Blanked(("The name ", " to it")), [["is bound"], ["is not bound"], ["refers"]]
    opening, expected = window.Window(half.tokenizer, 2, 256).opening, []
    for fills in candidates:
        tokens = torch.tensor([[*opening, *half.tokenizer.encode([text.join(fills)])[0]]])
        expected.append(-stock(tokens, labels=tokens).loss.item() * (tokens.shape[1] - 1))
    found = causal_logprobs(half, text, candidates, reach=8).sum(1)
    assert (found - found[0]).tolist() == pytest.approx([each - expected[0] for each in expected], abs=1e-3)


def test_it_continues_as_its_causal_model_does(open_tiny):
    model, causal = open_tiny("bert+llama"), open_tiny("llama")
    assert model.score(" is bound", given="The name") == causal.score(" is bound", given="The name")
    settings = {"max_tokens": 300, "min_tokens": 300, "seed": 0}  # past the causal model's own length
    assert "".join(model.stream("The name", **settings)) == model.generate("The name", **settings)


def test_its_score_and_embedding_are_its_encoders(open_tiny):
    model, encoder = open_tiny("modernbert+llama"), open_tiny("modernbert")
    assert model.score(CORPUS[0]) == encoder.score(CORPUS[0])
    assert torch.equal(model.embed(CORPUS[0]), encoder.embed(CORPUS[0]))


def test_training_moves_the_gate_the_adapter_and_a_lora_and_is_saved(open_tiny, tmp_path):
    model = open_tiny("modernbert+llama")
    before = {part: weights(model, part) for part in ("encoder.", "decoder.", "gate.", "causal.")}
    rest, given = " is run in turn.", "Each statement in the block"
    untrained, again = model.score(rest, given).logprob, copy.deepcopy(model)
    run = hybrid.pretrain(model, CORPUS, out=tmp_path / "run", **TRAINING)
    kept = {part: same(old, weights(model, part)) for part, old in before.items()}
    assert kept == {"encoder.": True, "decoder.": False, "gate.": False, "causal.": True}
    assert model.score(rest, given).logprob > untrained + 1, "`generate` has learned the corpus"

    assert hybrid.pretrain(again, CORPUS, out=tmp_path / "run", **TRAINING).losses == run.losses
    for other in hybrid.load(tmp_path / "run", "cpu"), again:
        assert other.bundle.kind == "guided"
        assert other.score(rest, given) == model.score(rest, given)
        assert other.fill("The ___ is run.", top=3) == model.fill("The ___ is run.", top=3)
    assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run/model/causal").config.model_type == "llama"


def test_the_causal_model_can_be_left_as_it_is(open_tiny, tmp_path):
    model = open_tiny("bert+llama")
    before = model.score(" is run", "The block")
    hybrid.pretrain(model, CORPUS, out=tmp_path, train="decoder", **TRAINING)
    assert model.score(" is run", "The block") == before
    assert not json.loads((tmp_path / "model/hybrid.json").read_text())["causal_lora"]


def test_gradients_are_the_same_in_chunks(open_tiny, monkeypatch):
    model, gradients = open_tiny("xlmr+llama"), []
    for size in 256, 4:
        monkeypatch.setattr(network, "CHUNK", size)
        loss = model.network(**pack([example(model.bundle)])).loss
        gradients.append(torch.autograd.grad(loss, [model.network.gate.signs, model.network.decoder.query]))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def test_fine_tuning_leaves_the_causal_half_out(open_tiny, tmp_path):
    model, rows = open_tiny("modernbert+llama"), [{"source": text, "target": "A class"} for text in CORPUS[:4]]
    tuned = hybrid.finetune(model, rows, "seq2seq", out=tmp_path, steps=2, quiet=True)
    assert (tuned.bundle.kind, model.bundle.kind) == ("aligned", "guided")
    assert isinstance(tuned.predict(CORPUS[0]), str)


def test_which_pairing_a_causal_model_makes(tiny, open_tiny):
    assert hybrid.pair(tiny("bert"), tiny("gpt2")).bundle.kind == "cross"
    assert hybrid.pair(tiny("bert"), tiny("gpt2"), guided=True).fill("The ___ is run.")[0].blanks[0]
    aligned = open_tiny("bert+aligned")
    guided = hybrid.pair(aligned, tiny("gpt2"))
    assert guided.bundle.kind == "guided" and same(weights(aligned, "decoder."), weights(guided, "decoder."))
    with pytest.raises(hybrid.HybridError, match="can't be a cross decoder"):
        hybrid.pair(tiny("bert"), tiny("llama"), guided=False)
    with pytest.raises(hybrid.HybridError, match="needs a causal model"):
        hybrid.pair(tiny("bert"), guided=True)
    with pytest.raises(hybrid.HybridError, match="already has a decoder"):
        hybrid.pair(guided, "cross")


def test_a_guided_pairing_keeps_its_adapter_gate_and_heads_over_another_causal_model(tiny, open_tiny):
    first = open_tiny("bert+llama")
    first.bundle.heads = {"fill.short.tokens": torch.tensor(2.0)}
    second = hybrid.pair(first, tiny("gpt2"))
    assert second.bundle.causal_config["model_type"] == "gpt2"
    assert all(same(weights(first, part), weights(second, part)) for part in ("decoder.", "gate."))
    assert second.bundle.heads.keys() == first.bundle.heads.keys()
