"""From a text to its slips."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, islice

from hybrid.errors import HybridError
from hybrid.inference.running import check_lm_head
from hybrid.kinds.bundle import Bundle
from hybrid.objectives.slips import Slips
from hybrid.requests.proofreading import ProofreadRequest
from hybrid.text.english.prose import LONGEST, Sentence, Word, english_sentences, in_case_of
from hybrid.text.tokenizer import check_text
from hybrid.writing.proofreading.features import MEND
from hybrid.writing.proofreading.suspects import Suspect, glanced_at, read_closely, shortlist

SENTENCES_AT_ONCE = 32  # bounds the memory of a long text
IN_REAL_TEXT = -math.log(Slips().times)  # slips are rarer there than in training
APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")
NEIGHBOURS = 40  # characters within which a suspect is read again once a slip has been mended
NEARBY = 2000  # characters on each side in which the writer's apostrophe is looked for


@dataclass(frozen=True)
class Slip:
    """`text[start:end]` should be `replacement`."""

    start: int
    end: int
    replacement: str
    confidence: float  # the chance that it is wrong, and that this is what the writer meant


def proofread(bundle: Bundle, text: str, request: ProofreadRequest) -> list[Slip]:
    """In the text's order. Each sentence is read alone, so that an edit changes no other sentence's slips."""
    sentences, slips = sentences_for(bundle, text), list[Slip]()
    while some := list(islice(sentences, SENTENCES_AT_ONCE)):
        suspects = shortlist(bundle, glanced_at(bundle, some, request.ignored, IN_REAL_TEXT))
        for _, own in groupby(read_closely(bundle, suspects), lambda each: each.sentence.start):
            slips += _mended(bundle, list(own), request.min_confidence)
    slips.sort(key=lambda slip: slip.start)
    return [replace(slip, replacement=_as_written(text, slip)) for slip in slips]


def sentences_for(bundle: Bundle, text: str) -> Iterator[Sentence]:
    """Those that it will proofread, each short enough for it."""
    check_text(text)
    check_lm_head(bundle)
    if not bundle.fills:
        raise HybridError(
            f"{bundle.name} can't fill blanks, so it can't weigh a word against both sides of its sentence. "
            "Proofread with a pairing, a masked model, a T5 or a BART."
        )
    return english_sentences(text, min(LONGEST, bundle.format.longest_document))


def _mended(bundle: Bundle, suspects: Sequence[Suspect], least: float) -> Iterator[Slip]:
    """One sentence's slips, the surest first, since mending one may put its neighbour right.

    Either word of "the dogs barks" may be changed, but not both.
    """
    waiting = {(each.sentence.start + each.word.start, each.sentence.start + each.word.end): each for each in suspects}
    while True:
        chances = {place: each.chances(bundle, MEND) for place, each in waiting.items()}
        waiting = {place: each for place, each in waiting.items() if max(chances[place]) >= least}
        if not waiting:
            return
        place = max(waiting, key=lambda each: max(chances[each]))
        surest, confidence = waiting.pop(place), max(chances[place])
        best = chances[place].index(confidence)
        yield Slip(*place, surest.candidates[best].word, confidence)

        waiting = {other: _beside(each, surest, best) for other, each in waiting.items()}
        near = [other for other in waiting if abs(other[0] - place[0]) <= NEIGHBOURS]
        waiting |= zip(near, read_closely(bundle, [waiting[other] for other in near]), strict=True)


def _beside(suspect: Suspect, mended: Suspect, candidate: int) -> Suspect:
    """The suspect in its sentence once another word has been mended."""
    text, start, end, others = mended.choice
    sentence = replace(suspect.sentence, text=text[:start] + others[candidate] + text[end:])
    moved = len(sentence.text) - len(text) if suspect.word.start > start else 0
    word = Word(suspect.word.start + moved, suspect.word.end + moved, suspect.word.first)
    return replace(suspect, sentence=sentence, word=word)


def _as_written(text: str, slip: Slip) -> str:
    """Its replacement in the writer's case, with the apostrophe that they used nearest to it."""
    found = APOSTROPHE.finditer(text, max(0, slip.start - NEARBY), slip.end + NEARBY)
    nearest = min(found, key=lambda each: abs(each.start() - slip.start), default="'")
    return in_case_of(text[slip.start : slip.end], slip.replacement).replace("'", nearest[0])
