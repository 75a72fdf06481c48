"""A pairing's `generate` finishes a half-typed word, and `score` agrees with it."""

import math

import pytest
import torch
import transformers

from hybrid.inference import generating
from hybrid.inference.healing import ODDS, LastWord, stem_of
from hybrid.requests.writing import GenerateRequest

GREEDY = {"temperature": 0, "max_tokens": 5}
PAIRINGS = ["modernbert+llama", "bert+aligned"]


def half_typed(model):
    """A prompt whose last token this random model would write otherwise, and what that adds to it."""
    bundle = model.bundle.causal_half() or model.bundle
    for piece in bundle.tokenizer.pieces:
        text = f"The name is{piece[:-1]}"
        if piece.startswith(" ") and len(piece) > 3 and piece[1:].isalpha():
            word = LastWord(bundle, bundle.encode_prompt(text), stem_of(text))
            if path := word.healed(()):
                return text, bundle.tokenizer.decode_piece(path).removeprefix(word.typed), path[-1]
    raise AssertionError("no prompt is healed")


@pytest.mark.parametrize(
    ("text", "stem"),
    [("a beauti", "beauti"), ("I don’", "don’"), ("(naïv", "naïv"), ("a ", ""), ("好", ""), ("a.", "")],
)
def test_the_stem_is_the_letters_that_a_text_ends_in(text, stem):
    assert stem_of(text) == stem


@pytest.mark.parametrize("name", PAIRINGS)
def test_a_pairing_goes_on_from_the_finished_word(open_tiny, name):
    model = open_tiny(name)
    text, letters, token = half_typed(model)
    written = model.generate(text, **GREEDY)
    assert written.startswith(letters) and model.generate(text, max_tokens=1) == letters
    assert "".join(model.stream(text, **GREEDY)) == written == model.generate(["A class.", text], **GREEDY)[1]
    assert model.generate(text, beams=2, max_tokens=5).startswith(letters)

    def tokens(**settings):
        request = GenerateRequest(**GREEDY, **settings)
        return generating.completions(model.bundle, [text], [None], request)[0].written

    assert tokens()[0] == token and len(tokens()) <= 5 and token not in tokens(suppress_tokens=(token,))

    whole, rest = model.score(["ass is run", " is run"], given=["A cl", "A class"])
    assert whole.tokens[0].text == "ass" and whole.tokens[0].logprob < 0 and whole.tokens[1:] == rest.tokens


def test_the_last_words_odds_are_transformers(tiny, open_tiny):
    bundle, stock = open_tiny("gpt2").bundle, transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2"))
    context, [typed], pieces = (
        bundle.encode_prompt("The name of the"),
        bundle.encode_prompt(" c"),
        bundle.tokenizer.pieces,
    )
    word = LastWord(bundle, [*context, typed], "c")
    expected = stock(torch.tensor([context])).logits[0, -1].softmax(0).tolist()
    longer = {
        (token,): expected[token] for token, piece in enumerate(pieces) if piece.startswith(" c") and token != typed
    }
    assert word.longer == pytest.approx(longer, rel=1e-3) and word.as_typed == pytest.approx(expected[typed], rel=1e-3)
    best = max(longer, key=longer.get)
    assert word.healed(()) == (best if longer[best] > ODDS * expected[typed] else None)
    assert math.exp(word.logprob(best)) == pytest.approx(
        longer[best] / (sum(longer.values()) + expected[typed]), rel=1e-3
    )


def test_a_row_ends_when_its_reader_says_so(open_tiny):
    request = GenerateRequest(temperature=0, max_tokens=6, min_tokens=6)
    found = generating.completions(
        open_tiny("gpt2").bundle, ["A b", "A c"], [None] * 2, request, lambda row, _: row == 0
    )
    assert [each.tokens for each in found] == [1, 6]


def test_a_prompt_of_tokens_is_read_as_it_is_given(open_tiny, monkeypatch):
    model, read = open_tiny("modernbert+llama"), []
    text, half = half_typed(model)[0], type(model.bundle.causal_half())
    prompt, start = model.bundle.causal_half().encode_prompt(text), half.start
    monkeypatch.setattr(half, "start", lambda *given: read.append(given[3]) or start(*given))
    generating.completions(model.bundle, [text], [None], GenerateRequest(**GREEDY), prompts=[prompt])
    assert read == [(prompt,)]
