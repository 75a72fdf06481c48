"""Which strings may stand in a blank. The search asks as it writes each token."""

import re

from hybrid.text.blanks import Blanked
from hybrid.text.lengths import ANY, Length
from hybrid.text.segmentation import spaced_words
from hybrid.text.sentences import LIST_MARKER, ends_sentence, runs_of_four


class FillRules:
    """Which strings may stand in one blank."""

    def __init__(self, text: Blanked, at: int, length: Length) -> None:
        before, after, self.length = text.pieces[at], text.pieces[at + 1], length
        self.punctuated = bool(re.match(r"[.!?,;:…]", after))  # the text then has the fill's own last mark
        self.line_start, self.line_end = before.rpartition("\n")[2], after.partition("\n")[0]
        self.opens_line = not self.line_start.strip() and (at == 0 or "\n" in before)
        lines = [unmarked(line) for line in text.join(["\0"] * text.count).split("\n") if "\0" not in line]
        lines = list(filter(None, lines))
        self.lines = set(lines) if len(set(lines)) == len(lines) else set()  # a list that has repeats may get more
        self.runs = {run for piece in text.pieces for run in runs_of_four(piece)} if length.drawn else None

    def may_begin(self, fill: str) -> bool:
        words, length = spaced_words(fill), self.length
        if len(words) > length.most or "\n" in fill or (self.opens_line and re.match(r"[,.;:!?)—_]", fill)):
            return False
        if length.finishes:
            too_soon = ends_sentence(fill) and (self.punctuated or len(words) < length.fewest)
            if too_soon or any(map(ends_sentence, words[:-1])):
                return False
        if self.runs is None:
            return True
        runs = runs_of_four(fill)
        return self.runs.isdisjoint(runs) and len(set(runs)) == len(runs)

    def may_be(self, fill: str) -> bool:
        length = self.length
        unfinished = length.finishes and not self.punctuated and not ends_sentence(fill)
        if unfinished or len(spaced_words(fill)) < length.fewest:
            return False
        if (self.opens_line or length is not ANY) and not any(map(str.isalnum, fill)):
            return False
        doubled = self.punctuated and fill[-1] == self.line_end[0]
        return not doubled and unmarked(self.line_start + fill + self.line_end) not in self.lines


def unmarked(line: str) -> str:
    marker = LIST_MARKER.match(line)
    return line[marker.end() if marker else 0 :].strip().lower()
