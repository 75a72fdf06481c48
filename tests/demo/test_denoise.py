"""Every objective on offer can be shown and reconstructed."""

import pytest

from hybrid import HybridError
from hybrid.demo.denoise import OFFERS, damaged, denoise, reconstructions
from hybrid.demo.detection import detection
from hybrid.objectives import NAMES, Rtd

TEXT = "A class ___ is made. Its body is run."


@pytest.fixture(scope="module")
def model(open_tiny):
    return open_tiny("modernbert+aligned")


def test_every_objective_is_on_offer():
    assert set(OFFERS) == set(NAMES)


@pytest.mark.parametrize("name", [name for name in OFFERS if name != "clm"])
def test_a_reconstruction_keeps_what_was_not_hidden(model, name):
    preview, _ = damaged(model, TEXT, name, 0.2, 2, seed=1)
    *_, (given, fills, written) = reconstructions(model, preview, OFFERS[name])
    assert list(given.pieces) == (preview.kept[:1] if preview.continues else preview.kept)
    assert len(fills) + bool(written) == len(preview.hidden)


@pytest.mark.parametrize("family", ["t5", "bart", "gpt2", "bert", "modernbert+llama"])
def test_every_objective_is_drawn_for_other_kinds_of_model(open_tiny, family):
    models = {"m": open_tiny(family)}
    for name in OFFERS:
        [update] = denoise(models, "m", TEXT, name, 0.2, 2, 0)
        assert "hy-target" in update["html"]


def test_the_causal_objective_is_reconstructed_from_the_first_words(model):
    *_, (given, _, written) = reconstructions(model, damaged(model, TEXT, "clm", 0.2, 2, seed=0)[0], OFFERS["clm"])
    assert given.pieces == ("A class ___",) and written


def test_too_many_masks_get_advice_that_works(model):
    def reconstruct(density):
        return list(reconstructions(model, damaged(model, TEXT * 4, "mlm", density, 2, seed=0)[0], OFFERS["mlm"]))

    with pytest.raises(HybridError, match="Lower “Share hidden”"):
        reconstruct(0.5)
    assert reconstruct(0.05)


@pytest.mark.parametrize("name", ["modernbert+aligned", "bert", "t5"])
def test_detection_swaps_tokens_in_place_and_shows_no_mask(open_tiny, name):
    model, text = open_tiny(name), "A class is made when its statement is run."
    _, format = damaged(model, text, "rtd", 0.4, 2, seed=3)
    pieces, rest = detection(model, text, Rtd(0.4), format, seed=3), text
    assert {piece.label for piece in pieces} == {"kept", "replaced"}
    assert pieces == detection(model, text, Rtd(0.4), format, seed=3)
    for piece in pieces:
        assert "mask" not in piece.text.lower()
        if piece.label == "kept":
            rest = rest[rest.index(piece.text) + len(piece.text) :]
