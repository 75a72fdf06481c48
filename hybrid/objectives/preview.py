"""What a model would see of a text and what it would predict, as labelled pieces of text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import groupby
from typing import Literal, NamedTuple, Self

from hybrid.errors import HybridError
from hybrid.nn.network import IGNORED
from hybrid.objectives.choosing import Spec, resolve_objective
from hybrid.objectives.examples import Objective, Sampler
from hybrid.objectives.formats import BlankFormat
from hybrid.text.tokenizer import Tokenizer

# kept       text that the model is given
# hidden     text that it has to predict
# blank      a mask or a sentinel
# replaced   a token that isn't the text's
# unchanged  text that it is given and has to predict all the same
# marker     any other token that the format adds
Label = Literal["kept", "hidden", "blank", "replaced", "unchanged", "marker"]


class Piece(NamedTuple):
    text: str
    label: Label


@dataclass(frozen=True)
class Preview:
    """`kept` and `hidden` are the text in its own order, cut at the blanks: kept[0], hidden[0], … kept[-1]."""

    objective: Objective
    source: list[Piece]
    target: list[Piece]
    kept: list[str]
    hidden: list[str]
    continues: bool  # whether the model goes on from kept[0] with no set end, as `generate` does

    @property
    def share_hidden(self) -> float:
        """Of the text's characters."""
        hidden = sum(map(len, self.hidden))
        return hidden / (hidden + sum(map(len, self.kept)))

    def blanked(self, marker: str = "___") -> str | None:
        """The text for `fill`, whose right answers are `hidden`. None if there is no blank to fill."""
        return marker.join(self.kept) if self.hidden and not self.continues else None


class _Placed(int):
    """A token that remembers its place in the text, wherever an objective moves it."""

    place: int

    def __new__(cls, token: int, place: int) -> Self:
        self = super().__new__(cls, token)
        self.place = place
        return self


def preview(text: str, format: BlankFormat, objective: Spec | None = None, seed: int = 0) -> Preview:
    """Corrupt the text once, as training would. With no model at hand, `format_for` gives a format."""
    tokens = format.tokenizer.encode([text])[0]
    if len(tokens) < 2:
        raise HybridError("The text has under 2 tokens, too few to hide one. Give a sentence or more.")
    if len(tokens) > format.longest_document:
        raise HybridError(f"The text has {len(tokens):,} tokens. Shorten it to {format.longest_document:,} or fewer.")
    if not (isinstance(seed, int) and 0 <= seed < 1 << 63):
        raise HybridError(f"seed is {seed!r}. Use a whole number from 0 to below 2**63.")
    resolved = resolve_objective(objective, format, len(tokens))
    source, target = resolved([[_Placed(token, at) for at, token in enumerate(tokens)]], [seed], format, Sampler())[0]

    if getattr(resolved, "teaches", "fill") != "fill":
        return _from_texts(resolved, source, target, format)

    spellings = format.tokenizer.spellings(text)
    seen, asked = ({token.place for token in side if isinstance(token, _Placed)} for side in (source, target))
    in_place, respelled = format.in_place, format.source_tokenizer is not format.tokenizer
    continues = not source or not (in_place or target[-1] == format.end)
    if respelled and not continues:  # the encoder's own tokens remember no places
        seen = set(range(len(tokens))) - asked

    is_prefix = continues and seen.isdisjoint(asked)  # any other token is then the format's, and no swap

    def piece(token: int) -> Piece:
        if not isinstance(token, _Placed):
            return _foreign(token, format.tokenizer, "marker" if is_prefix else "replaced")
        given: Label = "unchanged" if in_place and token.place in asked else "kept"
        return Piece(spellings[token.place], given if token.place in seen else "hidden")

    # An encoder's targets are scattered, so neighbours in the list needn't be neighbours in the text.
    runs = [list(run) for ignored, run in groupby(target, lambda token: token == IGNORED) if not ignored]
    predicted = [each for run in runs for each in _joined(map(piece, run))]
    kept, hidden = _cut([(spellings[place], place not in seen) for place in sorted(seen | asked)])
    read = (_foreign(token, format.source_tokenizer, "kept") if respelled else piece(token) for token in source)
    return Preview(resolved, _joined(read), predicted, kept, hidden, continues)


def _from_texts(objective: Objective, source: Sequence[int], target: Sequence[int], format: BlankFormat) -> Preview:
    """For an objective that changes words or letters and tokenises them anew, so that its tokens have no places."""
    read = _spelled(source, format.source_tokenizer, "kept")
    asked = _spelled([token for token in target if token != IGNORED], format.tokenizer, "hidden")
    given, wanted = ("".join(text for text, label in side if label in ("kept", "hidden")) for side in (read, asked))
    if any(label == "blank" for _, label in read):
        first = next(at for at, (_, label) in enumerate(read) if label == "blank")
        before = "".join(text for text, label in read[:first] if label == "kept")
        after = given.removeprefix(before)
        if wanted.startswith(before) and wanted.endswith(after) and len(wanted) > len(given):  # as BART writes it
            wanted = wanted[len(before) : len(wanted) - len(after)]
            asked = [Piece(before, "kept"), Piece(wanted, "hidden"), Piece(after, "kept")]
        return Preview(objective, read, asked, *_cut([(before, False), (wanted, True), (after, False)]), False)
    if len(source) <= 1:  # a causal model reads nothing but its own target
        return Preview(objective, [], [Piece(given + wanted, "hidden")], *_cut([(given + wanted, True)]), True)

    old, new = (re.findall(r"\s+|[\w'’]+|\S", each) for each in (given, wanted))
    read, asked = [], []
    for change, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        read.append(Piece("".join(old[start:end]), "kept" if change == "equal" else "replaced"))
        asked.append(Piece("".join(new[new_start:new_end]), "kept" if change == "equal" else "hidden"))
    read, asked = ([piece for piece in side if piece.text] for side in (read, asked))
    return Preview(objective, read, asked, *_cut((text, label == "hidden") for text, label in asked), False)


def _spelled(tokens: Sequence[int], tokenizer: Tokenizer, label: Label) -> list[Piece]:
    """A character that takes several tokens shows only if they are decoded together."""
    pieces = []
    for name, group in groupby(tokens, lambda token: _foreign(token, tokenizer, label).label):
        run = list(group)
        text = "".join(_foreign(token, tokenizer, label).text for token in run)
        pieces.append(Piece(tokenizer.decode(run) if "\ufffd" in text else text, name))
    return pieces


def _foreign(token: int, tokenizer: Tokenizer, label: Label) -> Piece:
    if token >= tokenizer.size:  # the aligned decoder's END, which has no spelling
        return Piece("<end>", "marker")
    if token not in tokenizer.special:
        return Piece(tokenizer.pieces[token], label)
    blank = token == tokenizer.mask or token in tokenizer.sentinels
    return Piece(tokenizer.raw.convert_ids_to_tokens(token), "blank" if blank else "marker")


def _joined(pieces: Iterable[Piece]) -> list[Piece]:
    runs = groupby(pieces, lambda piece: piece.label)
    return [Piece("".join(piece.text for piece in run), label) for label, run in runs]


def _cut(spellings: Iterable[tuple[str, bool]]) -> tuple[list[str], list[str]]:
    """As in `fill`, the white space around a blank stays outside it."""
    kept, hidden = [""], list[str]()
    for is_hidden, run in groupby(spellings, lambda pair: pair[1]):
        text = "".join(spelling for spelling, _ in run)
        if not (is_hidden and text.strip()):
            kept[-1] += text
            continue
        before, core, after = text.partition(text.strip())
        if hidden and not kept[-1] + before:  # only a part of a character lay between the two
            hidden[-1] += core
            kept[-1] = after
        else:
            kept[-1] += before
            hidden.append(core)
            kept.append(after)
    return kept, hidden
