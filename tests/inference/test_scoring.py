"""Pseudo-log-likelihood against a plain loop over transformers' model."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForMaskedLM, AutoTokenizer

from hybrid import HybridError
from hybrid.inference import running

TEXTS = ["Unbelievable names, rebound!", "x", "The loop runs until its test is false"]


@torch.no_grad()
def one_by_one(folder, text, whole_words):
    model, tokenizer = AutoModelForMaskedLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    encoded = tokenizer(text, return_tensors="pt")
    words, logprobs = encoded.word_ids(), []
    for at in range(1, len(words) - 1):
        hidden = [later for later in range(at, len(words)) if words[later] == words[at]] if whole_words else [at]
        logits = model(encoded.input_ids.index_fill(1, torch.tensor(hidden), tokenizer.mask_token_id)).logits
        logprobs.append(logits[0, at].log_softmax(0)[encoded.input_ids[0, at]].item())
    return logprobs, words[1:-1]


@pytest.mark.parametrize("whole_words", [False, True])
@pytest.mark.parametrize("family", ["bert", "roberta", "modernbert"])
def test_tokens_and_words_score_as_in_a_plain_loop(tiny, open_tiny, family, whole_words):
    for text, score in zip(TEXTS, open_tiny(family).score(TEXTS, whole_words=whole_words), strict=True):
        logprobs, words = one_by_one(tiny(family), text, whole_words)
        assert [token.logprob for token in score.tokens] == pytest.approx(logprobs, abs=1e-4)
        by_word = torch.tensor(words).bincount(torch.tensor(logprobs)).tolist()
        assert [word.logprob for word in score.words] == pytest.approx(by_word, abs=1e-3)


def test_a_long_text_is_scored_in_bounded_batches(open_tiny):
    model, sizes = open_tiny("roberta"), []
    model.network.encoder.tokens.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
    assert len(model.score(TEXTS[2] * 12).tokens) ** 2 > 4 * running.BATCH_TOKENS
    assert max(sizes) <= running.BATCH_TOKENS


def test_any_text_scores_the_same_alone_and_its_words_spell_it(open_tiny):
    model = open_tiny("roberta")

    @settings(max_examples=20)
    @given(st.lists(st.text(max_size=12) | st.just("<mask> </s>"), min_size=1, max_size=3), st.booleans())
    def check(texts, whole_words):
        for text, score in zip(texts, model.score(texts, whole_words=whole_words), strict=True):
            assert "".join(word.text for word in score.words) == text
            assert score.logprob == pytest.approx(model.score(text, whole_words=whole_words).logprob, abs=1e-3)

    check()


def test_whole_words_is_refused_where_it_would_do_nothing(open_tiny):
    with pytest.raises(HybridError, match="whole_words is for an encoder"):
        open_tiny("t5").score("a name", given="The", whole_words=True)
