import random
from collections import Counter
from itertools import pairwise

import pytest
import torch

import hybrid
from hybrid import HybridError
from hybrid.decoding.rules import Hypothesis, Rules
from hybrid.decoding.sampling import sample
from hybrid.decoding.settings import Decoding

TEXTS = ["The name", "When the function that the block defines is called, the value", "A class is "]


@pytest.fixture(scope="module", params=["modernbert+aligned", "roberta+cross", "t5", "bart", "gpt2"])
def model(request, open_tiny):
    return open_tiny(request.param)


@pytest.fixture(scope="module")
def pairing(open_tiny):
    return open_tiny("modernbert+aligned")


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"temperature": 1.0, "seed": 3}, {"beams": 3}])
def test_a_text_is_the_same_alone_streamed_and_in_a_batch(model, settings):
    settings = settings | {"mode": "continue", "max_tokens": 36}  # long enough to be encoded anew
    alone = [model.generate(text, **settings) for text in TEXTS]
    assert all(alone)
    assert model.generate(TEXTS, **settings) == alone
    assert "".join(model.stream(TEXTS[1], **settings)) == alone[1]


def test_seeds_repeat_and_no_seed_draws_afresh(pairing):
    assert pairing.generate("The", seed=1) == pairing.generate("The", seed=1) != pairing.generate("The", seed=2)
    assert pairing.generate("The") != pairing.generate("The")


def test_a_stream_never_splits_a_character(pairing, monkeypatch):
    script = iter(pairing.bundle.tokenizer.encode_piece(" né 🙂語"))
    monkeypatch.setattr("hybrid.decoding.sampling._draw", lambda *_: torch.tensor([next(script)]))
    count = len(pairing.bundle.tokenizer.encode_piece(" né 🙂語"))
    assert list(pairing.stream("It,", max_tokens=count)) == [" n", "é", " ", "🙂", "語"]


def test_unknown_characters_are_reported_once(open_tiny, caplog):
    model = open_tiny("t5")
    model.bundle.name = "a small T5"
    model.generate("name", max_tokens=1)
    assert not caplog.text
    model.generate(["東京", "大阪"], max_tokens=1)
    assert caplog.text.count("a small T5 has no tokens for") == 1 and "'東' '京' '大' '阪', in 2 texts" in caplog.text


def test_a_stop_string_is_never_shown(pairing):
    whole = pairing.generate("The", seed=0)
    stop = whole[12:19]
    expected = whole[: whole.index(stop)]
    assert pairing.generate("The", seed=0, stop=stop) == expected
    assert "".join(pairing.stream("The", seed=0, stop=["unlikely", stop])) == expected


def test_a_continuation_stops_at_a_sentences_end_near_the_limit(pairing, monkeypatch):
    tokens = pairing.bundle.tokenizer.encode_piece(" is one. It is the name of the object that is used. It")
    script = iter(tokens)
    monkeypatch.setattr("hybrid.decoding.sampling._draw", lambda *_: torch.tensor([next(script)]))
    assert pairing.generate("It,", max_tokens=len(tokens)) == " is one. It is the name of the object that is used."


def test_a_continuation_outlasts_the_models_positions(open_tiny):
    assert len(open_tiny("roberta+aligned").generate("The", min_tokens=300, max_tokens=300, seed=0)) > 300


def test_samples_follow_the_truncated_distribution():
    class Fixed:
        def step(self, tokens):
            return torch.tensor([0.1, 0.4, 0.05, 0.3, 0.15]).log().repeat(4000, 1)

    def shares(**settings):
        drafts = [Hypothesis([], random.Random(seed)) for seed in range(4000)]
        list(sample(Fixed(), drafts, Rules(Decoding(**settings), None, torch.tensor([], dtype=torch.long)), 1))
        return {token: count / 4000 for token, count in Counter(draft.tokens[0] for draft in drafts).items()}

    assert shares(temperature=1.0, top_p=0.8) == pytest.approx(
        {1: 0.4 / 0.85, 3: 0.3 / 0.85, 4: 0.15 / 0.85}, abs=0.025
    )
    assert shares(temperature=0.5, top_k=2) == pytest.approx({1: 0.64, 3: 0.36}, abs=0.025)


def test_the_score_of_an_output_is_the_probability_that_search_saw(pairing):
    tokenizer, format = pairing.bundle.tokenizer, pairing.bundle.format
    tokens, expected, last = tokenizer.encode_piece(" is bound"), [], None
    with torch.inference_mode():
        session = pairing.bundle.start(
            pairing.bundle.runtime(), [format.continuation(tokenizer.encode(["The name"])[0]).source], [[]], 1, 9
        )
        for token in tokens:
            expected.append(session.step(last).log_softmax(1)[0, token].item())
            last = torch.tensor([token])
    for score in pairing.score(" is bound", given="The name"), pairing.score("is bound", given="The name "):
        assert [token.logprob for token in score.tokens] == pytest.approx(expected, abs=1e-4)


def test_score_and_generate_encode_anew_at_the_same_tokens(pairing, monkeypatch):
    encoder = pairing.bundle.runtime().network.encoder
    read, lengths = encoder.read, []

    def spy(rows, **options):
        lengths.extend((rows.end - rows.start)[rows.positions == 0].tolist())
        return read(rows, **options)

    monkeypatch.setattr(encoder, "read", spy)
    pairing.generate("The name,", min_tokens=70, max_tokens=70)
    written = lengths.copy()
    lengths.clear()
    pairing.score(" the" * 70, given="The name,")
    assert sorted(lengths) == written
    assert [after - before for before, after in pairwise(written)] == [8, 8, 8, 10, 12, 15]


def test_a_scores_tokens_and_words_spell_the_text(pairing):
    text = "Unbelievable,  né 🙂 [MASK]\n"
    score = pairing.score(text)
    assert "".join(token.text for token in score.tokens) == "".join(word.text for word in score.words) == text
    assert score.words[0].text == "Unbelievable"
    assert sum(word.logprob for word in score.words) == pytest.approx(score.logprob)
    assert pairing.score(text, whole_words=True).logprob != pytest.approx(score.logprob)


def test_an_embedding_is_the_same_alone_and_in_a_batch(pairing):
    torch.testing.assert_close(pairing.embed(TEXTS), torch.stack([pairing.embed(text) for text in TEXTS]))


@pytest.mark.parametrize("precision", [{"quantize": "int8"}, {"dtype": "bfloat16"}])
@pytest.mark.parametrize("name", ["modernbert+aligned", "t5"])
def test_lower_precision_stays_close(name, precision, open_tiny, tmp_path):
    exact = open_tiny(name)
    exact.save(tmp_path)
    logprobs = [
        model.fill("The ___ is bound.", choices=["name of it"])[0].logprob
        for model in (exact, hybrid.load(tmp_path, device="cpu", **precision))
    ]
    assert logprobs[0] != logprobs[1] == pytest.approx(logprobs[0], rel=0.03)


def test_inference_follows_changed_weights(open_tiny):
    used, unused = open_tiny("t5"), open_tiny("t5")
    before = used.generate("The name")
    with torch.no_grad():
        for model in (used, unused):
            model.network.decoder.blocks[0].mlp.down.weight.mul_(-3)
    assert before != used.generate("The name") == unused.generate("The name")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (" ", {}, "text is empty"),
        ("name " * 300, {}, "reads at most 258 tokens"),
        ("The", {"temperature": -1}, "temperature is -1"),
        ("The", {"temperature": "hot"}, "must be a number"),
        ("The", {"beams": 2, "temperature": 1}, "doesn't sample"),
        ("The", {"mode": "chat"}, "'continue', 'answer'"),
        ("The", {"max_token": 3}, "Did you mean 'max_tokens'"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes_are_named_before_a_stream_starts(pairing, text, options, message):
    with pytest.raises(HybridError, match=message):
        pairing.stream(text, **options)


@pytest.mark.parametrize("name", ["modernbert+aligned", "roberta+cross", "bert+gpt2"])
@pytest.mark.parametrize("repeats", [1, 170])
def test_a_long_outputs_score_is_the_probability_that_generate_saw(open_tiny, monkeypatch, name, repeats):
    model, prompt, text, seen = open_tiny(name), "It" + " is" * repeats, " the name of it" * 50, []
    tokens = model.bundle.tokenizer.encode_piece(text)

    def force(rules, scores, drafts):
        token = tokens[len(seen)]
        seen.append(scores.log_softmax(1)[0, token].item())
        return scores.index_fill(1, torch.tensor([token]), torch.inf)

    monkeypatch.setattr(Rules, "apply", force)
    assert model.generate(prompt, max_tokens=len(tokens), temperature=0) == text
    assert [token.logprob for token in model.score(text, given=prompt).tokens] == pytest.approx(seen, abs=1e-4)
