"""A folder of pages as a corpus, and several corpora in a mix."""

import json
import re

import pytest
from typer.testing import CliRunner

from hybrid import HybridError
from hybrid.cli import app
from hybrid.training.comparing import held_out_texts
from hybrid.training.data import load_data
from hybrid.training.report import Report
from hybrid.training.settings import Settings

pytestmark = pytest.mark.usefixtures("no_plot")


def paragraph(page, number):
    return f"Page {page} says that the name is bound. This is part {number}."


@pytest.fixture
def pages(tmp_path):
    (tmp_path / "pages").mkdir()
    for page in range(100, 160):
        body = "\n\n".join(paragraph(page, number).replace(" the ", " the\n") for number in range(4))
        (tmp_path / "pages" / f"{page}.md").write_text(f"---\ntitle: x\n---\n\n{body}\n")
    return tmp_path / "pages"


@pytest.fixture(scope="module")
def tokenizer(open_tiny):
    return open_tiny("gpt2").bundle.tokenizer


def load(corpus, tokenizer, **settings):
    sizes = {"max_length": 40, "eval_tokens": 200, "batch_tokens": 128}
    return load_data(corpus, tokenizer, Settings.of(**sizes | settings), Report(quiet=False))


@pytest.mark.parametrize("stream", [False, True])
def test_whole_pages_are_held_out_and_passages_are_whole_blocks(pages, tokenizer, stream, capsys):
    data = load(pages, tokenizer, stream=stream)
    trained = set(map(tokenizer.decode, data.batches(0).take(20_000).documents))
    held_out = set(map(tokenizer.decode, data.unseen(10_000)))
    aside = {int(text.split()[1]) for text in held_out}
    assert 2 <= len(aside) <= 3 and not aside & {int(text.split()[1]) for text in trained}
    assert trained | held_out <= {paragraph(page, number) for page in range(100, 160) for number in range(4)}
    said = capsys.readouterr().err
    assert "files of Markdown, by the file, without front matter" in said and " of 60 files, whole" in said
    assert len(trained) == 4 * (60 - int(re.search(r"Set aside: (\d+)", said)[1]))


@pytest.mark.parametrize("family", ["t5", "bert", "roberta", "llama"])
def test_every_kind_of_tokenizer_gets_a_blocks_own_tokens(open_tiny, family):
    tokenizer, texts = open_tiny(family).bundle.tokenizer, ["the name is bound to it", "and the object has a value"]
    expected = tokenizer.encode(texts)
    data = load(["\n\n".join(texts)], tokenizer, max_length=max(map(len, expected)) + 1, eval_tokens=0)
    assert [data.documents[0], data.documents[1]] == expected


def test_prepare_shows_what_training_sees(pages, tiny, train, before_step):
    seen = []

    def note(trainer):
        real = trainer._shares
        trainer._shares = lambda batch: (
            seen.extend(map(trainer.bundle.tokenizer.decode, batch.documents)) or real(batch)
        )

    before_step(1, note)
    train("gpt2", corpus=pages, steps=1, max_length=40, eval_tokens=None)
    words = ["prepare", str(pages), "--model", str(tiny("gpt2")), "--max-length", "40", "--show", "3"]
    shown = CliRunner().invoke(app, words, catch_exceptions=False).stdout
    assert re.split(r"\n?─+ passage \d ─+\n", shown.rstrip())[1:] == seen[:3]


def test_a_run_that_began_before_pages_were_parsed_goes_on_as_it_began(pages, train, tmp_path):
    (pages / "index.html").write_text("<p>This was left out for its extension.</p>")
    settings = {"corpus": pages, "unit": "paragraph"}
    unbroken = train("gpt2", "unbroken", layout=False, **settings)
    train("gpt2", layout=False, callbacks=[lambda metrics: metrics["step"] == 2], **settings)
    record = json.loads((tmp_path / "run/run.json").read_text())
    del record["defaults"], record["start"]
    (tmp_path / "run/run.json").write_text(json.dumps(record | {"hybrid_run": 1}))
    assert train("gpt2", **settings).losses == unbroken.losses != train("gpt2", "new", **settings).losses


@pytest.mark.parametrize("stream", [False, True])
def test_a_mix_keeps_its_shares_resumes_exactly_and_holds_out_of_each(pages, tokenizer, train, tmp_path, stream):
    notes = [f"Note {number} is short." for number in range(300)]
    mix = {"weights": [1, 3], "stream": stream}
    texts = list(map(tokenizer.decode, load([pages, notes], tokenizer, **mix).batches(0).take(8000).documents))
    of_notes = sum(map(len, tokenizer.encode([text for text in texts if text.startswith("Note")])))
    assert of_notes == pytest.approx(6000, abs=60)

    settings = {"corpus": [pages, notes], "eval_tokens": 200, "max_length": 40}
    unbroken = train("gpt2", "unbroken", **settings, **mix)
    train("gpt2", callbacks=[lambda metrics: metrics["step"] == 2], **settings, **mix)
    with pytest.raises(HybridError, match=r"a mix with 0\.25 of .* is now .*a mix with 0\.5 of"):
        train("gpt2", **settings, **mix | {"weights": [1, 1]})
    assert train("gpt2", **settings, **mix).losses == unbroken.losses
    held_out = held_out_texts(tmp_path / "run", [pages, notes], Settings())
    assert {text[:4] for text in held_out} == {"Page", "Note"} and not set(held_out) & set(texts)


def test_weights_must_match_the_corpora(pages, tokenizer):
    with pytest.raises(HybridError, match="2 weights for 1 corpus"):
        load(pages, tokenizer, weights=[1, 2])
    with pytest.raises(HybridError, match=r"weights is .* must be above 0"):
        load([pages, pages], tokenizer, weights=[1, 0])
