"""Characters that a model has no tokens for are named, wherever they enter."""

import pytest

import hybrid
from hybrid.kinds.task_head import add_head

TEXT = "The name☃ is 名"


@pytest.mark.parametrize(
    "use",
    [
        lambda model: model.score(TEXT),
        lambda model: model.embed(["A name", TEXT]),
        lambda model: model.collator()([TEXT]),
        lambda model: hybrid.Model(add_head(model.bundle, "classify", ["a", "b"], 0)).predict(("A name", TEXT)),
        lambda model: hybrid.Model(add_head(model.bundle, "tag", ["O", "B-X"], 0)).predict(TEXT),
    ],
)
def test_a_text(open_tiny, use, caplog):
    use(open_tiny("bert"))
    assert caplog.text.count("has no tokens for '☃' '名', in 1 text. It reads them as unknown") == 1


def test_a_target(open_tiny, tmp_path, caplog):
    model = open_tiny("t5")
    rows = [{"source": "A name", "target": "a name"}, {"source": "A 名", "target": "name:\n☃"}]
    hybrid.finetune(model, rows, "seq2seq", out=tmp_path, steps=1, quiet=True)
    assert "no tokens for '名', in 1 text (first: Row 2)" in caplog.text
    assert r"no tokens for '\n' '☃', in 1 target (first: Row 2). It can't write them" in caplog.text
    caplog.clear()
    model.score("a ☃", given="A name")
    assert "no tokens for '☃', in 1 target" in caplog.text


def test_a_byte_level_vocabulary_spells_everything(open_tiny, caplog):
    open_tiny("bart").score(f"{TEXT}\n", given=TEXT)
    assert "no tokens" not in caplog.text


def test_a_choice_that_cannot_be_spelled_is_refused(open_tiny):
    with pytest.raises(hybrid.HybridError, match=r"no token for '☃'.*the choice 'a ☃'"):
        open_tiny("t5").fill("It is ___.", choices=["a name", "a ☃"])
