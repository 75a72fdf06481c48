"""Where sentences end in a run of tokens."""

import re
from collections.abc import Sequence
from itertools import pairwise

from hybrid.text.tokenizer import Tokenizer

ENDING = re.compile(r"[.!?…。！？][\"'”’»)\]]*$")
TITLE = re.compile(r"\b(Mrs?|Ms|Dr|St|Prof|Fig|al|vs|[A-HJ-Z]|e\.g|i\.e)\.$")
LOOK_BACK = 6  # tokens; enough to spell a title, or a full stop and its closing quotes


def ends_sentence(tokens: Sequence[int], tokenizer: Tokenizer) -> bool:
    text = tokenizer.decode(tokens[-LOOK_BACK:]).rstrip()
    return bool(ENDING.search(text)) and not TITLE.search(text)


def sentences(document: Sequence[int], tokenizer: Tokenizer) -> list[Sequence[int]]:
    """A sentence ends at its mark, where white space follows or the mark is one that needs none."""
    pieces = [tokenizer.pieces[token] for token in document]
    cuts = [
        cut
        for cut, (before, after) in enumerate(pairwise(pieces), 1)
        if before[-1:] in ".!?…。！？\"'”’»)]\ufffd"
        and (after[:1].isspace() or before.endswith(("。", "！", "？")))
        and ends_sentence(document[max(0, cut - LOOK_BACK) : cut], tokenizer)
    ]
    return [document[start:end] for start, end in pairwise([0, *cuts, len(document)])]
