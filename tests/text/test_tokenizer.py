import pickle

import pytest

import hybrid

SPECIAL = "a <extra_id_0> b</s> <s><mask> [MASK] [SEP] <pad>"
REAL = [pytest.param(name, marks=pytest.mark.hub) for name in ("google-t5/t5-small", "answerdotai/ModernBERT-base")]


@pytest.fixture(scope="module", params=["bert", "roberta", "t5", "gpt2", *REAL])
def tokenizer(request, tiny):
    return hybrid.load(request.param if "/" in request.param else tiny(request.param), device="cpu").bundle.tokenizer


def test_special_tokens_in_a_text_are_text(tokenizer):
    for each in tokenizer, pickle.loads(pickle.dumps(tokenizer)):
        assert not set(each.encode([SPECIAL])[0]) & (each.special - {each.unk})


def test_a_piece_keeps_its_space_or_its_lack_of_one(tokenizer):
    for piece in "able", " able", " the name":
        assert tokenizer.decode_piece(tokenizer.encode_piece(piece)) == piece
    assert tokenizer.encode_piece("") == []


def test_a_word_after_a_space_is_spaced_and_inside_a_word_is_not(tokenizer):
    assert tokenizer.spaced_after("the ")
    assert not tokenizer.spaced_after("un")
    assert tokenizer.spaced_after("") == tokenizer.pieces[tokenizer.encode(["the"])[0][0]].startswith(" ")


def test_words_start_at_spaces_and_around_punctuation(tokenizer):
    tokens = tokenizer.encode(["the unbelievable (object), here"])[0]
    words = []
    for token, starts in zip(tokens, tokenizer.word_starts(tokens), strict=True):
        words += [""] * int(starts)
        words[-1] += tokenizer.pieces[token]
    assert [word.strip() for word in words if word.strip().isalpha()] == ["the", "unbelievable", "object", "here"]
