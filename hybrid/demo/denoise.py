"""The Denoise tab: what each pretraining objective does to a text, and what the model makes of the damage."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import gradio as gr

from hybrid.api import Model
from hybrid.demo import limits
from hybrid.demo.draft import Piece, continued, filled
from hybrid.demo.markup import Html, note, panel, passage, problem, showing_problems, tag, working
from hybrid.demo.shelf import Shelf
from hybrid.errors import HybridError
from hybrid.objectives import build_objective, format_for, suits
from hybrid.objectives import preview as previews

EXAMPLE = (
    "The ferry left the harbour at dawn. By noon the islands had come into view, and the passengers crowded onto the "
    "deck to watch them. Nobody noticed the clouds that were gathering in the west."
)
SLIDERS = ("density", "mean_span")


class Offer(NamedTuple):
    label: str
    about: str
    sliders: int = 0  # the objective takes the first so many of SLIDERS


OFFERS = {
    "span": Offer("Spans (T5)", "Runs of tokens become blanks, and the decoder writes just those.", 2),
    "phrases": Offer("Phrases", "Runs of one to four whole words become blanks, as people leave them.", 1),
    "blanks": Offer("Any blank", "Words, clauses, sentences and list items become blanks.", 1),
    "mlm": Offer("Masks (BERT)", "Most chosen tokens are masked; a few are swapped, or left as they are.", 1),
    "bart": Offer("Rewrite (BART)", "Sentences are shuffled, spans masked, and the whole text is rewritten.", 2),
    "prefix": Offer("Prefix", "The text is cut at a word, and the decoder writes the rest."),
    "ul2": Offer("Mixture (UL2)", "Each draw picks short spans, long or dense spans, or a prefix."),
    "rtd": Offer("Detection (ELECTRA)", "A small generator fills these masks, and the encoder spots its tokens.", 1),
    "clm": Offer("Causal (GPT)", "Nothing is damaged: each token is predicted from those before it."),
}
KEY = {"blank": "blank", "hidden": "to predict", "replaced": "swapped", "unchanged": "given, yet predicted"}


def add_denoise(shelf: Shelf, model: gr.Dropdown, tab: gr.Tab) -> None:
    panel(note("Pretraining damages a text, and teaches the model to mend it. Each objective damages it differently."))
    text = gr.Textbox(EXAMPLE, label="Text to damage", lines=3)
    objective = gr.Radio([(offer.label, name) for name, offer in OFFERS.items()], value="span", label="Objective")
    with gr.Row():
        density = gr.Slider(0.05, 0.6, 0.15, step=0.05, label="Share hidden", min_width=240)
        mean_span = gr.Slider(1, 10, 3, step=0.5, label="Mean span, in tokens", min_width=240)
        seed = gr.Slider(0, 99, 0, step=1, precision=0, label="Draw", min_width=240)
    button = gr.Button("Reconstruct", variant="primary", elem_classes="hy-run")
    result = panel(elem_id="denoised")

    def sliders(name: str) -> list[gr.Slider]:
        return [gr.Slider(interactive=index < OFFERS[name].sliders) for index in range(len(SLIDERS))]

    @showing_problems
    def damage(text: str, name: str, objective: str, *settings: Any) -> Iterator[Html]:
        yield from map(working, shelf.loading(name))
        yield _card(objective, damaged(shelf[name], text, objective, *settings))

    @showing_problems
    def reconstruct(text: str, name: str, objective: str, *settings: Any) -> Iterator[Html]:
        yield from map(working, shelf.loading(name))
        preview = damaged(shelf[name], text, objective, *settings)
        heading = tag("h3", "hy-label", "Its reconstruction")
        yield _card(objective, preview, heading, working("Writing…"))
        try:
            for attempt in reconstructions(shelf[name], preview):
                yield _card(objective, preview, heading, passage(attempt))
        except HybridError as error:
            yield _card(objective, preview, heading, problem(error))

    run: dict[str, Any] = {
        "inputs": [text, model, objective, density, mean_span, seed],
        "outputs": result,
        "api_visibility": "private",
    }
    run |= limits.queued(limits.SHORT_TEXT)
    objective.input(sliders, objective, [density, mean_span], show_progress="hidden", api_visibility="private")
    changes = [tab.select, objective.input, text.submit, density.input, mean_span.input, seed.input]
    gr.on(changes, damage, trigger_mode="always_last", **run)
    button.click(reconstruct, **run)


def damaged(model: Model, text: str, name: str, density: float, mean_span: float, seed: int) -> previews.Preview:
    """In the model's own spelling of blanks where the objective suits it, else in the objective's usual one."""
    settings = list(zip(SLIDERS, (density, mean_span), strict=True))[: OFFERS[name].sliders]
    objective, format = build_objective({"name": name, **dict(settings)}), model.bundle.format
    if not suits(objective, format):
        format = format_for(name, format.tokenizer, format.max_length)
    return previews.preview(text, format, objective, seed)


def reconstructions(model: Model, preview: previews.Preview) -> Iterator[Sequence[Piece]]:
    """The model gets the text in its own order, with a blank for whatever was hidden or swapped."""
    if preview.continues and preview.kept[0].strip():
        hidden = len(model.bundle.tokenizer.encode(preview.hidden)[0])
        yield from continued(model, [Piece(preview.kept[0])], mode="continue", max_tokens=hidden, seed=0)
        return
    if preview.continues or not preview.hidden:
        raise HybridError("This leaves no blank to fill. Choose another objective, or another draw.")
    # As "kept", no part of the visitor's text is taken for a blank.
    draft = [piece for kept in preview.kept for piece in (Piece(kept, "kept"), Piece("", "fill"))][:-1]
    mended = filled(model, draft, max_tokens=limits.FILL_TOKENS)
    yield [piece if piece.kind == "fill" else replace(piece, kind="typed") for piece in mended]


def _card(objective: str, preview: previews.Preview, *more: Html) -> Html:
    used = {piece.label for piece in (*preview.source, *preview.target)}
    key = (tag("mark", f"hy-{label}-token", meaning) for label, meaning in KEY.items() if label in used)
    return tag(
        "div",
        "hy-card hy-padded hy-stack",
        note(OFFERS[objective].about),
        tag("h3", "hy-label", "The model sees"),
        _tokens(preview.source, "hy-source") if preview.source else note("Only what it has predicted so far."),
        tag("h3", "hy-label", "It must predict"),
        _tokens(preview.target, "hy-target"),
        tag("p", "hy-note hy-legend", *key),
        *more,
    )


def _tokens(pieces: Sequence[previews.Piece], classes: str) -> Html:
    parts = (text if label == "kept" else tag("mark", f"hy-{label}-token", text) for text, label in pieces)
    return tag("p", f"hy-passage {classes}", *parts)
