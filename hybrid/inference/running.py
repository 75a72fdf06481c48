"""What every kind of inference does first: check the model and the lengths, and form batches."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from hybrid.decoding.pausing import pause
from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.text.tokenizer import check_text
from hybrid.text.unspellable import Unspellable

T = TypeVar("T")
R = TypeVar("R")

BATCH_TOKENS = 4096  # bounds a batch's activations
BATCH_SLOTS = 16_384  # bounds its KV cache, in which every beam has its own slots
BATCH_ROWS = 32
MAX_CACHE_BYTES = 4 * 2**30  # for one text, unless the model's weights are larger
CHARACTERS_A_TOKEN = 32  # far above any real text, and lets a huge one be refused before it is tokenised


class TooLong(HybridError):
    """A text doesn't fit its model's positions."""


def check_lm_head(bundle: Bundle) -> None:
    if not bundle.has_lm_head:
        raise HybridError(
            f"{bundle.name} was saved without a language-model head, so it can embed but not predict words. "
            "Use the model that it was tuned from."
        )


def check_texts(bundle: Bundle, texts: Sequence[str]) -> None:
    for text in texts:
        check_text(text)
        if len(text) > CHARACTERS_A_TOKEN * bundle.max_length:
            raise _too_long(bundle, f"The text has {len(text):,} characters")


def warn_of_unknowns(bundle: Bundle, texts: Iterable[str]) -> None:
    """A text that is too long to read is refused elsewhere."""
    unspellable = Unspellable(bundle.tokenizer, bundle.name)
    for text in texts if bundle.tokenizer.unk is not None else ():
        unspellable.note(text[: CHARACTERS_A_TOKEN * bundle.max_length])
    unspellable.warn()


def check_fit(bundle: Bundle, tokens: int, to_write: int = 0) -> None:
    if tokens > bundle.max_length:
        raise _too_long(bundle, f"The text has {tokens:,} tokens")
    if tokens + to_write > bundle.max_length:
        cause = f"The text has {tokens:,} tokens and max_tokens asks for {to_write:,} more"
        raise _too_long(bundle, cause, "Lower max_tokens, or shorten the text.")


def check_cache(bundle: Bundle, slots: int, cure: str) -> None:
    """Refuse one text whose KV cache would be too large. Several are kept small by `in_batches`."""
    config, itemsize = bundle.network.config, 2 if bundle.precision in ("bfloat16", "float16") else 4
    needed = slots * config.layers * 2 * config.kv_heads * config.head_size * itemsize
    if needed <= MAX_CACHE_BYTES:
        return
    limit = max(MAX_CACHE_BYTES, sum(weight.nbytes for weight in bundle.network.parameters()))
    if needed > limit:
        raise HybridError(
            f"This search needs {needed / 2**30:,.1f} GiB for its KV cache, and the limit is {limit / 2**30:,.1f} GiB. "
            f"{cure}"
        )


def _too_long(bundle: Bundle, cause: str, cure: str = "Split it into shorter passages.") -> TooLong:
    return TooLong(f"{cause}, and {bundle.name} reads at most {bundle.max_length:,} tokens. {cure}")


def in_batches(
    items: Sequence[T],
    size: Callable[[T], int],
    run: Callable[[list[T]], Sequence[R]],
    kind: Callable[[T], tuple[int, ...]] = lambda _: (),
    slots: Callable[[T], int] = lambda _: 0,
) -> list[R]:
    """Run items of one kind and of like size together, and give their results in the items' order.

    `size` is an item's tokens, and `slots` is how many it needs in a KV cache.
    """
    order = sorted(range(len(items)), key=lambda index: (kind(items[index]), -size(items[index])))
    results: dict[int, R] = {}
    while len(results) < len(order):
        pause()
        first = items[order[len(results)]]
        rows = min(BATCH_ROWS, max(1, BATCH_TOKENS // max(1, size(first))))
        batch = [index for index in order[len(results) : len(results) + rows] if kind(items[index]) == kind(first)]
        most_slots = max(slots(items[index]) for index in batch)
        batch = batch[: max(1, BATCH_SLOTS // max(1, most_slots))]
        results.update(zip(batch, run([items[index] for index in batch]), strict=True))
    return [results[index] for index in range(len(items))]
