"""How likely each proposed word is to be the right one. One learned head both ranks the words and gives confidences.

The text after a caret may follow the word at once, or more words may be missing first. It says much about the word in
the first case, and little in the second. So each word has a row for each case, and its confidence is their sum. The
last rows stand for all the words that weren't proposed, which makes the softmax a calibrated probability.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from hybrid.kinds.bundle import Bundle
from hybrid.writing.completing.caret import Caret
from hybrid.writing.completing.propose import Proposal, Word
from hybrid.writing.heads import Head

HEAD = Head(
    "complete.word",
    {
        "log share": 1.0,
        "other word": 0.3,
        "in the draft": 0.5,
        "joins, token after": 0.6,
        "joins, log encoder share": 0.3,
        "joins, closes the blank": 1.0,
        "gap, the blank goes on": 1.0,
    },
    ranks=True,
)
FLOOR = 1e-6  # of a probability, so that no one surprise decides
SHORT = 3  # letters of a word that any text may have

Row = dict[str, float]


@dataclass(frozen=True)
class Evidence:
    caret: Caret
    proposal: Proposal
    encoder: Sequence[float | None] = ()  # its probability of each word that is one of its tokens, if it was asked
    encoder_total: float = 0.0  # that of all its tokens that start with the typed letters


class Case(NamedTuple):
    word: str | None  # None for any word that wasn't proposed
    joins: bool  # whether the text after the caret follows it at once


class Ranked(NamedTuple):
    word: str
    probability: float
    joins: float  # the part of that probability in which nothing else is missing


def rank(bundle: Bundle, evidence: Evidence) -> list[Ranked]:
    """The proposed words, the likeliest first."""
    table = rows(evidence)
    chances = dict(zip(table, HEAD.logits(bundle, list(table.values())).softmax(0).tolist(), strict=True))
    joining = {word.text: chances.get(Case(word.text, True), 0.0) for word in evidence.proposal.words}
    ranked = [Ranked(word, chances[Case(word, False)] + joins, joins) for word, joins in joining.items()]
    return sorted(ranked, key=lambda each: -each.probability)


def rows(evidence: Evidence) -> dict[Case, Row]:
    caret, proposal = evidence.caret, evidence.proposal
    own: dict[str | None, Row] = {word.text: _of_word(word, evidence) for word in proposal.words}
    own[None] = _of_other_words(evidence)
    if not caret.after:
        return {
            Case(word, False): row | _named("end", {"log share": row["log share"], "other word": word is None})
            for word, row in own.items()
        }

    table, place = {}, _of_place(evidence)
    for (word, row), (joins, gap) in zip(own.items(), _of_following_text(evidence), strict=True):
        table[Case(word, True)] = row | _named("joins", {"log share": row["log share"]} | joins | place)
        table[Case(word, False)] = row | _named("gap", gap)
    return table


def _of_word(word: Word, evidence: Evidence) -> Row:
    caret, share = evidence.caret, word.probability / evidence.proposal.total
    text = word.text.strip().casefold()
    before, after = caret.folded
    in_draft, pair = len(text) > SHORT and (text in before or text in after), ("".join(before[-1:]), text)
    return {
        "log share": _log(share),
        "share": share,
        "log share, nothing typed": _log(share) * (not caret.stem),
        "in the draft": in_draft,
        "log share, in the draft": _log(share) * in_draft,
        "later in the draft only": in_draft and text not in before,
        "after the same word in the draft": pair in pairwise(before) or pair in pairwise(after),
        "just written": text in before[-2:],
        "about to be written": text in after[:3],
        "whole as typed": word.text == caret.stem,
        "several tokens": word.tokens > 1,
        "punctuation": not text[-1].isalnum(),
    }


def _of_other_words(evidence: Evidence) -> Row:
    caret, proposal = evidence.caret, evidence.proposal
    share = 1 - sum(word.probability for word in proposal.words) / proposal.total
    return {
        "log share": _log(share + 0.002),  # the search's own arithmetic may leave nothing
        "other word": 1.0,
        "other word, log share": _log(share + 0.002),
        "other word, nothing typed": not caret.stem,
        "other word, typed letters": _log(proposal.total),
        "other word, text comes at once": _lift(proposal.nothing, proposal)
        if proposal.nothing and not caret.stem
        else 0.0,
    }


def _of_place(evidence: Evidence) -> Row:
    """What tells whether more is missing, whatever the word is."""
    caret = evidence.caret
    first = caret.after.lstrip(" ")[0]
    row: Row = {
        "before a line end": first.isspace(),
        "before a capital": first.isupper(),
        "before a small letter": first.islower(),
        "before anything else": not (first.isspace() or first.isalpha()),
        "nothing typed": not caret.stem,
    }
    if evidence.encoder:
        row["encoder, typed letters"] = _log(evidence.encoder_total)
        row["decoder, typed letters"] = _log(evidence.proposal.total)
    return row


def _of_following_text(evidence: Evidence) -> list[tuple[Row, Row]]:
    """For each word and then for the others: the features if that text follows at once, and if it doesn't."""
    proposal, found = evidence.proposal, list[tuple[Row, Row]]()
    for word in proposal.words:
        joins, gap = Row(), Row()
        if word.followed is not None:
            joins["token after"] = _lift(word.followed, proposal)
            joins["token after is likely"] = math.sqrt(word.followed)
        if word.closes is not None:
            joins["closes the blank"], gap["the blank goes on"] = _log(word.closes), _log(1 - word.closes)
        found.append((joins, gap))
    found.append(({"other word": 1.0}, {}))

    if evidence.encoder:
        shares = [None if each is None else each / (evidence.encoder_total or 1.0) for each in evidence.encoder]
        rest = max(1 - sum(filter(None, shares)), 0.002)
        for (joins, gap), share in zip(found, [*shares, rest], strict=True):
            if share is None:
                joins["unknown to the encoder"] = gap["unknown to the encoder"] = 1.0
            else:
                joins["log encoder share"] = gap["log encoder share"] = _log(share)
                joins["encoder share"] = gap["encoder share"] = min(share, 1.0)
                joins["encoder probability"] = min(share, 1.0) * evidence.encoder_total
    return found


def _lift(probability: float, proposal: Proposal) -> float:
    """How much likelier the following text's first token is here than anywhere, in nats.

    A BPE vocabulary lists its 256 bytes and then its tokens by frequency, which falls as Zipf's law says.
    """
    return _log(probability) + math.log(8 * max(proposal.following - 256, 3))


def _log(probability: float) -> float:
    return math.log(max(probability, FLOOR))


def _named(case: str, row: Row) -> Row:
    return {f"{case}, {name}": value for name, value in row.items()}
