"""The server's /fill, /generate and /score, as `gradio_client` calls them. Each needs only a text."""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

import gradio as gr

from hybrid.errors import HybridError
from hybrid.serve import limits
from hybrid.serve.models import ServedModels
from hybrid.serve.operations import FillBody, GenerateBody, ScoreBody, Texts
from hybrid.serve.queue import Piece, Queue
from hybrid.writing.request import MARKER


def add_endpoints(models: ServedModels, queue: Queue) -> None:
    """Gradio describes an endpoint's arguments by components, so each has some that are never shown.

    The server's bodies check the values: a component's own refusal would reach a client with no message. No argument
    lists the models' names, since Gradio would put them in the login page's source. Gradio starts every call at
    once, since they wait in `queue`.
    """

    async def records(kind: type[Texts], text: str, model: str, **values: Any) -> AsyncIterator[dict[str, Any]]:
        """The text so far, and last the whole record. Gradio sees that a client has gone only at an output."""
        written = ""
        try:
            limits.check(text, limits.DRAFT)  # a body would take a list too
            body = kind.of(text=text, model=model or None, **values)
            job = body.job(await models.loaded(body.model))
            job.streamed = True
            async with aclosing(queue.events(job)) as events:
                async for event in events:
                    written += event.value if isinstance(event, Piece) else ""
                    yield body.answer(event) if isinstance(event, list) else {"text": written}
        except HybridError as error:  # Gradio hides any other's message. No page shows these, so they aren't escaped
            raise gr.Error(str(error), print_exception=False) from None

    async def fill(text: str, model: str = "", top: int = 1, max_tokens: int | None = None) -> AsyncIterator[Any]:
        """The best fills of the text's blanks, best first, each with its text, blanks, logprob and score."""
        lone_choices = [marker[0] for marker in MARKER.findall(str(text))] == ["{"]  # are all ranked
        settings = {"top": None if lone_choices else top, "max_tokens": max_tokens, "markers": True}
        async for record in records(FillBody, text, model, **settings):
            yield record.get("fills")

    async def generate(
        text: str,
        model: str = "",
        max_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> AsyncIterator[str]:
        """The new text only. It is streamed: each output holds all that has been written so far."""
        settings = {"max_tokens": max_tokens, "temperature": temperature, "seed": seed}
        async for record in records(GenerateBody, text, model, **settings):
            yield record["text"]

    async def score(text: str, model: str = "") -> AsyncIterator[Any]:
        """The encoder's pseudo-log-likelihood in nats, and each word's share of it with what was expected there."""
        async for record in records(ScoreBody, text, model, whole_words=True):
            yield {"logprob": record["logprob"], "words": record["words"]} if "words" in record else None

    def publish(handler: Callable[..., Any], example: str, settings: list[gr.Number], output: Any) -> None:
        inputs = [_text_argument("text", example), _text_argument("model", "", default=""), *settings]
        gr.Button().click(handler, inputs, output, api_name=handler.__name__, concurrency_limit=None)

    def whole(name: str, default: int | None = None) -> gr.Number:
        return gr.Number(default, label=name, precision=0)

    with gr.Column(visible=False):
        filling = [whole("top", 1), whole("max_tokens")]
        writing = [whole("max_tokens"), gr.Number(label="temperature"), whole("seed")]
        publish(fill, "She poured ___ and sat down.", filling, gr.JSON(label="fills"))
        publish(generate, "The storm had passed, and", writing, gr.Textbox(label="new text"))
        publish(score, "The capital of France is Rome.", [], gr.JSON(label="score"))


def _text_argument(name: str, example: str, default: str | None = None) -> gr.Textbox:
    """A Textbox would give the API page "Hello!!" as its example, and turn a list into its repr."""
    box = gr.Textbox(default, label=name)
    vars(box).update(example_payload=lambda: example, preprocess=lambda payload: payload)
    return box
