"""What the ranker knows of a candidate with no further pass: its probability, and how it sits in the text."""

import re
from collections import defaultdict
from collections.abc import Sequence

import torch

from hybrid.kinds.bundle import Bundle
from hybrid.text.segmentation import spaced_words, word_f1
from hybrid.text.sentences import LIST_MARKER, ends_sentence, runs_of_four, starts_with_mark, stems
from hybrid.writing.heads import Features
from hybrid.writing.request import Blank, Draft
from hybrid.writing.search import NEAR, Candidate


def fill_features(bundle: Bundle, draft: Draft, found: Sequence[Candidate]) -> list[Features]:
    """A row for each candidate. A count is over all of its blanks."""
    pieces, rows = draft.text.pieces, []
    wordings = [spaced_words(" ".join(each.fills).lower()) for each in found]
    chances = torch.tensor([each.score for each in found]).softmax(0).tolist()
    has_repeats = _repeated_lines(draft.text.join([f"\0{at}" for at in range(draft.text.count)])) > 0
    for candidate, words in zip(found, wordings, strict=True):
        tokens = sum(len(run) + 1 for run in bundle.tokenizer.encode(candidate.fills))
        row: dict[str, float] = defaultdict(float)
        for at, (blank, fill) in enumerate(zip(draft.blanks, candidate.fills, strict=True)):
            opens_line = not pieces[at].rpartition("\n")[2].strip() and (at == 0 or "\n" in pieces[at])
            for name, value in _in_place(blank, pieces[at], fill, pieces[at + 1], opens_line).items():
                row[name] += value
        row["search"], row["search a token"], row["words"] = candidate.score, candidate.score / tokens, len(words)
        # A fill that shares words with the other likely ones is seldom far from right.
        row["agreement"] = sum(chance * word_f1(words, other) for chance, other in zip(chances, wordings, strict=True))
        # A list that already has repeats may get more.
        row["repeated lines"] = 0 if has_repeats else _repeated_lines(draft.text.join(candidate.fills))
        rows.append(row)
    return list(rows)


def _in_place(blank: Blank, before: str, fill: str, after: str, opens_line: bool) -> dict[str, float]:
    """A language model finds a repeat likely, and a reader finds it wrong."""
    own, words = stems(fill), spaced_words(fill)
    earlier, later = " ".join(before.split()[-NEAR:]), " ".join(after.split()[:NEAR])
    finishes = blank.length is not None and blank.length.finishes
    return {
        "own repeats": len(own) - len(set(own)),
        "share from before": len({*own} & {*stems(earlier)}) / max(1, len({*own})),
        "share from after": len({*own} & {*stems(later)}) / max(1, len({*own})),
        "copied runs": len({*runs_of_four(fill)} & {*runs_of_four(earlier), *runs_of_four(later)}),
        "starts as what follows": fill.lower().split()[:2] == later.lower().split()[:2],
        "numbers": len(re.findall(r"\d+", fill)),
        "clauses": len(re.findall(r"[,;] | (?:and|but) ", fill)),
        "doubled mark": starts_with_mark(after) and (fill[-1] == after[0] or (finishes and ends_sentence(fill))),
        "opens with a mark": opens_line and (fill[0] in ",.;:!?)—_" or not any(map(str.isalnum, fill))),
        "extra sentences": finishes and _inner_ends(words),
    }


def _inner_ends(words: Sequence[str]) -> int:
    """A word with a stop inside it, such as "p.m.", is an abbreviation."""
    return sum(ends_sentence(word) and "." not in word.rstrip(".\"'”’)") for word in words[:-1])


def _repeated_lines(text: str) -> int:
    lines = [line[marker.end() if (marker := LIST_MARKER.match(line)) else 0 :] for line in text.split("\n")]
    lines = [line.strip().lower() for line in lines if line.strip()]
    return len(lines) - len(set(lines))
