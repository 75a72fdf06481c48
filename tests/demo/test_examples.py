"""The default model does on the page's own examples what the page says that they show."""

import pytest

import hybrid
from hybrid.demo import editor, score

pytestmark = [pytest.mark.hub, pytest.mark.slow]


@pytest.fixture(scope="module")
def models():
    return {"m": hybrid.load()}


def test_score_finds_its_examples_slips(models):
    *_, last = score.score(models, "m", score.EXAMPLE)
    assert "Change “too” to “to”" in last["html"] and "Change “then” to “than”" in last["html"]


def test_the_first_draft_has_a_slip_and_a_suggestion(models):
    paragraph = editor.EXAMPLE.splitlines()[-1]
    [found] = editor.proofread(models, "m", paragraph)
    finished = [slip for slip in found["slips"] if slip["end"] < len(paragraph)]
    assert [(paragraph[slip["start"] : slip["end"]], slip["replacement"]) for slip in finished] == [("then", "than")]
    assert next(editor.complete(models, "m", editor.EXAMPLE, ""))["suggestion"].startswith("ard")
