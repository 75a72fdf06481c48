"""Where sentences end in a run of tokens."""

from collections.abc import Sequence
from itertools import pairwise

from hybrid.text.sentences import ends_sentence
from hybrid.text.tokenizer import Tokenizer

LOOK_BACK = 6  # tokens; enough to spell a title, or a full stop and its closing quotes


def ends_with_sentence(tokens: Sequence[int], tokenizer: Tokenizer) -> bool:
    return ends_sentence(tokenizer.decode(tokens[-LOOK_BACK:]))


def sentences(document: Sequence[int], tokenizer: Tokenizer) -> list[Sequence[int]]:
    pieces = [tokenizer.pieces[token] for token in document]
    cuts = [
        cut
        for cut in range(1, len(document))
        if _may_break(pieces[cut - 1], "".join(pieces[cut : cut + 2]))
        and ends_with_sentence(document[max(0, cut - LOOK_BACK) : cut], tokenizer)
    ]
    return [document[start:end] for start, end in pairwise([0, *cuts, len(document)])]


def _may_break(before: str, after: str) -> bool:
    """White space follows a sentence, unless its mark needs none. Lower case after a quote says who spoke it."""
    if before[-1:].isalnum() or before.isspace():
        return False
    spoken = before.endswith(tuple("\"'”’»")) and after.lstrip()[:1].islower()
    return before.endswith(tuple("。！？")) or (after[:1].isspace() and not spoken)
