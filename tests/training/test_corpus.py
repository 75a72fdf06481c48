import os
import stat

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hybrid
from hybrid.errors import HybridError
from hybrid.storage import caches
from hybrid.text.tokenizer import Tokenizer
from hybrid.training import corpus as corpus_module
from hybrid.training.corpus import python_docs, split, tokenise
from hybrid.training.order import Shuffled, first_ranks, hold_out, never_trained_on, permute
from hybrid.training.settings import Settings


@pytest.fixture(scope="module")
def tokenizer(open_tiny):
    return open_tiny("roberta").bundle.tokenizer


@pytest.fixture
def cached(tokenizer, tmp_path):
    def cached(corpus, tokenizer=tokenizer, **settings):
        return tokenise(corpus, tokenizer, Settings(**{"max_length": 32, "cache": tmp_path} | settings), lambda _: None)

    return cached


def everything(documents):
    return [documents[index] for index in range(len(documents))]


def test_every_text_is_used_whole_or_counted(cached, tokenizer, monkeypatch):
    monkeypatch.setattr(corpus_module, "BATCH_CHARACTERS", 300)
    monkeypatch.setattr(corpus_module, "SEGMENT_CHARACTERS", 100)
    kept = ["a b", " ".join(python_docs()[:5]), "a </s> <mask> b", "q" * 70]
    documents = cached(["", kept[0], "a", *kept[1:], "   "])
    assert (documents.summary.texts, documents.summary.short) == (7, 3)
    assert all(2 <= len(document) <= 32 for document in everything(documents))
    assert tokenizer.decode(documents.tokens.tolist()) == "".join(kept)
    assert not tokenizer.special & set(documents.tokens.tolist())


@given(st.lists(st.integers(5, 499), min_size=2, max_size=300), st.integers(4, 64))
def test_a_split_loses_nothing_and_leaves_no_scrap(tokenizer, tokens, max_length):
    lengths = split(tokens, max_length, tokenizer)
    assert sum(lengths) == len(tokens)
    assert all(2 <= length <= max_length for length in lengths)


def test_long_texts_are_split_at_words(cached, tokenizer):
    documents = everything(cached([" ".join(python_docs()[:5])]))
    assert len(documents) > 5
    assert all(tokenizer.starts_word[document[0]] for document in documents[1:])


def test_unknown_tokens_and_broken_rows_are_counted(cached, open_tiny, tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text('{"text": "the \\u4e2d the the"}\n{"text": "cut\n')
    with pytest.raises(HybridError, match=r"line 2 is not valid JSON.*skip_broken=True"):
        cached(path)
    summary = str(cached(path, open_tiny("bert").bundle.tokenizer, skip_broken=True).summary)
    assert "25.00% unknown" in summary
    assert "1 as broken" in summary and "line 2" in summary


@pytest.mark.parametrize(
    ("texts", "message"), [([], "it is empty"), (["a", ""], "all 2 of its texts"), (["a \ud800 b"], "surrogate")]
)
def test_an_unusable_corpus_is_refused_and_leaves_no_cache(cached, tmp_path, texts, message):
    with pytest.raises(HybridError, match=message):
        cached(texts)
    assert not list(tmp_path.rglob("*.bin"))


def test_files_are_tokenised_once_until_something_changes(cached, open_tiny, tmp_path, monkeypatch):
    path = tmp_path / "text.txt"
    path.write_text("the first text")
    first = cached(path)
    with monkeypatch.context() as patch:
        patch.delattr(Tokenizer, "encode")
        assert everything(cached(path)) == everything(first)
    assert cached(["the first text"]).summary.digest == first.summary.digest

    others = [cached(path, max_length=4), cached(path, open_tiny("t5").bundle.tokenizer)]
    path.write_text("the second text")
    assert len({each.summary.digest for each in [first, *others, cached(path)]}) == 4


@pytest.mark.skipif(os.name != "posix", reason="Windows has no mode bits")
def test_only_the_owner_can_read_the_cache(cached, corpus):
    for folder in cached(corpus).folder, cached(["from an iterable"]).folder:
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert {stat.S_IMODE(file.stat().st_mode) for file in folder.iterdir()} == {0o600}


DAMAGES = {
    "cut": lambda content: content[:3],
    "zeros": lambda content: content[: len(content) // 2].ljust(len(content), b"\0"),
    "one bit": lambda content: content[:6] + bytes([content[6] ^ 1]) + content[7:],
}


@pytest.mark.parametrize("name", ["tokens.bin", "bounds.bin", "summary.json", "checksum"])
@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_cache_is_made_again(cached, corpus, caplog, name, damage):
    for source in corpus, python_docs()[:5]:
        documents = cached(source)
        file, intact = documents.folder / name, everything(documents)
        del documents  # Windows can't write to a mapped file
        file.write_bytes(DAMAGES[damage](file.read_bytes()))
        assert everything(cached(source)) == intact
        assert f"{file.parent} is damaged" in caplog.text


def test_a_large_cache_is_read_through_only_after_it_was_touched(cached, corpus, monkeypatch):
    checked, real = [], caches.is_whole
    monkeypatch.setattr(caches, "ALWAYS_VERIFIED", 0)
    monkeypatch.setattr(caches, "is_whole", lambda folder: real(folder) and not checked.append(folder))
    file, intact = cached(corpus).folder / "tokens.bin", everything(cached(corpus))
    assert not checked
    os.utime(file, (1, 1))
    assert everything(cached(corpus)) == everything(cached(corpus)) == intact
    assert len(checked) == 1
    file.write_bytes(DAMAGES["one bit"](file.read_bytes()))
    assert everything(cached(corpus)) == intact


@pytest.mark.parametrize("size", [1, 2, 255, 256, 257, 5000])
def test_a_shuffle_is_a_permutation(size):
    assert sorted(permute(np.arange(size), size, seed=1)) == list(range(size))


def test_a_shuffle_draws_from_the_whole_corpus():
    size = 10**10
    tenths = np.bincount(permute(np.arange(5000), size, seed=0) * 10 // size)
    assert len(tenths) == 10 and 420 < tenths.min() <= tenths.max() < 580


def test_an_epoch_has_each_document_once_and_none_that_is_held_out(cached):
    documents = cached([f"text number {number}" for number in range(1500)])
    held = hold_out(documents, 10**6)
    assert 0.04 < held.tokens / documents.summary.tokens <= 0.05

    def epochs(seed):
        stream = Shuffled(documents, len(held.documents), seed)
        return [stream.take(documents.summary.tokens - held.tokens) for _ in range(2)]

    (first, second), (other, _) = epochs(0), epochs(1)
    for epoch in first, second, other:
        assert sorted(epoch.documents + held.documents) == sorted(everything(documents))
    assert second.documents != first.documents != other.documents
    assert len({*first.seeds, *second.seeds, *other.seeds}) == 3 * len(first.seeds)


def test_a_stream_starts_late_without_replaying(cached, corpus):
    documents, late = cached(corpus), 10**15
    unbroken = Shuffled(documents, 3, seed=0, position=late)
    unbroken.take(500)
    resumed = Shuffled(documents, 3, seed=0, position=unbroken.position)
    assert resumed.take(20_000) == unbroken.take(20_000)


def test_text_that_the_model_cannot_spell_is_refused(train, open_tiny, tmp_path):
    texts = [f"Сегодня кошка спала на крыше {number} часов" for number in range(60)]
    for stream in False, True:
        with pytest.raises(HybridError, match=r"can't spell this text: \d+% of its tokens are unknown"):
            train("bert", corpus=texts, stream=stream, batch_tokens=1024)
    rows = [{"source": "the name", "target": text} for text in texts]
    with pytest.raises(HybridError, match="can't spell this text"):
        hybrid.finetune(open_tiny("t5"), rows, "seq2seq", out=tmp_path / "tuned")


def test_no_held_out_document_has_a_copy_in_training(cached):
    texts = python_docs()[:300]
    documents = cached([*texts, *texts[:150]])
    spared = hold_out(documents, 10**6)
    trained = Shuffled(documents, len(spared.documents), seed=0).take(documents.summary.tokens).documents
    expected = [document for document in spared.documents if document not in trained]
    assert never_trained_on(documents, spared, first_ranks(documents, len(spared.documents))).documents == expected
    assert 0 < len(expected) < len(spared.documents)
