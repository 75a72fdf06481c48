"""How much one visitor may ask for, and how requests share the machine."""

from typing import Any

import gradio as gr

from hybrid.errors import HybridError
from hybrid.text.tokenizer import check_text

TEXT = 4_000  # characters
SHORT_TEXT = 600  # for Score, which reads the text once for each of its tokens, and for Compare and Denoise
BLANKS = 12
CHOICES = 10  # for one blank, and the most alternatives that it lists
FILL_TOKENS = 48
NEW_TOKENS = 300
REQUEST_BYTES = 1_000_000

RUNNING = 2  # PyTorch spreads one request over all cores; a second keeps a long one from holding up the rest
WAITING = 32
QUEUED: dict[str, Any] = {"concurrency_id": "models", "concurrency_limit": RUNNING, "show_progress": "hidden"}


def check(text: str, limit: int) -> None:
    check_text(text)
    if len(text) > limit:
        raise HybridError(f"The text has {len(text):,} characters, and the limit here is {limit:,}. Shorten it.")
    if not text.strip():
        raise HybridError("The text is empty. Type a few words first.")


def queued(limit: int) -> dict[str, Any]:
    """The settings of a listener that runs a model on the text in its first input.

    Gradio runs a validator before the request joins the queue, so a text over the limit is refused with no wait.
    """

    def validate(text: str, *others: Any) -> list[dict[str, Any]]:
        try:
            check(text, limit)
            verdict = gr.validate(True, "")
        except HybridError as error:
            verdict = gr.validate(False, str(error))
        return [verdict, *(gr.validate(True, "") for _ in others)]

    return {"validator": validate, **QUEUED}
