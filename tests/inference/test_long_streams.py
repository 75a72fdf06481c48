"""A long continuation looks back only so far for each token, and gives what looking at all of it would."""

import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import NoRepeatNGramLogitsProcessor, RepetitionPenaltyLogitsProcessor

from hybrid.decoding.rules import Hypothesis, Rules
from hybrid.decoding.settings import Decoding
from hybrid.inference.detokenizing import Detokenizer
from hybrid.text.tokenizer import Tokenizer

RUNS = st.lists(st.integers(0, 3), max_size=8)


@given(RUNS.filter(bool), st.lists(RUNS, max_size=4), st.integers(0, 4))
def test_indexed_penalties_are_transformers(prompt, stretches, ngram):
    draft = Hypothesis(prompt, random.Random(0))
    rules = Rules(Decoding(repetition_penalty=1.5, no_repeat_ngram=ngram), None, torch.tensor([], dtype=torch.long))
    for stretch in stretches:
        draft.settle(ngram)
        draft.tokens += stretch
        scores, history = torch.linspace(-1, 1, 6)[None], torch.tensor([prompt + draft.tokens])
        expected = RepetitionPenaltyLogitsProcessor(1.5)(history, scores.clone())
        expected = NoRepeatNGramLogitsProcessor(ngram)(history, expected) if ngram else expected
        torch.testing.assert_close(rules.apply(scores, [draft]), expected)


@pytest.mark.parametrize("family", ["gpt2", "bert", "t5"])
def test_a_text_decoded_in_pieces_is_the_text_decoded_whole(open_tiny, family):
    tokenizer = open_tiny(family).bundle.tokenizer

    @settings(max_examples=30)
    @given(st.randoms(use_true_random=True), st.sampled_from([1, 7, 70]), st.sampled_from([0, 12, 150]))
    def check(draw, stride, stop_length):
        words = draw.choices([" the", " names", " né", "🙂", "語", ",", "\n", " unbound"], k=200)
        tokens = tokenizer.encode_piece("".join(words))
        whole = tokenizer.decode(tokens)
        stops = [whole[len(whole) // 2 :][:stop_length]] if stop_length else []
        output, pieces = Detokenizer(tokenizer, tokenizer.decode, stops), []
        for end in range(stride, len(tokens) + stride, stride):
            output.update(tokens[:end])
            pieces.append(output.take(last=output.stopped or end >= len(tokens)))
            if output.stopped:
                break
        assert "".join(pieces) == output.text == (whole[: whole.index(stops[0])] if stops else whole)

    check()


def test_the_work_for_a_streamed_token_does_not_grow(open_tiny, monkeypatch):
    decode, apply, decoded, scanned = Tokenizer.decode, Rules.apply, [], []

    def spy(rules, scores, drafts):
        scanned.append(len(drafts[0].recent))
        return apply(rules, scores, drafts)

    model, options = open_tiny("roberta+aligned"), {"min_tokens": 600, "max_tokens": 600, "seed": 0}
    whole = model.generate("The", **options)
    monkeypatch.setattr(Tokenizer, "decode", lambda self, tokens: decoded.append(len(tokens)) or decode(self, tokens))
    monkeypatch.setattr(Rules, "apply", spy)
    assert "".join(model.stream("The", stop="never written", **options)) == whole
    assert max(decoded) < 100 and max(scanned) < 40
