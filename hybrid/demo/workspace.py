"""The Fill and generate tab: one editor, in which the model's words appear among the visitor's.

The browser holds the draft and sends it with each request, so the server keeps nothing for a visitor.
"""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import Any

import gradio as gr

from hybrid.demo import limits
from hybrid.demo.draft import MARKER, Draft, Piece, continued, filled, has_blanks, text_of, with_options
from hybrid.demo.markup import ASSETS
from hybrid.demo.shelf import Shelf
from hybrid.demo.stopping import stoppable
from hybrid.errors import HybridError
from hybrid.storage.pairing import SAMPLING

EXAMPLES = [
    ("A story", "fill", "When the storm had passed, the old fisherman ___ and walked down to ___."),
    ("A fact", "fill", "The Eiffel Tower was built for ___, and it is still one of ___ in the world."),
    ("A letter", "fill", "Dear Ms. Okafor,\n\nThank you for ___. I am sorry to say that ___ next week."),
    ("Choices", "fill", "Yesterday she {went|has gone|goes} to the market and bought {fewer|less} apples than usual."),
    ("Keep writing", "continue", "The lighthouse keeper had not seen a ship for eleven days, and"),
]


def add_workspace(shelf: Shelf, model: gr.Dropdown) -> None:
    editor = gr.HTML(
        {},
        html_template=(ASSETS / "editor.html").read_text(encoding="utf-8"),
        js_on_load=(ASSETS / "editor.js").read_text(encoding="utf-8"),
        apply_default_css=False,
        elem_id="editor",
        examples=EXAMPLES,
        pattern=MARKER.pattern,
        limit=limits.TEXT,
    )
    with gr.Accordion("Settings", open=False), gr.Row():
        with gr.Column():
            settings: list[Any] = [
                gr.Slider(2, limits.CHOICES, 5, step=1, precision=0, label="Alternatives for a blank"),
                gr.Slider(1, 8, 1, step=1, precision=0, label="Shortest fill, in tokens"),
                gr.Slider(
                    1,
                    limits.FILL_TOKENS,
                    limits.FILL_TOKENS,
                    step=1,
                    precision=0,
                    label="Longest fill, in tokens",
                    info="At the top, it suits the blank.",
                ),
            ]
        with gr.Column():
            settings += [
                gr.Slider(5, limits.NEW_TOKENS, 60, step=5, precision=0, label="Continuation, in tokens"),
                gr.Slider(
                    0,
                    1.5,
                    SAMPLING["temperature"],
                    step=0.05,
                    label="Temperature",
                    info="0 always takes the likeliest token.",
                ),
                gr.Textbox(label="Seed", placeholder="None: each continuation differs", max_lines=1),
                gr.Checkbox(label="Answer the text instead", info="For Flan-T5, summarisers and tuned models."),
            ]

    def respond(
        request: dict[str, Any],
        name: str,
        top: int,
        shortest: int,
        longest: int,
        length: int,
        temperature: float,
        seed: str | None,
        answer: bool,
    ) -> Iterator[dict[str, Any]]:
        """Each reply names the request's turn, by which the editor knows one that comes too late."""
        draft = [Piece(**piece) for piece in request["pieces"]]
        lengths = {"min_tokens": shortest, "max_tokens": longest if longest < limits.FILL_TOKENS else None}

        def reply(status: str, draft: Draft | None = None) -> dict[str, Any]:
            pieces = {} if draft is None else {"pieces": [asdict(piece) for piece in draft]}
            return {"turn": request["turn"], "status": status, **pieces}

        try:
            limits.check(text_of(draft), limits.TEXT)
            style = {"mode": "answer"} if answer else {"mode": "continue", "temperature": temperature}
            writing = {"max_tokens": length, "seed": _seed(seed), **style}
            yield from map(reply, shelf.loading(name))
            chosen = shelf[name]
            if request["action"] == "fill" or has_blanks(draft):
                draft = yield from stoppable(partial(filled, chosen, draft, top, **lengths), reply("Filling…"))
            if request["action"] == "continue":
                yield reply("Writing…", draft)
                for longer in continued(chosen, draft, **writing):
                    draft = longer
                    yield reply("Writing…", draft)
            yield reply("Weighing alternatives…", draft)
            for weighed in with_options(chosen, draft, top, **lengths):
                yield reply("Weighing alternatives…", weighed)
            yield {"turn": request["turn"], "done": True}
        except HybridError as error:
            yield {"turn": request["turn"], "done": True, "error": str(error)}

    # No validator: the editor refuses a long text itself, and Gradio would never tell it of a validator's refusal.
    running = editor.submit(
        respond, [editor, model, *settings], editor, api_visibility="private", trigger_mode="multiple", **limits.QUEUED
    )
    editor.stop(None, cancels=running, api_visibility="private")
    # For a request that sends no last reply, because it was stopped or the queue was full.
    running.failure(None, js="() => { document.dispatchEvent(new Event('hybrid-cut-off')); }", api_visibility="private")


def _seed(text: str | None) -> int | None:
    try:
        return int(text) if text and text.strip() else None
    except ValueError:
        raise HybridError("The seed must be a whole number. Leave it empty for a new draw each time.") from None
