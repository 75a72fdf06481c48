"""The settings of a fill."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from hybrid.decoding.settings import MAX_BEAMS, check_lengths, check_range
from hybrid.errors import HybridError
from hybrid.seeds import check_seed
from hybrid.text.lengths import ANY, Length


@dataclass(frozen=True)
class Filling:
    top: int | None = None
    beams: int | None = None  # raised to `top`, and to the number of choices
    min_tokens: int = 1
    max_tokens: int | None = None
    blank: str | None = None
    rescore: bool = True  # only an aligned or a guided pairing can
    choices: Sequence[str] | Sequence[Sequence[str] | None] | None = None
    temperature: float = 0.0
    seed: int | None = None
    length: Any = None  # as the user gave it

    def __post_init__(self) -> None:
        for name in ("top", "beams"):
            if (count := getattr(self, name)) is not None:
                check_range(name, count, 1, MAX_BEAMS)
        check_lengths(self.min_tokens, self.longest())
        check_range("temperature", self.temperature, 0)
        check_seed(self.seed)

    def longest(self, length: Length = ANY) -> int:
        return self.max_tokens if self.max_tokens is not None else max(length.max_tokens, 2 * self.min_tokens)

    def wanted(self, blanks: int) -> int:
        """How many fills to give."""
        return self.top or max(len(options or [None]) for options in self.choices_for(blanks))

    def choices_for(self, blanks: int) -> Sequence[Sequence[str] | None]:
        choices: Any = self.choices
        if choices is None:
            return [None] * blanks
        each: Sequence[Sequence[str] | None] = (
            [choices] if all(isinstance(choice, str) for choice in choices) else choices
        )
        if len(each) != blanks:
            raise HybridError(
                f"There are {blanks} blank(s) and {len(each)} list(s) of choices. Give a list, or None, for each blank "
                "(on the command line, --choices once for each, with '' for a free one)."
            )
        for options in each:
            if options is not None and not (
                0 < len(options) <= MAX_BEAMS and all(option.strip() for option in options)
            ):
                raise HybridError(f"A blank takes from 1 to {MAX_BEAMS} choices, none of them empty. Check choices.")
        return each
