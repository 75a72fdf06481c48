"""Other words for a phrase or a clause.

A causal half writes paraphrases, in beam searches that are steered away from copying. One head shortlists them by their
words. The causal half reads those few again, and another head ranks them: by their fit in place, and by how well each
leads back to the original. A model with no causal half fills a blank, and stops at the shortlist.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch

from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.text.blanks import Blanked
from hybrid.writing.evidence import causal_logprobs
from hybrid.writing.heads import Features, Head
from hybrid.writing.prompting import Prompted, answers
from hybrid.writing.rephrasing import filling, prompts
from hybrid.writing.rephrasing.agreement import PRONOUNS, Agreement
from hybrid.writing.rephrasing.likeness import FUNCTION_WORDS, changed_share, content_words, stem, varied, words_of
from hybrid.writing.rephrasing.matching import Matcher
from hybrid.writing.rephrasing.steering import Phrase, Prices, Progress
from hybrid.writing.rephrasing.taught import Taught

SHORTLIST = Head(
    "rephrase.shortlist",
    {"forward": 0.45, "ending": 0.7, "filled": 0.3, "lost": -2.5, "added": -0.8, "shorter": -2.0, "dangling": -3.0}
    | {"timid": -10.0, "is_timid": -2.0, "repeated": -1.5, "new_pronouns": -0.7, "taught": 1.5, "taught_whole": 3.0},
    ranks=True,
)
RANKING = Head(
    "rephrase.phrase",
    {"shortlist": 0.3, "ending": 0.4, "forward_mean": 0.5, "backward": 0.3, "following": 0.3}
    | {"change": 1.0, "timid": -10.0, "is_timid": -1.5, "taught_whole": 2.0},
    ranks=True,
)

REACH = 4  # tokens after an offer, which tell whether it fits
ENOUGH = 1 / 3  # of a phrase's words. An offer that changes fewer is timid
SHORTLISTED, SAME_CHANGE = 10, 3.0  # offers, and the nats that one loses for changing the same words as a better one

# There is a search for each of these. The first is the most faithful, and the last the boldest.
STEERINGS = Prices(3.0, 2.0, 1.0, 2.8, 0.0), Prices(4.5, 2.5, 1.0, 5.0, 0.25), Prices(5.0, 2.5, 1.5, 4.8, 0.0)
# A causal half with a trained prefix says everything unaided, and needs only to be kept from copying.
TRAINED_STEERINGS = Prices(1.0, 1.0, 0.3, 1.2, 0.1), Prices(1.0, 1.0, 0.0, 2.2, 0.0), Prices(3.0, 2.0, 0.5, 5.0, 0.45)
BEAMS = 6
FROM_PAIRS = 6  # the most offers that taught pairs make of the original


class Rewriter:
    """Proposes offers for one phrase, and gives their features."""

    def __init__(self, bundle: Bundle, agreement: Agreement) -> None:
        if not bundle.writes:
            raise HybridError(
                f"{bundle.name} is a bare encoder, and rephrases only one word at a time. Pair it, or use a pairing."
            )
        self.bundle, self.agreement, self.near = bundle, agreement, agreement.selection.near()
        self.matcher, self.taught = Matcher(bundle, self.near), Taught(bundle, self.near.words)
        causal = bundle.causal_half()
        self.prompted = Prompted(causal, prompts.PHRASE) if causal else None

    def candidates(self, wanted: int = 0) -> tuple[Head, dict[str, Features]]:
        """The head that ranks them, and the most promising offers with their features."""
        rows = self.proposed()
        rows |= self.given(self._from_pairs(rows))
        best = {offer: rows[offer] for offer in self._best(rows, max(wanted, SHORTLISTED))}
        best |= {offer: row for offer, row in rows.items() if row["taught_whole"]}
        return (RANKING, self.read_closely(best)) if self.prompted else (SHORTLIST, best)

    def proposed(self) -> dict[str, Features]:
        """The model's own offers that agree with the selection, with the features that take no further pass."""
        if self.prompted:
            found = self._searched(self.prompted)
        else:
            found = {fill: {"filled": logprob} for fill, logprob in filling.fills(self.bundle, self.near).items()}
        rows: dict[str, Features] = {}
        for text, row in found.items():
            if (offer := self.agreement.fitted(text)) and offer not in rows:
                rows[offer] = {**row, **self._by_words(offer)}
        return rows

    def given(self, offers: Sequence[str]) -> dict[str, Features]:
        """The same features, for offers that no search found."""
        rows = {offer: self._by_words(offer) for offer in offers}
        if not (self.prompted and rows):
            return rows
        logprobs = self.prompted.logprobs([(prompts.phrase_prompt(self.near), each) for each in rows])
        return {
            offer: {"forward": own.sum().item(), "ending": own[-1].item(), **row}
            for (offer, row), own in zip(rows.items(), logprobs, strict=True)
        }

    def read_closely(self, rows: Mapping[str, Features]) -> dict[str, Features]:
        """A word that an offer invents is unlikely going forward, and one that it drops is unlikely on the way back."""
        if not (self.prompted and rows):
            return dict(rows)
        near, reverse = self.near, self.near.near(right=2)
        there = [(prompts.phrase_prompt(near), offer) for offer in rows]
        back = [(prompts.phrase_prompt(replace(reverse, words=offer)), near.words) for offer in rows]
        logprobs = self.prompted.logprobs(there + back)
        options = [(words,) for words in (near.words, *rows)]
        in_place = causal_logprobs(self.prompted.causal, Blanked((near.before, near.after)), options, REACH)
        following = (in_place[1:, 1] - in_place[0, 1]).tolist()
        shortlist = SHORTLIST.logits(self.bundle, list(rows.values())).tolist()
        return {
            offer: {name: row[name] for name in ("ending", "change", "timid", "is_timid", "taught_whole")}
            | {"shortlist": shortlist[at], "following": following[at]}
            | {"forward_mean": logprobs[at].mean().item(), "backward": logprobs[len(rows) + at].sum().item()}
            for at, (offer, row) in enumerate(rows.items())
        }

    def _best(self, rows: Mapping[str, Features], count: int) -> list[str]:
        scores = dict(zip(rows, SHORTLIST.logits(self.bundle, list(rows.values())).tolist(), strict=True))
        return list(varied(self.near.words, scores, count, SAME_CHANGE))

    def _from_pairs(self, rows: Mapping[str, Features]) -> list[str]:
        """Taught answers, put into the original and into the parts of it that the best offers have kept."""
        made = self.taught.offers(self.near.words)[:FROM_PAIRS]
        made += [offer for best in self._best(rows, 2) for offer in self.taught.offers(best)[:2]]
        return [offer for offer in map(self.agreement.fitted, made) if offer and offer not in rows]

    def _searched(self, prompted: Prompted) -> dict[str, Features]:
        phrase = Phrase(self.agreement, self.matcher)
        is_trained = prompts.PHRASE.key in self.bundle.heads
        starts = [Progress.start(phrase, prices) for prices in (TRAINED_STEERINGS if is_trained else STEERINGS)]
        steps = 4 + math.ceil(1.25 * len(prompted.tokenizer.encode_piece(f" {self.near.words}")))
        found = answers(prompted, prompts.phrase_prompt(self.near), starts, BEAMS, steps)
        return {each.text: {"forward": each.logprob, "ending": each.ending} for each in found}

    def _by_words(self, offer: str) -> Features:
        """`lost` counts the original's content words that the offer has nothing like, and `added` is the reverse."""
        near, own, content = self.near, self.matcher.content, content_words(offer)
        matches = self.matcher.matches(content)
        used = self.taught.used(offer)
        replaced, replacing = ({word for pair in used for word in words_of(pair[side])} for side in (0, 1))
        lost = (1 - matches.amax(0)) * torch.tensor([word not in replaced for word in own])
        added = (1 - matches.amax(1)) * torch.tensor([word not in replacing for word in content])
        change, stems = changed_share(near.words, offer), list(map(stem, content))
        around = set(map(stem, content_words(f"{near.before} {near.after}"))) - set(map(stem, own))
        repeats = len(stems) - len(set(stems)) - (len(own) - len(set(map(stem, own))))
        original, words = words_of(near.words), words_of(offer)
        return {
            "lost": lost.sum().item(),
            "added": added.sum().item(),
            "taught": float(bool(used)),
            "taught_whole": float(self.taught.is_whole_answer(offer)),
            "change": change,
            "timid": max(0.0, ENOUGH - change),
            "is_timid": float(change < ENOUGH),
            "shorter": max(0.0, math.log(len(original) / len(words))),
            "new_pronouns": float(len(PRONOUNS.intersection(words).difference(original))),
            "dangling": float((words[-1] in FUNCTION_WORDS) != (original[-1] in FUNCTION_WORDS)),
            "repeated": float(sum(each in around for each in stems) + max(0, repeats)),
        }
