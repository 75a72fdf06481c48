"""A learned vocabulary, with SentencePiece itself as the judge."""

import io
import stat
import subprocess
import sys

import pytest
import sentencepiece
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hybrid import HybridError
from hybrid.requests.models import CreateRequest
from hybrid.storage import creating
from hybrid.text import vocabulary
from hybrid.text.vocabulary import Specials, make_tokenizer
from hybrid.training.corpus import python_docs

TEXTS = [*python_docs()[:150], *["Un café naïf, déjà été. 日本語の文です。"] * 20]
EVERYTHING = Specials(opens=True, closes=True, mask=True, sentinels=100)
TRICKY = ["<0x41>", "▁", "Ġ", " ", "  ", "\n", "\t", "\0", "the", "</s>", "<pad>", "<mask>", "<extra_id_0>", " 3", "日"]


def learn_pieces(corpus, count, cache=None):
    return creating.cached_pieces(corpus, count, CreateRequest(cache=cache))


@pytest.fixture(scope="module")
def tokenizer():
    return make_tokenizer(learn_pieces(TEXTS, EVERYTHING.room(900)), EVERYTHING, 512)


@settings(max_examples=200)
@given(st.lists(st.sampled_from(TRICKY) | st.text(max_size=4)).map("".join))
@example("".join(TRICKY))
def test_any_text_comes_back_and_spells_no_special_token(tokenizer, text):
    tokens = tokenizer.encode([text])[0]
    assert tokenizer.decode(tokens) == text and not set(tokens) & tokenizer.special
    assert tokenizer.raw(text, split_special_tokens=True).input_ids == tokenizer.wrap(tokens)
    assert tokenizer.raw.decode(tokens) == text


def test_texts_are_cut_as_sentencepiece_cuts_them(monkeypatch):
    model = io.BytesIO()
    monkeypatch.setattr(vocabulary.io, "BytesIO", lambda: model)
    pieces = learn_pieces(TEXTS, 5000)  # more than the corpus gives, so none is dropped
    monkeypatch.undo()
    ours, theirs = (
        make_tokenizer(pieces, Specials(), 512),
        sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()),
    )
    known = [text for text in [*python_docs()[150:250], TEXTS[-1]] if theirs.unk_id() not in theirs.encode(text)]
    assert len(known) > 50
    same = [
        [ours.pieces[token] for token in tokens]
        == [piece.replace("▁", " ") for piece in theirs.encode(text, out_type=str)]
        for text, tokens in zip(known, ours.encode(known), strict=True)
    ]
    assert all(same)


def test_the_size_is_as_asked_and_sentinels_count_down_from_the_last_id(tokenizer):
    assert tokenizer.size == 900 and tokenizer.sentinels == list(range(899, 799, -1))
    assert len(tokenizer.encode(["é"])[0]) == 1 and len(tokenizer.encode(["😀"])[0]) == 4


def test_a_long_line_and_the_end_of_a_large_corpus_both_count():
    assert " zebra" in dict(learn_pieces([" ".join(TEXTS) + " zebra" * 500], 300))
    assert " zebra" in dict(learn_pieces(TEXTS * 8 + ["a zebra"] * 2000, 150))


def test_another_process_learns_the_same_pieces():
    code = "from hybrid.text.vocabulary import *; import sys; "
    code += "print(ascii(learn_pieces(sample_lines(sys.argv[1:], 400), 400)))"
    printed = subprocess.run([sys.executable, "-c", code, *TEXTS[:60]], capture_output=True, text=True, check=True)
    assert printed.stdout.strip() == ascii(learn_pieces(TEXTS[:60], 400))


def test_a_files_vocabulary_is_cached_privately_until_the_file_changes(tmp_path, monkeypatch, caplog):
    file, cache = tmp_path / "corpus.txt", tmp_path / "cache"
    file.write_text("\n".join(TEXTS[:40]), encoding="utf-8")
    first = learn_pieces(file, 200, cache)
    (stored,) = cache.glob("*/*.json")
    assert sys.platform == "win32" or stat.S_IMODE(stored.stat().st_mode) == 0o600
    with monkeypatch.context() as patch:
        patch.delattr(creating, "read_texts")
        assert learn_pieces(file, 200, cache) == first
    for damaged in "[[", stored.read_text().replace("the", "teh"):
        caplog.clear()
        stored.write_text(damaged)
        assert learn_pieces(file, 200, cache) == first
        assert "is damaged, and is made again" in caplog.text
    file.write_text("\n".join(TEXTS[40:80]), encoding="utf-8")
    assert learn_pieces(file, 200, cache) != first


def test_an_iterables_vocabulary_is_learned_once(tmp_path, monkeypatch):
    first, other = (learn_pieces(iter(texts), 200, tmp_path) for texts in (TEXTS[:40], TEXTS[40:80]))
    monkeypatch.delattr(creating, "learn_pieces")
    assert learn_pieces(TEXTS[:40], 200, tmp_path) == first != other


@pytest.mark.parametrize("texts", [["a"], ["hello world"], ["\0a\n\nb"], ["".join(map(chr, range(0x4E00, 0x5E00)))]])
def test_any_corpus_with_some_text_gives_a_vocabulary(texts):
    tokenizer = make_tokenizer(learn_pieces(texts, 100), EVERYTHING, 512)
    assert tokenizer.decode(tokenizer.encode(texts)[0]) == texts[0]


@pytest.mark.parametrize(("texts", "message"), [([], "no text"), (["", " \n"], "no text"), (["a\ud800"], "surrogate")])
def test_a_corpus_with_nothing_to_learn_is_refused(texts, message):
    with pytest.raises(HybridError, match=message):
        learn_pieces(texts, 100)
