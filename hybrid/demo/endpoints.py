"""/fill, /generate and /score, for `gradio_client` and curl. Each needs only a text."""

from collections.abc import AsyncIterator, Callable, Generator
from contextlib import aclosing
from dataclasses import asdict
from itertools import accumulate
from typing import Any, TypeVar

import gradio as gr

from hybrid.api import Model
from hybrid.demo.jobs import JobQueue, Pending
from hybrid.demo.score import scored
from hybrid.errors import HybridError
from hybrid.hosting import limits
from hybrid.hosting.seeds import visitors_seed
from hybrid.hosting.shelf import Shelf
from hybrid.requests.writing import FillRequest
from hybrid.writing import pipeline
from hybrid.writing.request import Draft

T = TypeVar("T")


def add_endpoints(shelf: Shelf, jobs: JobQueue) -> None:
    """Gradio describes an endpoint's arguments by components, so each has some that are never shown.

    The handlers check the values: a component's own refusal would reach a client with no message. They wait in `jobs`,
    with the page's requests, and so Gradio starts them all at once.
    """

    def chosen(name: str) -> Model:
        """By default the first. No argument lists the names, since Gradio would put them in the login page's source."""
        return shelf[str(name) if name else shelf.names[0]]

    async def fill(text: str, model: str = "", top: int = 1, max_tokens: int | None = None) -> list[dict[str, Any]]:
        """The best fills of the text's blanks, best first, each with its text, blanks, logprob and score."""

        def work() -> Generator[dict[str, Any], None, None]:
            _check_count("top", top or 0, limits.CHOICES)
            _check_count("max_tokens", max_tokens, limits.FILL_TOKENS)
            limits.check_blanks(draft := Draft.split(text))
            all_ranked = draft.text.count == 1 and draft.has_choices
            request = FillRequest(top=None if all_ranked else top, max_tokens=max_tokens)
            yield from map(asdict, pipeline.fill(chosen(model).bundle, [draft], request)[0])

        return [each async for each in _results(jobs, work())]

    async def generate(
        text: str,
        model: str = "",
        max_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> AsyncIterator[str]:
        """The new text only. It is streamed: each output holds all that has been written so far."""

        def work() -> Generator[str, None, None]:
            _check_count("max_tokens", max_tokens, limits.NEW_TOKENS)
            pieces = chosen(model).stream(
                text, max_tokens=max_tokens, temperature=temperature, seed=visitors_seed(seed)
            )
            yield from accumulate(pieces, initial="")

        async for written in _results(jobs, work()):
            yield written

    async def score(text: str, model: str = "") -> dict[str, Any]:
        """The encoder's pseudo-log-likelihood in nats, and each word's share of it with what was expected there."""

        def work() -> Generator[dict[str, Any], None, None]:
            result = scored(chosen(model), text)
            yield {"logprob": result.logprob, "words": [asdict(word) for word in result.words]}

        [result] = [each async for each in _results(jobs, work())]
        return result

    def publish(handler: Callable[..., Any], example: str, limit: int, settings: list[gr.Number], output: Any) -> None:
        inputs = [_text_argument("text", example), _text_argument("model", "", default=""), *settings]
        options: dict[str, Any] = {"validator": _validator(limit), "concurrency_limit": None}
        gr.Button().click(handler, inputs, output, api_name=handler.__name__, **options)

    def whole(name: str, default: int | None = None) -> gr.Number:
        return gr.Number(default, label=name, precision=0)

    with gr.Column(visible=False):
        filling = [whole("top", 1), whole("max_tokens")]
        writing = [whole("max_tokens"), gr.Number(label="temperature"), whole("seed")]
        publish(fill, "She poured ___ and sat down.", limits.TEXT, filling, gr.JSON(label="fills"))
        publish(generate, "The storm had passed, and", limits.TEXT, writing, gr.Textbox(label="new text"))
        publish(score, "The capital of France is Rome.", limits.SHORT_TEXT, [], gr.JSON(label="score"))


def _text_argument(name: str, example: str, default: str | None = None) -> gr.Textbox:
    """A Textbox would give the API page "Hello!!" as its example, and turn a list into its repr."""
    box = gr.Textbox(default, label=name)
    vars(box).update(example_payload=lambda: example, preprocess=lambda payload: payload)
    return box


def _validator(limit: int) -> Callable[..., list[dict[str, Any]]]:
    """Gradio runs it before a request is accepted, so a text over the limit is refused with no wait."""

    def validate(text: object, *others: Any) -> list[dict[str, Any]]:
        try:
            limits.check(text, limit)
            verdict = gr.validate(True, "")
        except HybridError as error:
            verdict = gr.validate(False, str(error))
        return [verdict, *(gr.validate(True, "") for _ in others)]

    return validate


def _check_count(name: str, count: int | None, most: int) -> None:
    if count is not None and not 1 <= count <= most:
        raise HybridError(f"{name} is {count}. Use a value from 1 to {most}.")


async def _results(jobs: JobQueue, work: Generator[T, None, None]) -> AsyncIterator[T]:
    """Gradio hides the message of any error but its own. No page shows these, so they aren't escaped."""
    try:
        async with aclosing(jobs.run(work)) as updates:
            async for update in updates:
                if not isinstance(update, Pending):
                    yield update
    except HybridError as error:
        raise gr.Error(str(error), print_exception=False) from None
