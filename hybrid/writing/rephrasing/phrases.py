"""Other words for a phrase or a clause.

A causal half writes paraphrases, in beam searches that are steered away from copying. The most promising are then read
more closely, and a head ranks them: by their fit in place, and by how well each leads back to the original.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.text.blanks import Blanked
from hybrid.writing.evidence import causal_logprobs
from hybrid.writing.heads import Features, Head
from hybrid.writing.rephrasing import filling, prompts
from hybrid.writing.rephrasing.agreement import Agreement
from hybrid.writing.rephrasing.likeness import WordVectors, changed_share, content_words, overlap, stem, words_of
from hybrid.writing.rephrasing.prompting import FewShot, answers
from hybrid.writing.rephrasing.selection import Selection
from hybrid.writing.rephrasing.steering import Phrase, Prices, Progress

HEAD = Head(
    "rephrase.phrase",
    {"forward": 0.25, "backward": 0.3, "following": 0.3, "filled": 0.15, "lost": -1.0, "added": -0.7}
    | {"timid": -6.0, "repeated": -1.5},
    ranks=True,
)

LEFT, RIGHT = 12, 6  # words that are read on each side
REACH = 4  # tokens after an offer, which tell whether it fits
ENOUGH = 1 / 3  # of a phrase's words. An offer that changes fewer is timid
SHORTLIST = 10

# A search for each of these, with so many beams. The first is the most faithful, and the last the boldest.
STEERINGS = Prices(3.0, 1.5, 1.2, 0.5, 2.0), Prices(3.0, 1.5, 2.2, 0.3, 2.0), Prices(3.0, 0.0, 1.2, 1.5, 2.0)
BEAMS = 5


def candidates(bundle: Bundle, agreement: Agreement, wanted: int = 0) -> dict[str, Features]:
    """The most promising offers that agree with the selection, each with its features."""
    if not bundle.writes:
        raise HybridError(
            f"{bundle.name} is a bare encoder, and rephrases only one word at a time. Pair it, or use a pairing."
        )
    if causal := bundle.causal_half():
        few_shot = FewShot(causal, prompts.phrase_examples())
        return described(bundle, agreement, shortlist(bundle, agreement, few_shot, max(wanted, SHORTLIST)), few_shot)
    filled = filling.fills(bundle, agreement.selection.near(LEFT, RIGHT))
    offers = {fitted: logprob for fill, logprob in reversed(filled.items()) if (fitted := agreement.fitted(fill))}
    rows = described(bundle, agreement, list(offers))
    return {offer: {**row, "filled": offers[offer]} for offer, row in rows.items()}


def shortlist(bundle: Bundle, agreement: Agreement, few_shot: FewShot, count: int) -> list[str]:
    """Search, and keep a varied few of the answers, by what costs nothing more to know."""
    near = agreement.selection.near(LEFT, RIGHT)
    phrase = Phrase(agreement, WordVectors(bundle))
    starts = [Progress.start(phrase, prices) for prices in STEERINGS]
    steps = 4 + math.ceil(1.15 * len(few_shot.tokenizer.encode_piece(f" {near.words}")))
    ending, barred = prompts.PHRASE_ENDING, prompts.NOT_IN_A_PHRASE
    scores: dict[str, float] = {}
    for text, logprob in answers(few_shot, prompts.phrase_prompt(near), ending, barred, starts, BEAMS, steps):
        if (offer := agreement.fitted(text)) and offer not in scores:
            timid = max(0.0, ENOUGH - changed_share(near.words, offer))
            scores[offer] = logprob + starts[0].through(offer).worth - 2.0 * bool(timid) - 20.0 * timid
    return list(varied(near.words, scores, count, 3.0))


def varied(original: str, scores: dict[str, float], count: int, price: float) -> dict[str, float]:
    """The best offers, each charged up to `price` for making the same changes as a better one, with their scores."""
    own = set(words_of(original))
    changes = {offer: set(words_of(offer)) ^ own for offer in scores}
    left, chosen = dict(scores), dict[str, float]()
    while left and len(chosen) < count:
        best = max(left, key=left.__getitem__)
        chosen[best] = left.pop(best)
        left = {
            offer: min(score, scores[offer] - price * overlap(changes[offer], changes[best]) ** 2)
            for offer, score in left.items()
            if "".join(words_of(offer)) != "".join(words_of(best))
        }
    return chosen


def described(
    bundle: Bundle, agreement: Agreement, offers: Sequence[str], few_shot: FewShot | None = None
) -> dict[str, Features]:
    near, causal = agreement.selection.near(LEFT, RIGHT), bundle.causal_half()
    vectors = WordVectors(bundle)
    rows = [dict(_by_words(vectors, near, offer)) for offer in offers]
    if causal and offers:
        few_shot = few_shot or FewShot(causal, prompts.phrase_examples())
        for row, more in zip(rows, _by_causal(few_shot, near, offers), strict=True):
            row |= more
    return dict(zip(offers, rows, strict=True))


def _by_words(vectors: WordVectors, near: Selection, offer: str) -> Features:
    """`lost` counts the original's content words that the offer has nothing like, and `added` is the reverse."""
    own, words = content_words(near.words), content_words(offer)
    matches = vectors.matches(words, own)
    lost, added = 1 - matches.amax(0), 1 - matches.amax(1)
    change, stems = changed_share(near.words, offer), list(map(stem, words))
    around = set(map(stem, content_words(f"{near.before} {near.after}"))) - set(map(stem, own))
    growth = math.log(len(words_of(offer)) / len(words_of(near.words)))
    return {
        "lost": lost.sum().item(),
        "most_lost": lost.max().item(),
        "added": added.sum().item(),
        "most_added": added.max().item(),
        "change": change,
        "timid": max(0.0, ENOUGH - change),
        "is_timid": float(change < ENOUGH),
        "longer": max(0.0, growth),
        "shorter": max(0.0, -growth),
        "repeated": float(sum(each in around for each in stems) + len(stems) - len(set(stems))),
    }


def _by_causal(few_shot: FewShot, near: Selection, offers: Sequence[str]) -> list[Features]:
    """A word that an offer invents is unlikely going forward, and one that it drops is unlikely on the way back."""
    there = [(prompts.phrase_prompt(near), offer) for offer in offers]
    back = [(prompts.phrase_prompt(replace(near.near(LEFT, 2), words=offer)), near.words) for offer in offers]
    logprobs = few_shot.logprobs(there + back, prompts.PHRASE_ENDING)
    text, options = Blanked((near.before, near.after)), [(words,) for words in (near.words, *offers)]
    in_place = causal_logprobs(few_shot.causal, text, options, REACH)
    fits = (in_place[1:] - in_place[0]).tolist()
    return [
        {
            "forward": forward.sum().item(),
            "forward_mean": forward.mean().item(),
            "forward_worst": forward.min().item(),
            "ending": forward[-1].item(),
            "backward": backward.sum().item(),
            "backward_mean": backward.mean().item(),
            "backward_worst": backward.min().item(),
            "fluency": fluency,
            "following": following,
        }
        for forward, backward, (fluency, following) in zip(
            logprobs[: len(offers)], logprobs[len(offers) :], fits, strict=True
        )
    ]
