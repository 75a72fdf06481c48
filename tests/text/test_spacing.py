import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hybrid

TEXTS = ["2,5 mg 1-0-1", 'He said, "No (not yet)." It\'s 3.14 - or so', "one\ntwo\n\nthree:\n", "a.b@c.org / $5 & 10 %"]


@pytest.fixture(scope="module", params=["bert", pytest.param("google-bert/bert-base-cased", marks=pytest.mark.hub)])
def tokenizer(request, tiny):
    return hybrid.pair(request.param if "/" in request.param else tiny("bert"), device="cpu").bundle.tokenizer


@pytest.mark.parametrize("text", TEXTS)
def test_spaces_and_line_ends_come_back(tokenizer, text):
    assert tokenizer.plain.decode(tokenizer.plain.encode([text])[0]) != text
    for each in tokenizer, pickle.loads(pickle.dumps(tokenizer)):
        assert each.decode(each.encode([text])[0]) == text
    for piece in text, " " + text:
        assert tokenizer.decode_piece(tokenizer.encode_piece(piece)) == piece


@given(st.lists(st.lists(st.text("ab1,.-()'\"$", min_size=1, max_size=5), max_size=4).map(" ".join)).map("\n".join))
def test_any_text_of_single_spaces_comes_back(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode([text])[0]) == text


def test_ordinary_prose_keeps_the_encoders_tokens(tokenizer):
    text = ["It's a well-known name (or two), and it costs $5."]
    assert tokenizer.encode(text) == tokenizer.plain.encode(text)


def test_a_mark_in_a_text_is_no_line_end(tokenizer):
    assert tokenizer.encode(["¶"]) == [[tokenizer.unk]]


@pytest.mark.parametrize("decoder", ["aligned", "cross"])
def test_a_saved_pairing_keeps_its_spacing(decoder, open_tiny, tmp_path):
    open_tiny(f"bert+{decoder}").save(tmp_path)
    model = hybrid.load(tmp_path, device="cpu")
    assert {fill.blanks[0] for fill in model.fill("Take ___ now.", choices=["2,5", "2, 5"])} == {"2,5", "2, 5"}


def test_the_encoder_scores_and_embeds_as_before(open_tiny):
    pairing, bare = open_tiny("bert+aligned"), open_tiny("bert")
    assert pairing.score(TEXTS) == bare.score(TEXTS)
    assert torch.equal(pairing.embed(TEXTS), bare.embed(TEXTS))
