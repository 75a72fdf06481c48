"""What the editor's handlers give, and what they refuse."""

import pytest

from hybrid import HybridError
from hybrid.demo import editor
from hybrid.serve import limits
from hybrid.writing.request import MARKER

LONG = "A class is made when its statement is run. " * 200


@pytest.fixture(scope="module")
def model(open_tiny):
    return open_tiny("modernbert+aligned")


def filled(model, text):
    updates = editor.fill({"m": model}, "m", MARKER.split(text), MARKER.findall(text))
    return [update["fill"] for update in updates if "fill" in update]


def written(model, before, after="", answer=False):
    updates = editor.write({"m": model}, "m", before, after, 0.0, "", answer, [])
    return "".join(update.get("written", "") for update in updates)


def test_a_text_far_longer_than_the_model_reads_is_filled_and_continued(model):
    assert len(filled(model, f"{LONG}It is ___. {LONG}It is ___.")) == 2
    assert written(model, LONG + "It") == written(model, LONG + LONG + "It") != ""


def test_an_answer_starts_a_paragraph(open_tiny, monkeypatch):
    monkeypatch.setattr(limits, "NEW_TOKENS", 5)
    t5 = open_tiny("flan")
    assert written(t5, "Why?", answer=True) == "\n\n" + t5.generate("Why?", max_tokens=limits.NEW_TOKENS).lstrip()


def test_an_empty_answer_adds_no_lines_and_names_the_setting(model, monkeypatch):
    monkeypatch.setattr(model, "stream", lambda *_, **__: iter(["\n", " "]))
    with pytest.raises(HybridError, match="turn off “Answer the text instead”"):
        written(model, "Why?", answer=True)


def test_a_causal_model_continues_only_at_the_end(open_tiny):
    with pytest.raises(HybridError, match="Put the caret at the end"):
        written(open_tiny("gpt2"), "It", " is.")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("no blank", "has no blank"),
        ("___ " * (limits.BLANKS + 1), f"limit here is {limits.BLANKS}"),
        ("{a| }", "empty choice"),
        ("{" + "|".join("abcdefghijklmnop") + "}", f"limit here is {limits.CHOICES}"),
    ],
)
def test_mistakes(model, text, message):
    with pytest.raises(HybridError, match=message):
        filled(model, text)
