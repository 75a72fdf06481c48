"""The two readings: a glance at every word, and then a close look at the few that may be wrong."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, zip_longest

from hybrid.kinds.bundle import Bundle
from hybrid.text.english.mistakes import listed_backwards
from hybrid.text.english.prose import Sentence, Word, in_case_of
from hybrid.writing.heads import Features, Head
from hybrid.writing.proofreading import features, reading
from hybrid.writing.proofreading.candidates import Candidate, candidates
from hybrid.writing.proofreading.vocabulary import own_words

WORTH_READING = 0.002  # the chance that a candidate needs after the glance
MOST_READ = 4  # candidates of one word
WORDS_A_SUSPECT = 4  # bounds the cost of a sentence that is full of slips


@dataclass(frozen=True)
class Suspect:
    sentence: Sentence
    word: Word
    candidates: Sequence[Candidate]
    rows: Sequence[Features]  # one for each candidate

    @property
    def choice(self) -> reading.Choice:
        others = [in_case_of(self.sentence.spelling(self.word), each.word) for each in self.candidates]
        return reading.Choice(self.sentence.text, self.word.start, self.word.end, others)

    @property
    def known(self) -> bool:
        return "known" in self.rows[0]

    def chances(self, bundle: Bundle, head: Head) -> list[float]:
        """Of each candidate. The rest is the chance that the word is right, whose row is empty."""
        return head.logits(bundle, [{}, *self.rows]).softmax(0)[1:].tolist()

    def told(self, more: Sequence[Features]) -> "Suspect":
        return replace(self, rows=[{**row, **each} for row, each in zip(self.rows, more, strict=True)])


def glanced_at(bundle: Bundle, sentences: Sequence[Sentence], ignored: Collection[str], denser: float) -> list[Suspect]:
    """Every word that has candidates. `denser` is the log of how much more often than in training slips are made."""
    suspects, vocabulary = [], own_words(bundle)
    for sentence in sentences:
        for word in sentence.words:
            spelling = sentence.spelling(word)
            if spelling.lower() not in ignored and spelling.lower().removesuffix("'s") not in ignored:
                found = [each for each in candidates(spelling.lower(), vocabulary) if _may_mend(bundle, spelling, each)]
                rows = [features.of_spelling(sentence, word, each) | {"denser": denser} for each in found]
                suspects += [Suspect(sentence, word, found, rows)] if found else []
    if not bundle.has_mlm_head:
        return [
            each.told([features.of_frequency(each.sentence, each.word, one) for one in each.candidates])
            for each in suspects
        ]
    glances = reading.glance(bundle, [each.choice for each in suspects])
    return [
        each.told([features.of_glance(each.known, one) for one in seen])
        for each, seen in zip(suspects, glances, strict=True)
    ]


def _may_mend(bundle: Bundle, spelling: str, candidate: Candidate) -> bool:
    """A name isn't mended into another. A tokenizer has a name in fewer tokens with its capital than without."""
    if spelling.islower() or candidate.word in listed_backwards().get(spelling.lower(), ()):
        return True
    lower, capitalised = bundle.tokenizer.encode([f" {candidate.word}", f" {candidate.word.capitalize()}"])
    return len(lower) <= len(capitalised)


def shortlist(bundle: Bundle, suspects: Sequence[Suspect], least: float = WORTH_READING) -> list[Suspect]:
    """Each sentence's likeliest suspects, with their likeliest candidates."""
    kept = []
    for sentence, own in groupby(suspects, lambda each: each.sentence):
        found = []
        for suspect in own:
            chances = suspect.chances(bundle, features.SUSPECT)
            best = [at for at in sorted(range(len(chances)), key=lambda at: -chances[at]) if chances[at] >= least]
            if best := best[:MOST_READ]:
                chosen, rows = [suspect.candidates[at] for at in best], [suspect.rows[at] for at in best]
                found.append((sum(chances), replace(suspect, candidates=chosen, rows=rows)))
        found.sort(key=lambda each: -each[0])
        kept += [suspect for _, suspect in found[: 2 + len(sentence.words) // WORDS_A_SUSPECT]]
    return kept


def read_closely(bundle: Bundle, suspects: Sequence[Suspect]) -> list[Suspect]:
    """The same suspects, with what the model makes of their places when they are hidden."""
    readings = reading.read_hidden(bundle, [each.choice for each in suspects])
    onwards: dict[int, Sequence[reading.Onward | None]] = {}
    if causal := bundle.causal_half():
        uneven = [
            at
            for at, own in enumerate(readings)
            if suspects[at].known and any(len(each.word) != len(each.candidate) for each in own)
        ]
        onwards = dict(zip(uneven, reading.read_onward(causal, [suspects[at].choice for at in uneven]), strict=True))
    return [
        each.told([features.of_reading(each.known, *pair) for pair in zip_longest(readings[at], onwards.get(at, ()))])
        for at, each in enumerate(suspects)
    ]
