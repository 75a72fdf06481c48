"""The settings of `fill`, `generate`, `score` and `embed`."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from hybrid.errors import HybridError
from hybrid.settings import Request, SettingError, in_order, option
from hybrid.text.lengths import ANY, Length, parse_length, spelled_lengths

MAX_BEAMS = 64
OWN = "the model's own"


class FillRequest(Request):
    length: Any = option(
        None,
        "word, phrase (2 to 8 words), sentence, or a number or range of words, such as 3-5. One for all blanks, or one "
        "for each.",
        "Search",
        shown="what the blank's place calls for",
        read=lambda flags: flags[0] if len(flags) == 1 else flags,
        flag_help="'' leaves a blank free.",
    )
    top: int | None = option(
        None, "How many fills to give, best first.", "Search", shown="1, or the number of choices", ge=1, le=MAX_BEAMS
    )
    beams: int | None = option(
        None,
        "The width of the beam search. It is raised to top.",
        "Search",
        shown="4 for one blank, 8 for several, 24 with a pattern",
        ge=1,
        le=MAX_BEAMS,
    )
    min_tokens: int = option(1, "The fewest tokens of each fill.", "Search", ge=0)
    max_tokens: int | None = option(
        None, "The most tokens of each fill.", "Search", shown="12, or up to 48 for a sentence", ge=1
    )
    choices: tuple[str, ...] | tuple[tuple[str, ...] | None, ...] | None = option(
        None,
        "Rank only these. With several blanks, each has its own list, or none.",
        "Search",
        read=lambda flags: [each.split("|") if each else None for each in flags],
        flag_help="As in 'went|has gone', once for each blank; '' leaves one free.",
    )
    pattern: str | tuple[str | None, ...] | None = option(
        None,
        "A regular expression that the whole fill must match. One for all blanks, or one for each.",
        "Search",
        read=lambda flags: flags[0] if len(flags) == 1 else flags,
        flag_help="'' leaves a blank free.",
    )
    avoid: str | tuple[str, ...] | tuple[tuple[str, ...] | None, ...] = option(
        (),
        "Words or phrases that no fill may hold, in any letter case. One list for all blanks, or one for each.",
        "Search",
        read=list,
        flag_help="May be repeated.",
    )
    rescore: bool = option(True, "Whether a pairing ranks the best fills anew. It is quicker not to.", "Search")
    blank: str | None = option(None, "A marker of your own. The usual ones are then text.", "Search", shown="___")
    markers: bool = option(False, "Whether {went|has gone} gives choices, and ___(sentence) a length.", "Search")
    window: int | None = option(
        None, "How many characters to read on each side of a blank.", "Search", shown="the whole text", ge=1
    )
    temperature: float = option(0.0, "Above 0, the fills are drawn.", "Sampling", ge=0)
    seed: int | None = option(None, "Makes draws repeatable.", "Sampling", shown="a new one each time", ge=0)

    @field_validator("length")
    @classmethod
    def _spell_length(cls, length: Any) -> Any:
        try:
            return spelled_lengths(length)
        except HybridError as error:
            raise SettingError(str(error), "length") from None

    @field_validator("avoid", mode="before")
    @classmethod
    def _check_avoided(cls, given: Any) -> Any:
        if isinstance(given, tuple):
            given = tuple(map(in_order, given))
            words = (word for each in given for word in (each if isinstance(each, tuple) else [each]))
            if others := [word for word in words if not isinstance(word, str | None)]:
                raise SettingError(f"avoid holds {others[0]!r}. Give words and phrases, as text.", "avoid")
        return in_order(given)

    @field_validator("pattern")
    @classmethod
    def _check_patterns(cls, given: Any) -> Any:
        import regex

        for pattern in filter(None, given if isinstance(given, tuple) else [given]):
            try:
                regex.compile(pattern)
            except (regex.error, RecursionError, OverflowError) as error:
                raise SettingError(f"pattern {pattern!r} isn't a regular expression: {error}.", "pattern") from None
        return given

    @model_validator(mode="after")
    def _check(self) -> Self:
        _check_lengths(self.min_tokens, self.longest(ANY))
        if not all(phrase.strip() for each in self._avoided for phrase in each or ()):
            raise HybridError("One of the words to avoid is empty. Leave it out.")
        for choices in filter(lambda each: each is not None, self._lists):
            check_choices(choices)
        if self.markers and self.blank is not None:
            raise HybridError("With a blank of your own, all other markers are text. Leave out blank or markers.")
        return self

    @property
    def _lists(self) -> tuple[Any, ...]:
        """Of choices. A lone blank's may be given without a list round it."""
        if self.choices is None:
            return ()
        return (self.choices,) if all(isinstance(each, str) for each in self.choices) else self.choices

    @property
    def _avoided(self) -> tuple[Any, ...]:
        """One list for all blanks, or one for each."""
        avoid = (self.avoid,) if isinstance(self.avoid, str) else self.avoid
        return (avoid,) if all(isinstance(each, str) for each in avoid) else avoid

    def patterns_for(self, blanks: int) -> list[str | None]:
        patterns = self.pattern if isinstance(self.pattern, tuple) else [self.pattern] * blanks
        if len(patterns) != blanks:
            raise HybridError(
                f"There are {blanks} blank(s) and {len(patterns)} pattern(s). Give one for all, or one for each blank: "
                "None (on the command line, '') leaves a blank free."
            )
        return [pattern or None for pattern in patterns]

    def avoided_for(self, blanks: int) -> list[tuple[str, ...]]:
        if len(lists := self._avoided) not in (1, blanks):
            raise HybridError(
                f"There are {blanks} blank(s) and {len(lists)} lists of words to avoid. Give one list for all, or a "
                "list or None for each blank."
            )
        return [each or () for each in lists * (blanks // len(lists))]

    def longest(self, length: Length) -> int:
        """The most tokens of a fill of that length."""
        return self.max_tokens or max(length.max_tokens, 2 * self.min_tokens)

    def lengths_for(self, blanks: int) -> list[Length | None]:
        lengths = self.length if isinstance(self.length, tuple) else [self.length] * blanks
        if len(lengths) != blanks:
            raise HybridError(
                f"There are {blanks} blank(s) and {len(lengths)} length(s). Give one for all, or one for each blank: "
                "None (on the command line, '') leaves a blank free. A range of words is a tuple, as in (3, 5)."
            )
        return list(map(parse_length, lengths))

    def choices_for(self, blanks: int) -> Sequence[tuple[str, ...] | None]:
        lists = self._lists or [None] * blanks
        if len(lists) != blanks:
            raise HybridError(
                f"There are {blanks} blank(s) and {len(lists)} list(s) of choices. Give a list, or None, for each "
                "blank (on the command line, --choices once for each, with '' for a free one)."
            )
        return lists


class GenerateRequest(Request):
    """A setting that isn't given is the checkpoint's own. The defaults here, greedy search, are for one with none."""

    max_tokens: int = option(60, "The most tokens to write.", "Search", shown=f"{OWN}, or 60", ge=1)
    min_tokens: int = option(0, "The fewest tokens to write.", "Search", shown=OWN, ge=0)
    mode: Literal["continue", "answer"] | None = option(
        None, "Whether to continue the text or to answer it.", "Search", shown="what the model learned"
    )
    stop: str | tuple[str, ...] = option((), "The text ends before the first of these strings.", "Search")
    beams: int = option(1, "The width of a beam search, as in transformers.", "Search", shown=OWN, ge=1, le=MAX_BEAMS)
    length_penalty: float = option(1.0, "Higher favours longer beams.", "Search", shown=OWN, ge=-10, le=10)
    early_stopping: bool = option(False, "Stop as soon as enough beams have finished.", "Search", shown=OWN)
    temperature: float = option(0.0, "0 is greedy.", "Sampling", shown=OWN, ge=0)
    top_k: int = option(0, "Sample from this many tokens; 0 for all.", "Sampling", shown=OWN, ge=0)
    top_p: float = option(1.0, "Sample from this share of the probability.", "Sampling", shown=OWN, ge=0, le=1)
    repetition_penalty: float = option(
        1.0, "Above 1 discourages tokens that the text or its prompt has.", "Sampling", shown=OWN, ge=0.01
    )
    no_repeat_ngram: int = option(0, "Never repeat a run of this many tokens.", "Sampling", shown=OWN, ge=0)
    seed: int | None = option(None, "Makes a sample repeatable.", "Sampling", shown="a new one each time", ge=0)
    samples: int | None = option(
        None, "Give a list of this many draws. With a seed, the first is its own text.", "Sampling", ge=1, le=MAX_BEAMS
    )
    suppress_tokens: tuple[int, ...] = option((), "The ids of tokens that are never written.", shown=OWN, flags=())
    begin_suppress_tokens: tuple[int, ...] = option((), "Those that are never written first.", shown=OWN, flags=())
    bad_words_ids: tuple[tuple[int, ...], ...] = option(
        (), "Runs of ids that are never completed.", shown=OWN, flags=()
    )

    @model_validator(mode="after")
    def _check(self) -> Self:
        if "max_tokens" in self.model_fields_set:
            _check_lengths(self.min_tokens, self.max_tokens)
        if self.beams > 1 and self.temperature > 0:
            raise HybridError("Beam search doesn't sample. Use either beams above 1 or a temperature above 0.")
        if "" in self.stops:
            raise HybridError("A stop string is empty, which would stop at once. Leave it out.")
        if () in self.bad_words_ids:
            raise HybridError("One of bad_words_ids is empty. Leave it out.")
        return self

    @property
    def stops(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else self.stop


class ScoreRequest(Request):
    given: str | tuple[str, ...] | None = option(
        None,
        "Score each text as what the decoder writes for this source. One for all texts, or one for each.",
        shown="the encoder scores the text alone",
        read=lambda flags: flags[-1],
    )
    whole_words: bool = option(False, "Mask the rest of a token's word too, so that it can't give the token away.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.whole_words and self.given is not None:
            raise HybridError("whole_words is for an encoder's score, and this is a decoder's. Leave it out.")
        return self


class EmbedRequest(Request):
    instruction: str | None = option(None, "What the model reads before each text. Only the text is pooled.")
    prompt_name: str | None = option(None, "One of a sentence model's own prompts, such as query.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.instruction is not None and self.prompt_name is not None:
            raise HybridError("An instruction takes the place of a prompt. Give one or the other.")
        return self


def check_choices(choices: Sequence[str]) -> None:
    if not (0 < len(choices) <= MAX_BEAMS and all(choice.strip() for choice in choices)):
        raise HybridError(f"A blank takes from 1 to {MAX_BEAMS} choices, none of them empty. Check choices.")


def _check_lengths(min_tokens: int, max_tokens: int) -> None:
    if min_tokens > max_tokens:
        raise HybridError(f"min_tokens is {min_tokens}, above max_tokens, {max_tokens}. Raise max_tokens.")
