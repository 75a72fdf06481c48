"""/fill, /generate and /score, for `gradio_client` and curl. Each needs only a text."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

import gradio as gr

from hybrid.demo import limits
from hybrid.demo.draft import best_fills
from hybrid.demo.score import scored
from hybrid.demo.shelf import Shelf
from hybrid.errors import HybridError


def add_endpoints(shelf: Shelf) -> None:
    """Gradio describes and checks an endpoint's arguments by components, so each has some that are never shown."""
    first = shelf.names[0]

    def fill(text: str, model: str = first, top: int = 1, max_tokens: int | None = None) -> list[dict[str, Any]]:
        """The best fills of the text's blanks, best first, each with its text, blanks and logprob."""
        with _reported():
            return [asdict(each) for each in best_fills(shelf[model], text, top, max_tokens=max_tokens)]

    def generate(
        text: str, model: str = first, max_tokens: int = 60, temperature: float | None = None, seed: int | None = None
    ) -> Iterator[str]:
        """The new text only. It is streamed: each output holds all that has been written so far."""
        with _reported():
            written = ""
            for piece in shelf[model].stream(text, max_tokens=max_tokens, temperature=temperature, seed=seed):
                written += piece
                yield written
            if not written:
                yield written

    def score(text: str, model: str = first) -> dict[str, Any]:
        """The encoder's pseudo-log-likelihood in nats, and each word's share of it with what was expected there."""
        with _reported():
            result = scored(shelf[model], text)
        return {"logprob": result.logprob, "words": [asdict(word) for word in result.words]}

    def count(most: int) -> gr.Number:
        return gr.Number(None, minimum=1, maximum=most, precision=0)

    def publish(handler: Callable[..., Any], limit: int, settings: list[Any], output: Any) -> None:
        inputs = [gr.Textbox(), gr.Dropdown(shelf.names), *settings]
        gr.Button().click(handler, inputs, output, api_name=handler.__name__, **limits.queued(limit))

    with gr.Column(visible=False):
        publish(fill, limits.TEXT, [count(limits.CHOICES), count(limits.FILL_TOKENS)], gr.JSON())
        sampling = [count(limits.NEW_TOKENS), gr.Number(None), gr.Number(None, precision=0)]
        publish(generate, limits.TEXT, sampling, gr.Textbox())
        publish(score, limits.SHORT_TEXT, [], gr.JSON())


@contextmanager
def _reported() -> Iterator[None]:
    """Gradio hides the message of any error but its own. No page shows these, so they aren't escaped."""
    try:
        yield
    except HybridError as error:
        raise gr.Error(str(error), print_exception=False) from None
