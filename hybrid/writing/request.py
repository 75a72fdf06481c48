"""The first step: a text's markers and the request's settings become what is asked of each blank. It needs no model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import regex

from hybrid.errors import HybridError
from hybrid.flags import setting
from hybrid.requests.writing import FillRequest, check_choices
from hybrid.text.blanks import BLANK, Blanked
from hybrid.text.lengths import NAMED, Length
from hybrid.text.tokenizer import check_text

# ___(sentence), a plain blank, or {went|has gone}. The demo's editor finds blanks by this pattern too.
MARKER = regex.compile(rf"(?<!_)_{{3,}}\((?:{'|'.join(NAMED)})\)|{BLANK.pattern}|\{{[^{{}}|\n]*(?:\|[^{{}}|\n]*)+\}}")
LONGEST_TEXT = 2_000_000  # characters


@dataclass(frozen=True)
class Blank:
    """What is asked of one blank. With none of these, any string will do."""

    length: Length | None = None
    choices: tuple[str, ...] | None = None
    pattern: str | None = None  # a regular expression that the whole fill matches
    avoid: tuple[str, ...] = ()  # words and phrases that it doesn't hold

    @classmethod
    def parse(cls, marker: str) -> "Blank":
        if not marker.startswith("{"):
            return cls(next((length for name, length in NAMED.items() if marker.endswith(f"({name})")), None))
        choices = tuple(dict.fromkeys(choice.strip() for choice in marker[1:-1].split("|")))
        if "" in choices:
            raise HybridError(f"{marker} has an empty choice. Write them as in {{went|has gone}}.")
        check_choices(choices)
        return cls(choices=choices)

    @property
    def drawn(self) -> bool:
        """Whether its fill is too long for beam search, and is sampled."""
        return self.length is not None and self.length.drawn

    @property
    def fewest_words(self) -> int:
        return self.length.fewest if self.length else 0


@dataclass(frozen=True)
class Draft:
    """A text, and what is asked of each of its blanks."""

    text: Blanked
    blanks: tuple[Blank, ...]

    @classmethod
    def parse(cls, text: str, request: FillRequest) -> "Draft":
        check_text(text)
        if len(text) > LONGEST_TEXT:
            raise HybridError(f"The text has {len(text):,} characters, and the limit is {LONGEST_TEXT:,}. Split it.")
        if not (request.markers or request.blank or BLANK.search(text)) and (marker := MARKER.search(text)):
            raise HybridError(
                f"The text has no blank. To read {marker[0]} as choices, give {setting('markers', True)}."
            )
        draft = cls.split(text) if request.markers else cls.plain(Blanked.parse(text, request.blank))
        return draft.with_settings(request)

    @classmethod
    def split(cls, text: str) -> "Draft":
        """At every kind of marker. The result may have no blank."""
        return cls.from_markers(MARKER.split(text), MARKER.findall(text))

    @classmethod
    def from_markers(cls, pieces: Sequence[str], markers: Sequence[str]) -> "Draft":
        return cls(Blanked(tuple(pieces)), tuple(map(Blank.parse, markers)))

    @classmethod
    def plain(cls, text: Blanked) -> "Draft":
        return cls(text, (Blank(),) * text.count)

    def with_settings(self, request: FillRequest) -> "Draft":
        """A marker's length or choices take the place of the request's."""
        count = self.text.count
        self.text.check_count("Put ___ where words should go, or {this|that} to rank choices.")
        demands = request.lengths_for(count), request.choices_for(count), request.patterns_for(count)
        blanks = tuple(
            replace(other, length=own.length, choices=own.choices) if own.length or own.choices else other
            for own, other in zip(self.blanks, map(Blank, *demands, request.avoided_for(count)), strict=True)
        )
        if any(blank.choices and (blank.length or blank.pattern or blank.avoid) for blank in blanks):
            raise HybridError("A blank has both choices and a length, a pattern or words to avoid. Leave out either.")
        return replace(self, blanks=blanks)

    def with_lengths(self, lengths: Sequence[Length | None]) -> "Draft":
        pairs = zip(self.blanks, lengths, strict=True)
        return replace(self, blanks=tuple(replace(blank, length=length) for blank, length in pairs))

    def with_choices(self, lists: Sequence[tuple[str, ...] | None]) -> "Draft":
        pairs = zip(self.blanks, lists, strict=True)
        return replace(self, blanks=tuple(replace(blank, choices=choices) for blank, choices in pairs))

    def wanted(self, request: FillRequest) -> int:
        """How many fills to give."""
        return request.top or self.most_choices

    @property
    def has_demands(self) -> bool:
        """Whether the user has ruled out some strings."""
        return any(blank.fewest_words or blank.pattern or blank.avoid for blank in self.blanks)

    @property
    def has_choices(self) -> bool:
        return any(blank.choices for blank in self.blanks)

    @property
    def most_choices(self) -> int:
        """The length of the longest list of choices, or 1 if there is none."""
        return max(len(blank.choices) if blank.choices else 1 for blank in self.blanks)
