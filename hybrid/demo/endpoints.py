"""/fill, /generate and /score, for `gradio_client` and curl. Each needs only a text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from itertools import accumulate
from typing import Any

import gradio as gr

from hybrid.decoding.settings import check_range
from hybrid.demo import limits
from hybrid.demo.draft import best_fills
from hybrid.demo.score import scored
from hybrid.demo.shelf import Shelf
from hybrid.errors import HybridError


def add_endpoints(shelf: Shelf) -> None:
    """Gradio describes an endpoint's arguments by components, so each has some that are never shown.

    The handlers check the values: a component's own refusal would reach a client with no message.
    """

    def fill(text: str, model: str, top: int, max_tokens: int | None = None) -> list[dict[str, Any]]:
        """The best fills of the text's blanks, best first, each with its text, blanks and logprob."""
        with _reported():
            check_range("top", top or 0, 1, limits.CHOICES)
            check_range("max_tokens", max_tokens or 1, 1, limits.FILL_TOKENS)
            return [asdict(each) for each in best_fills(shelf[model], text, top, max_tokens=max_tokens)]

    def generate(
        text: str, model: str, max_tokens: int | None = None, temperature: float | None = None, seed: int | None = None
    ) -> Iterator[str]:
        """The new text only. It is streamed: each output holds all that has been written so far."""
        with _reported():
            check_range("max_tokens", max_tokens or 1, 1, limits.NEW_TOKENS)
            pieces = shelf[model].stream(text, max_tokens=max_tokens, temperature=temperature, seed=seed)
            yield from accumulate(pieces, initial="")

    def score(text: str, model: str) -> dict[str, Any]:
        """The encoder's pseudo-log-likelihood in nats, and each word's share of it with what was expected there."""
        with _reported():
            result = scored(shelf[model], text)
        return {"logprob": result.logprob, "words": [asdict(word) for word in result.words]}

    def publish(handler: Callable[..., Any], limit: int, settings: list[gr.Number], output: Any) -> None:
        inputs = [gr.Textbox(), gr.Dropdown(shelf.names, allow_custom_value=True), *settings]
        gr.Button().click(handler, inputs, output, api_name=handler.__name__, **limits.queued(limit))

    whole = partial(gr.Number, precision=0)
    with gr.Column(visible=False):
        publish(fill, limits.TEXT, [whole(1), whole()], gr.JSON())
        publish(generate, limits.TEXT, [whole(), gr.Number(), whole()], gr.Textbox())
        publish(score, limits.SHORT_TEXT, [], gr.JSON())


@contextmanager
def _reported() -> Iterator[None]:
    """Gradio hides the message of any error but its own. No page shows these, so they aren't escaped."""
    try:
        yield
    except HybridError as error:
        raise gr.Error(str(error), print_exception=False) from None
