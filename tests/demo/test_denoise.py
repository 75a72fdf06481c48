"""Every objective on offer can be shown, and reconstructed where it leaves a blank."""

import pytest

from hybrid import HybridError
from hybrid.demo.denoise import OFFERS, damaged, reconstructions
from hybrid.objectives import NAMES

TEXT = "A class ___ is made. Its body is run."


@pytest.fixture(scope="module")
def model(open_tiny):
    return open_tiny("modernbert+aligned")


def test_every_objective_is_on_offer():
    assert set(OFFERS) == set(NAMES)


@pytest.mark.parametrize("name", [name for name in OFFERS if name != "clm"])
def test_a_reconstruction_keeps_what_was_not_hidden(model, name):
    preview = damaged(model, TEXT, name, 0.2, 2, seed=1)
    *_, draft = reconstructions(model, preview)
    given = [piece.text for piece in draft if piece.kind == "typed"]
    assert given == (preview.kept[:1] if preview.continues else preview.kept)
    assert len([piece for piece in draft if piece.kind != "typed" and piece.text]) == len(preview.hidden)


def test_the_causal_objective_leaves_nothing_to_reconstruct(model):
    with pytest.raises(HybridError, match="no blank to fill"):
        next(reconstructions(model, damaged(model, TEXT, "clm", 0.2, 2, seed=0)))
