"""Every objective on offer can be shown and reconstructed."""

import re
from html import unescape

import pytest

from hybrid import HybridError
from hybrid.demo.denoise import EXAMPLE, OFFERS, damaged, denoise, reconstructions
from hybrid.demo.detection import detection
from hybrid.objectives import NAMES, Rtd, build_objective

TEXT = "A class ___ is made. Its body is run."


@pytest.fixture(scope="module")
def model(open_tiny):
    return open_tiny("modernbert+aligned")


def test_every_objective_is_on_offer():
    assert set(OFFERS) == set(NAMES)


@pytest.mark.parametrize(
    "name", [name for name in OFFERS if name != "clm" and not hasattr(build_objective(name), "teaches")]
)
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


def page(model, objective, density=0.2, seed=0, mend=False):
    return unescape(
        [
            each["html"]
            for each in denoise({"m": model}, "m", EXAMPLE, objective, density, 2, seed, mend)
            if "html" in each
        ][-1]
    )


@pytest.mark.parametrize("name", ["span", "phrases", "blanks"])
def test_the_page_gives_the_share_that_its_picture_hides_and_says_why_that_is_less(model, name):
    for density in 0.25, 0.6:
        html = page(model, name, density)
        target = re.search('hy-target">(.*?)</p>', html)[1]
        hidden = sum(len(each.strip()) for each in re.findall('hy-hidden-token">(.*?)</mark>', target))
        assert f"hides {hidden / len(EXAMPLE):.0%} of" in html
        assert ("no room" in html) == (name != "span" and hidden / len(EXAMPLE) < density - 0.1)


def test_what_a_format_adds_to_a_prefix_is_not_called_swapped(model):
    html = page(model, "prefix")
    assert "swapped" not in html and re.search(r'hy-marker-token"> ?\.\.\.', html)


@pytest.mark.parametrize("name", ["span", "bart", "mlm", "rtd"])
def test_a_reconstruction_says_when_its_input_is_not_the_one_shown(model, name):
    assert ("wasn't given the input above" in page(model, name, 0.05, mend=True)) == (name != "span")


def test_slips_and_typing_are_mended_by_their_operations_from_the_input_shown(model, script):
    example, _ = damaged(model, EXAMPLE, "slips", 0.2, 2, seed=0)
    wrong = [text for text, label in example.source if label == "replaced"]
    script.slips = dict.fromkeys(wrong, "RIGHT")
    [(given, fills, _)] = reconstructions(model, example, OFFERS["slips"])
    assert wrong and set(fills) == {"RIGHT"} and not any(each in given.join(fills).split() for each in wrong)

    example, _ = damaged(model, EXAMPLE, "typing", 0.2, 2, seed=0)
    [(given, [_], _)] = reconstructions(model, example, OFFERS["typing"])
    assert EXAMPLE.startswith(given.pieces[0] + example.hidden[0])


def test_rewording_is_mended_by_rephrasing_each_swap_that_is_shown(model, script):
    example, _ = damaged(model, "It is a big house with a small door, and it is very old.", "rewording", 0.2, 2, seed=0)
    swaps = [text.strip() for text, label in example.source if label == "replaced"]
    script.rephrasings = {swap: [swap.upper()] for swap in swaps}
    [(given, fills, _)] = reconstructions(model, example, OFFERS["rewording"])
    assert swaps and fills == [swap.upper() for swap in swaps]
    assert given.join(swaps) == "".join(text for text, label in example.source if label != "marker")
