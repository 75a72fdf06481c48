"""A missing sentence, written by a causal half that has read the text after it.

A pairing's own samples follow from what came before, and seldom give the next sentence what it needs.
"""

import re
from dataclasses import replace

from hybrid.kinds.bundle import Bundle
from hybrid.kinds.guided.prefix import PrefixedHalf
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import SENTENCE
from hybrid.text.sentences import MARKS, ends_sentence, starts_with_mark
from hybrid.writing.prompting import Task
from hybrid.writing.request import Blank
from hybrid.writing.search import Candidate, Search, fits, search

WORDS_BEFORE, WORDS_AFTER, SENTENCES_AFTER = 100, 50, 2  # the most that are read
CHARACTERS_A_WORD = 12  # bounds a text with no spaces

# Model-written: the text before, the sentence, and the text after. A new prefix starts as those that fit in it.
_EXAMPLES = (
    ("Rain fell.", "I got wet.", "I changed."),
    ("Thanks for your order.", "Sadly, the lamp is out of stock.", "We will ship it as soon as more arrive."),
)


def prompt(text: Blanked) -> str:
    """The text after the blank comes first, so that the sentence is written as a plain continuation."""
    before, after = text.pieces
    earlier = re.findall(r"\S+\s*", before[-WORDS_BEFORE * CHARACTERS_A_WORD :])[-WORDS_BEFORE:]
    later = re.findall(r"\S+\s*", after[: WORDS_AFTER * CHARACTERS_A_WORD].lstrip(MARKS))[:WORDS_AFTER]
    ends = [at + 1 for at, word in enumerate(later) if ends_sentence(word)]
    later = later[: ends[SENTENCES_AFTER - 1]] if len(ends) >= SENTENCES_AFTER else later
    return f"Ending: {''.join(later)}".rstrip() + f"\nBeginning: {''.join(earlier)}".rstrip()


TASK = Task(
    "fill.sentence",
    [f"{prompt(Blanked((before, after)))} {sentence}\n\n" for before, sentence, after in _EXAMPLES],
    closing="\n",
    ending="\n",
    barred=r"[\n\t]",
)


def can_write(bundle: Bundle, blank: Blank) -> bool:
    return TASK.key in bundle.heads and blank.length is SENTENCE


def search_for(bundle: Bundle, asked: Search) -> list[Candidate] | None:
    """As `search`, for a draft whose one blank is a sentence, or None if the causal half has no room for its prompt.

    The scores are the prefix's, and not the pairing's.
    """
    causal, text, request = bundle.causal_half(), asked.draft.text, asked.request
    assert causal is not None
    closing = text.pieces[1][0] if starts_with_mark(text.pieces[1]) else TASK.closing
    draft = replace(asked.draft, text=Blanked((f"{prompt(text)} ", closing)))
    prefixed = PrefixedHalf.of(causal, bundle.heads[TASK.key])
    if not fits(prefixed, draft, request):
        return None
    [found] = search(prefixed, [replace(asked, draft=draft)])

    def has_its_length(fill: str) -> bool:
        """The user's limits count the pairing's tokens."""
        tokens = bundle.tokenizer.encode_piece(" " * text.pieces[0].endswith(" ") + fill)
        return request.min_tokens <= len(tokens) <= request.longest(SENTENCE)

    return [replace(each, scored_in=None) for each in found if asked.draft.has_choices or has_its_length(each.fills[0])]
