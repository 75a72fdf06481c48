"""The last step: learned heads rank the candidates, now that each is whole. Only their scores change.

A first head weighs what is known of each candidate already. With `rescore`, a second ranks the best few again, once a
half of the model has read them in place: a guided pairing's causal model, or else the encoder.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from torch import Tensor

from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import FillRequest
from hybrid.text.sentences import stems
from hybrid.writing.evidence import Reading, causal_readings, encoder_logprobs
from hybrid.writing.features import fill_features
from hybrid.writing.heads import Features, Head
from hybrid.writing.propose import BEHIND, is_ranked
from hybrid.writing.request import Draft
from hybrid.writing.search import Candidate


class Ranker(NamedTuple):
    first: Head
    rescoring: Head
    reach: int  # the tokens after a blank that a causal model reads
    rescored: int  # the most candidates that are read in place
    margin: float  # by the first head, one that is further behind the best isn't among them


def _heads(name: str, first: dict[str, float], rescoring: dict[str, float]) -> tuple[Head, Head]:
    first = first | {"doubled mark": -8, "opens with a mark": -8, "repeated lines": -8, "extra sentences": -8}
    return Head(f"fill.{name}", first, ranks=True), Head(f"fill.{name} rescored", first | rescoring, ranks=True)


# Untrained, the search's own order stands until it is re-scored. Then a bonus offsets its preference for short fills.
SEARCHED = Ranker(
    *_heads(
        "searched",
        {"search": 1},
        {"causal fill": 0.2, "causal following": 0.5, "causal words": 0.4, "causal repeats": -0.6}
        | {"encoder fill": 0.35, "encoder neighbours": 0.4, "encoder tokens": 0.5},
    ),
    reach=4,
    rescored=6,
    margin=BEHIND,
)
# A sample's own probability says little of whether it leads on, so nearly all are read in place.
DRAWN = Ranker(
    *_heads(
        "drawn",
        {"search": 0.15, "search a token": 1.5, "own repeats": -1, "copied runs": -4}
        | {"share from before": -3, "share from after": -3},
        {"causal following": 0.5},
    ),
    reach=16,
    rescored=24,
    margin=6.0,
)


def searched(bundle: Bundle, draft: Draft, found: list[Candidate], request: FillRequest) -> list[Candidate]:
    """What beam search found, best first."""
    return _ranked(bundle, draft, found, SEARCHED, request.rescore) if is_ranked(bundle, draft, request) else found


def drawn(bundle: Bundle, draft: Draft, found: list[Candidate], request: FillRequest) -> list[Candidate]:
    """Samples, best first. The encoder isn't asked: it reads too few tokens round a fill to judge a long one."""
    return _ranked(bundle, draft, found, DRAWN, request.rescore and bundle.causal_half() is not None)


def _ranked(bundle: Bundle, draft: Draft, found: list[Candidate], ranker: Ranker, rescore: bool) -> list[Candidate]:
    if len(found) < 2:
        return found
    rows = dict(zip((each.fills for each in found), fill_features(bundle, draft, found), strict=True))
    ranked = _reweighed(found, ranker.first.logits(bundle, list(rows.values())))
    near = [each for each in ranked[: ranker.rescored] if each.score > ranked[0].score - ranker.margin]
    if len(near) < 2 or not (rescore and can_rescore(bundle)):
        return ranked
    searched_as = {each.fills: each for each in found}
    read = features_in_place(bundle, draft, [searched_as[each.fills] for each in near], ranker.reach)
    scores = ranker.rescoring.logits(bundle, [{**rows[each.fills], **it} for each, it in zip(near, read, strict=True)])
    return sorted(_reweighed(near, scores) + ranked[len(near) :], key=lambda each: -each.score)


def can_rescore(bundle: Bundle) -> bool:
    return bundle.has_mlm_head or bundle.causal_half() is not None


def features_in_place(bundle: Bundle, draft: Draft, found: Sequence[Candidate], reach: int) -> list[Features]:
    """Asking both halves of a guided pairing is no better than asking its causal model alone."""
    options = [each.fills for each in found]
    if causal := bundle.causal_half():
        readings = causal_readings(causal, draft.text, options, reach, found[0].cache)
        return [_causal_features(draft, each, reading) for each, reading in zip(found, readings, strict=True)]
    names = "encoder fill", "encoder neighbours", "encoder tokens"
    return [dict(zip(names, row, strict=True)) for row in encoder_logprobs(bundle, draft.text, options).tolist()]


def _causal_features(draft: Draft, candidate: Candidate, reading: Reading) -> Features:
    """A fill that restates the next sentence makes it likely too, so the words that they share are counted apart."""
    written = " ".join(candidate.fills)
    own, nearby = set(stems(written)), set(stems(_nearby(draft)))
    return {
        "causal fill": sum(reading.fill) - candidate.score,
        "causal following": sum(logprob for _, logprob in reading.following),
        "causal following, first": sum(logprob for _, logprob in reading.following[:2]),
        "causal following, shared": sum(1 for piece, _ in reading.following if own.intersection(stems(piece))),
        "causal words": len(written.split()),
        "causal repeats": len(own & nearby),
    }


def _nearby(draft: Draft) -> str:
    pieces = draft.text.pieces
    return " ".join(
        word for at in range(draft.text.count) for word in pieces[at].split()[-6:] + pieces[at + 1].split()[:6]
    )


def _reweighed(found: Sequence[Candidate], scores: Tensor) -> list[Candidate]:
    """The same fills, best first. They share out their total probability by the softmax of `scores`."""
    total = scores.new_tensor([each.score for each in found]).logsumexp(0)
    shares = (scores.log_softmax(0) + total).tolist()
    reweighed = (replace(each, score=share) for each, share in zip(found, shares, strict=True))
    return sorted(reweighed, key=lambda each: -each.score)
