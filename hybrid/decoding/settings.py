"""The settings of decoding."""

from dataclasses import dataclass
from typing import Any, Literal

from hybrid.errors import HybridError
from hybrid.seeds import check_seed
from hybrid.settings import build

MAX_BEAMS = 64


def check_range(name: str, value: float, low: float, high: float = float("inf")) -> None:
    if not low <= value <= high:
        allowed = f"{low:g} or more" if high == float("inf") else f"a value from {low:g} to {high:g}"
        raise HybridError(f"{name} is {value}. Use {allowed}.")


def check_lengths(min_tokens: int, max_tokens: int) -> None:
    check_range("max_tokens", max_tokens, 1)
    check_range("min_tokens", min_tokens, 0)
    if min_tokens > max_tokens:
        raise HybridError(f"min_tokens is {min_tokens}, above max_tokens, {max_tokens}. Raise max_tokens.")


@dataclass(frozen=True)
class Decoding:
    """The defaults are greedy search with no penalties."""

    max_tokens: int = 60
    min_tokens: int = 0
    temperature: float = 0.0
    top_k: int = 0  # 0 keeps all
    top_p: float = 1.0
    seed: int | None = None
    beams: int = 1
    length_penalty: float = 1.0  # a finished beam's log-probability is divided by its length to this power
    early_stopping: bool = False  # stop as soon as `beams` beams have finished
    repetition_penalty: float = 1.0
    no_repeat_ngram: int = 0
    stop: str | tuple[str, ...] = ()
    mode: Literal["continue", "answer"] | None = None  # None is what the model was trained to do
    first_token: int | None = None  # forced, as BART needs
    last_token: int | None = None  # forced at `max_tokens`
    end_tokens: tuple[int, ...] = ()  # those that end a text, if they aren't just the model's own
    # As in transformers: runs of tokens that are never completed, tokens never written, and those never written first.
    bad_words_ids: tuple[tuple[int, ...], ...] = ()
    suppress_tokens: tuple[int, ...] = ()
    begin_suppress_tokens: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        check_lengths(self.min_tokens, self.max_tokens)
        check_range("temperature", self.temperature, 0)
        check_seed(self.seed)
        check_range("top_k", self.top_k, 0)
        check_range("top_p", self.top_p, 0, 1)
        check_range("beams", self.beams, 1, MAX_BEAMS)
        check_range("length_penalty", self.length_penalty, -10, 10)
        check_range("repetition_penalty", self.repetition_penalty, 0.01)
        check_range("no_repeat_ngram", self.no_repeat_ngram, 0)
        if self.beams > 1 and self.temperature > 0:
            raise HybridError("Beam search doesn't sample. Use either beams above 1 or a temperature above 0.")
        if "" in self.stops:
            raise HybridError("A stop string is empty, which would stop at once. Leave it out.")
        if () in self.bad_words_ids:
            raise HybridError("One of bad_words_ids is empty. Leave it out.")

    @property
    def token_ids(self) -> list[int]:
        """Every token that a setting names."""
        forced = (token for token in (self.first_token, self.last_token) if token is not None)
        bad = (token for word in self.bad_words_ids for token in word)
        return [*forced, *bad, *self.end_tokens, *self.suppress_tokens, *self.begin_suppress_tokens]

    @property
    def stops(self) -> tuple[str, ...]:
        return (self.stop,) if isinstance(self.stop, str) else self.stop


def check_decoding(given: dict[str, Any]) -> None:
    """Refuse settings that no model's own could make right."""
    build(Decoding, {"max_tokens": 1 << 30} | given, "generate")
