"""A streamed run reads what it needs, and resumes to the losses of an unbroken one."""

import itertools

import datasets
import pytest

from hybrid import HybridError
from hybrid.training import stream_order
from hybrid.training.checkpoint import State
from hybrid.training.corpus import python_docs
from hybrid.training.report import Report
from hybrid.training.settings import Settings
from hybrid.training.streaming import StreamedCorpus

TEXTS = [text[:120] for text in python_docs()[:200]]

pytestmark = pytest.mark.usefixtures("no_plot")


def stop_at(step):
    return [lambda metrics: metrics["step"] == step]


@pytest.fixture(scope="module")
def open_stream(open_tiny):
    tokenizer, settings = open_tiny("t5").bundle.tokenizer, Settings(batch_tokens=64, max_length=16, eval_tokens=40)
    return lambda corpus: StreamedCorpus(corpus, tokenizer, settings, Report(quiet=False))


def test_an_endless_stream_is_read_only_as_needed_and_says_what_it_reads_again(train, tmp_path, capsys):
    read = []

    def endless():
        for number in itertools.count():
            read.append(number)
            yield f"{number}: {TEXTS[number % len(TEXTS)]}"

    settings = {"stream": True, "steps": 6, "cache": tmp_path / "cache"}
    unbroken = train(out="unbroken", corpus=endless(), **settings)
    assert len(read) < 40 and not (tmp_path / "cache").exists()
    assert not train(corpus=endless(), callbacks=stop_at(4), **settings).finished
    with pytest.raises(HybridError, match="corpus was a stream that starts as"):
        train(corpus=itertools.islice(endless(), 1, None), **settings)
    resumed = train(corpus=endless(), **settings)
    assert resumed.losses == unbroken.losses and resumed.held_out[6] == unbroken.held_out[6]
    assert "rows are read again" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["list", "datasets"])
def test_it_resumes_from_every_place_of_several_epochs_and_never_gives_what_is_held_out(open_stream, form):
    texts = [f"{number} {text[:50]}" for number, text in enumerate(TEXTS[:14])]
    corpus = texts if form == "list" else datasets.Dataset.from_dict({"text": texts}).to_iterable_dataset(3)
    unbroken, states, batches = open_stream(corpus), [], []
    for _ in range(16):
        states.append(State(position=unbroken.position, bookmark=unbroken.bookmark))
        batches.append(unbroken.take(64))
    assert unbroken.bookmark["epoch"] >= 2
    assert not any(each in batch.documents for each in unbroken.held_out.documents for batch in batches)
    for at in range(13):
        resumed = open_stream(corpus)
        resumed.resume(states[at].position, states[at].bookmark)
        assert resumed.bookmark == states[at].bookmark
        assert [resumed.take(64) for _ in range(3)] == batches[at : at + 3], at


@pytest.fixture
def by_topic(tmp_path):
    """Three files of unequal size. Each text is one letter over and over, so any of its documents shows its file."""
    for letter, count in ("a", 100), ("b", 200), ("c", 300):
        texts = (f"{letter} " * (5 + number % 7) for number in range(count))
        (tmp_path / f"{letter}.txt").write_text("\n".join(texts))
    return sorted(tmp_path.glob("*.txt"))


@pytest.mark.parametrize("form", ["files", "files beyond the window", "one file", "list", "long texts"])
def test_a_corpus_sorted_by_topic_is_mixed_from_the_start(open_stream, by_topic, tmp_path, monkeypatch, form):
    whole = tmp_path / "whole.text"
    whole.write_text("\n".join(file.read_text() for file in by_topic))
    long_texts = [file.read_text().replace("\n", "") * 3 for file in by_topic]
    corpus = {"one file": whole, "list": whole.read_text().splitlines(), "long texts": long_texts}.get(form, by_topic)
    if form == "files beyond the window":
        monkeypatch.setattr(stream_order, "WINDOW", 2000)
    stream = open_stream(corpus)
    tokens = 5000 if form == "long texts" else 2000  # a third of either corpus, or a little more
    for _ in range(2):
        letters = [stream.tokenizer.decode(each).split()[0] for each in stream.take(tokens).documents]
        assert [letters.count(each) / len(letters) for each in "abc"] == pytest.approx([1 / 6, 2 / 6, 3 / 6], abs=0.15)


def test_shuffled_files_resume_exactly_and_each_epoch_has_every_row_in_a_new_order(open_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(stream_order, "WINDOW", 1500)
    monkeypatch.setattr(stream_order, "OPEN_FILES", 2)
    for part in range(3):
        (tmp_path / f"{part}.txt").write_text("\n".join(f"note {number} is here" for number in range(part, 60, 3)))
    tokenizer = open_tiny("t5").bundle.tokenizer

    def open_files(**settings):
        sizes = {"batch_tokens": 32, "max_length": 32, "eval_tokens": 40, "stream": True}
        return StreamedCorpus(tmp_path, tokenizer, Settings(**sizes, **settings), Report(quiet=True))

    unbroken, states, documents = open_files(), [], []
    held_out = unbroken.held_out.documents
    size = 60 - len(held_out)
    for _ in range(3 * size):
        states.append(State(position=unbroken.position, bookmark=unbroken.bookmark))
        documents += unbroken.take(1).documents
    epochs = [documents[start : start + size] for start in range(0, 3 * size, size)]
    every_row = sorted(tokenizer.encode([f"note {number} is here" for number in range(60)]))
    assert all(sorted(epoch + held_out) == every_row for epoch in epochs) and epochs[0] != epochs[1] != epochs[2]
    for at in range(len(documents) - 10):
        resumed = open_files()
        resumed.resume(states[at].position, states[at].bookmark)
        assert [resumed.take(1).documents[0] for _ in range(10)] == documents[at : at + 10], at

    other_seed = open_files(seed=1)
    assert other_seed.held_out == unbroken.held_out and other_seed.take(300).documents[:30] != documents[:30]
    assert open_files(shuffle=False).held_out.documents[:2] == tokenizer.encode(["note 0 is here", "note 3 is here"])


def test_a_datasets_stream_resumes_from_its_own_state(open_stream, capsys):
    read = []
    corpus = datasets.Dataset.from_dict({"text": TEXTS}).to_iterable_dataset(20).map(lambda row: read.append(1) or row)
    first = open_stream(corpus)
    first.take(5000)
    state, rows_before = State(position=first.position, bookmark=first.bookmark), len(read)
    expected = first.take(64)
    read.clear()
    resumed = open_stream(corpus)
    resumed.resume(state.position, state.bookmark)
    assert resumed.take(64) == expected and len(read) < 30 < rows_before
    assert "its own saved state" in capsys.readouterr().err


def test_a_stream_that_fails_or_ends_loses_no_step(train, caplog):
    def failing():
        yield from TEXTS[:12]
        raise ConnectionError

    settings, seen = {"stream": True, "steps": 30}, []
    with pytest.raises(ConnectionError):
        train(corpus=failing(), callbacks=[seen.append], **settings)
    failed_at = seen[-1]["step"]
    ended = train(corpus=iter(TEXTS[:20]), callbacks=[seen.append], **settings)
    assert failed_at > 0 and [each["step"] for each in seen] == list(range(len(ended.losses) + 1))
    assert not ended.finished and len(ended.losses) in ended.held_out and "The stream ended at step" in caplog.text
    with pytest.raises(HybridError, match="nothing after row 20"):
        train(corpus=iter(TEXTS[:20]), **settings)
    assert len(train(corpus=iter(TEXTS), callbacks=stop_at(12), **settings).losses) == 12


@pytest.mark.parametrize(
    ("corpus", "settings", "message"),
    [
        (TEXTS, {"epochs": 1}, "Give steps or minutes"),
        (TEXTS[:1], {}, "ends within the 64 tokens that are held out"),
        (["", "a"], {}, "nothing to train on"),
    ],
)
def test_what_cannot_be_streamed_is_refused(train, corpus, settings, message):
    with pytest.raises(HybridError, match=message):
        train(corpus=iter(corpus), stream=True, **settings)
