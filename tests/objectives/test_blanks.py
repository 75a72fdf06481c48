import math
import re
from collections import Counter
from itertools import chain, groupby
from statistics import fmean, pstdev

import pytest
import torch

from hybrid.kinds.aligned.decoder import CONTINUATION_MASKS, MASKS, masks_for
from hybrid.objectives import Blanks, pack
from hybrid.objectives.blanks import ERROR

SENTENCES = ["Dr. Lee wrote the class, and it is used by all of us.", "Is the name bound to an object here?"]
ITEMS = ["a list of names", "the next value"]
TEXT = f"{SENTENCES[0]} {SENTENCES[1]}\n\n- {ITEMS[0]}\n2. {ITEMS[1]}\n\nThen the block is run again from the top."


def parts(example, format):
    tokenizer, (source, target) = format.tokenizer, example
    fills = [[*run] for ends, run in groupby(target, lambda token: token == format.end) if not ends]
    runs = [(masks, [*run]) for masks, run in groupby(source, lambda token: token == tokenizer.mask)]
    return (
        [tokenizer.decode(run) for masks, run in runs if not masks],
        fills,
        [len(run) for masks, run in runs if masks],
    )


def test_every_kind_of_blank_is_hidden_and_the_text_is_kept(format_of, draw):
    format, found = format_of("roberta+aligned"), Counter()
    for example in draw("blanks", format, format.tokenizer.encode([TEXT]) * 600):
        kept, fills, _ = parts(example, format)
        fills = list(map(format.tokenizer.decode, fills))
        assert "".join(chain(*zip(kept, [*fills, ""], strict=True))) == TEXT
        assert all(re.fullmatch(r" ?\w[^\n]*\S|\s?\w", fill) for fill in fills), fills
        assert not any(piece[:1].isalnum() for piece in kept[1:])
        found.update(fill.strip() for fill in fills)
        found.update(start=not kept[0], end=not kept[-1])
    clause = "Dr. Lee wrote the class,"
    assert all(found[each] for each in [*SENTENCES, SENTENCES[0][:-1], *ITEMS, clause, "name", "start", "end"])


def test_a_document_that_was_cut_off_never_loses_its_end(format_of, draw):
    format = format_of("roberta+aligned")
    documents = format.tokenizer.encode([f"{SENTENCES[1]} Then the block is run again from the"]) * 200
    assert all(parts(example, format)[0][-1] for example in draw("blanks", format, documents))


@pytest.mark.parametrize("told", [0, 1])
def test_a_length_that_is_told_is_near_the_true_one(told, format_of, draw):
    format, errors = format_of("roberta+aligned"), []
    for example in draw(Blanks(told=told), format, format.tokenizer.encode([TEXT]) * 300):
        _, fills, masks = parts(example, format)
        errors += [math.log(count / len(fill)) for fill, count in zip(fills, masks, strict=True) if count != MASKS]
    assert bool(errors) == told
    assert not told or (fmean(errors), pstdev(errors)) == pytest.approx((0, ERROR), abs=0.06)


def test_no_told_length_reads_as_anything_else():
    runs = {masks_for(tokens / 4) for tokens in range(400)}
    assert runs == {run for run in range(1, 33) if run % MASKS} - {CONTINUATION_MASKS}


def test_locate_gives_its_docstrings_example_and_finds_blanks_of_any_size(open_tiny):
    bundle = open_tiny("roberta+aligned").bundle
    plain = bundle.format.example([[20], [21], [22]], [[30], [31, 32]])
    # The first two blanks touch, so neither is told its length.
    sized = bundle.format.example([[20], [], [21], [22]], [[30], [31], [32, 33]], [1, 2, 5])
    places, _ = bundle.network.locate(**pack([plain, sized]))
    assert places.k.tolist() == [0, 1, 0, 1, 2, 0, 1, 0, 1, 0, 1, 2]
    assert places.positions.tolist() == [2, 3, 6, 7, 8, 2, 3, 5, 6, 9, 10, 11]
    following = [21, 21, 22, 22, 22] + [bundle.tokenizer.mask] * 2 + [21, 21, 22, 22, 22]
    assert torch.equal(places.following, torch.tensor(following))
