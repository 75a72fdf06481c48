"""Rephrase some words of a text: select, propose, check, rank."""

import torch

from hybrid.errors import HybridError
from hybrid.inference.running import check_lm_head, warn_of_unknowns
from hybrid.kinds.bundle import Bundle
from hybrid.requests.rephrasing import RephraseRequest
from hybrid.writing.heads import Features, Head
from hybrid.writing.pipeline import Fill
from hybrid.writing.rephrasing import phrases
from hybrid.writing.rephrasing import words as lone_words
from hybrid.writing.rephrasing.agreement import Agreement
from hybrid.writing.rephrasing.likeness import stem, varied, words_of
from hybrid.writing.rephrasing.selection import BadSelection, Selection, locate, trimmed


def rephrase(bundle: Bundle, text: str, words: str | tuple[int, int], request: RephraseRequest) -> list[Fill]:
    """Offers for the words, best first. There may be fewer than `top`, or none.

    `blanks[0]` replaces all that was selected, so it keeps any spaces and punctuation at the selection's ends.
    `logprob` is of the offer's share among all the candidates, by the head that ranks them.
    """
    start, end = locate(text, words)
    first, last = trimmed(text, start, end)
    selection = Selection.at(text, first, last)
    head, rows = candidates(bundle, selection, request.top)
    scores = dict(zip(rows, head.logits(bundle, list(rows.values())).log_softmax(0).tolist(), strict=True))
    if selection.is_word:
        best = _one_form_each(scores)[: request.top]
    else:
        best = list(varied(selection.words, scores, request.top, phrases.SAME_CHANGE).items())
    taught = [offer for offer, row in rows.items() if row.get("taught_whole")]
    if taught and len(best) > 1 and dict(best).keys().isdisjoint(taught):  # a user expects to see what they taught
        own = max(taught, key=scores.__getitem__)
        best[-1] = own, min(scores[own], best[-1][1])

    near = selection.near()
    fills, windowed = [], words_of(near.holding(near.words)) != words_of(text)
    for offer, score in best:
        blank = text[start:first] + offer + text[last:end]
        fills.append(Fill(text[:start] + blank + text[end:], [blank], scores[offer], windowed, score))
    return fills


@torch.inference_mode()
def candidates(bundle: Bundle, selection: Selection, wanted: int = 0) -> tuple[Head, dict[str, Features]]:
    """The head that ranks offers for the selection, and those offers with their features."""
    agreement = agreement_for(bundle, selection)
    with bundle.searching():
        if selection.is_word:
            return lone_words.HEAD, lone_words.candidates(bundle, agreement)
        return phrases.Rewriter(bundle, agreement).candidates(wanted)


def agreement_for(bundle: Bundle, selection: Selection) -> Agreement:
    """What offers must agree with, once it is known that this model can make some."""
    check_lm_head(bundle)
    if not bundle.fills:
        raise HybridError(f"{bundle.name} reads from left to right, so it can't rephrase. Use a pairing.")
    warn_of_unknowns(bundle, [selection.words])
    agreement = Agreement(selection, bundle.format.source_tokenizer.plain)
    if agreement.leaves_nothing:
        raise BadSelection(
            f"{selection.words!r} is a name, a number or an address, and rephrasing keeps those. Select other words "
            "with it."
        )
    return agreement


def _one_form_each(scores: dict[str, float]) -> list[tuple[str, float]]:
    """Best first. Of "look", "looks" and "look up", only the best stays."""
    best: dict[str, tuple[str, float]] = {}
    for offer, score in sorted(scores.items(), key=lambda each: -each[1]):
        best.setdefault(stem(words_of(offer.replace("-", ""))[0]), (offer, score))
    return list(best.values())
