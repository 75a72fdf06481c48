"""The Score tab: each word, coloured by how much it surprises the encoder."""

import math
from collections.abc import Iterator

import gradio as gr

from hybrid.api import Model
from hybrid.demo import limits
from hybrid.demo.markup import Html, note, panel, showing_problems, tag, working
from hybrid.demo.shelf import Shelf
from hybrid.demo.stopping import stoppable
from hybrid.errors import HybridError
from hybrid.inference import Score, ScoredToken

EXAMPLE = "The capital of France is Rome, and every morning its bakers sell fresh bicycles to their customers."
SURPRISING = 4.0  # nats, under 2%: from here on, what the encoder expected is written over a word
HOTTEST = 12.0  # nats


def add_score(shelf: Shelf, model: gr.Dropdown) -> None:
    panel(note("The encoder guesses each word from all the others. Slips and odd words stand out."))
    text = gr.Textbox(EXAMPLE, label="Text to score", lines=2)
    button = gr.Button("Score", variant="primary", elem_classes="hy-run")
    result = panel(elem_id="scores")

    @showing_problems
    def run(text: str, name: str) -> Iterator[Html]:
        yield from map(working, shelf.loading(name))
        score = yield from stoppable(lambda: scored(shelf[name], text), working("Scoring…"))
        yield _coloured(score)

    gr.on(
        [button.click, text.submit],
        run,
        [text, model],
        result,
        api_visibility="private",
        **limits.queued(limits.SHORT_TEXT),
    )


def scored(model: Model, text: str) -> Score:
    """A word's later tokens are masked with each of its tokens, or they would give it away."""
    if not model.bundle.has_mlm_head:
        raise HybridError(f"{model.bundle.name} has no masked-language head. Score with an encoder or aligned pairing.")
    return model.score(text, whole_words=True)


def _coloured(score: Score) -> Html:
    ramp = tag("span", "hy-ramp")
    return tag(
        "div",
        "hy-card hy-padded hy-stack",
        tag("p", "hy-passage hy-scored", *(part for word in score.words for part in _word(word))),
        tag("p", "hy-note hy-legend", "expected", ramp, "surprising"),
        note(
            "Over a surprising word stands the token that the encoder expected. Point at any word, or tap it, for "
            f"its probability. The whole text scores {score.logprob:.1f} nats."
        ),
    )


def _word(word: ScoredToken) -> tuple[str, Html]:
    """The space before the word, and the word."""
    text, expected = word.text.lstrip(), (word.expected or "").strip()
    missed = expected and not text.startswith(expected)
    probability = math.exp(word.logprob)
    title = f"{text}: {'under 0.1%' if probability < 0.001 else f'{probability:.1%}'}, {word.logprob:.1f} nats."
    return word.text.removesuffix(text), tag(
        "span",
        "hy-word",
        tag("ruby", "", text, tag("rt", "", expected)) if missed and -word.logprob > SURPRISING else text,
        title=f"{title} Expected “{expected}”." if missed else title,
        style=f"--heat: {60 * min(-word.logprob / HOTTEST, 1):.0f}%",
        tabindex="0",
    )
