"""The Denoise tab: what each pretraining objective does to a text, and what the model makes of the damage."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from hybrid.api import Model
from hybrid.demo.detection import detection
from hybrid.demo.markup import Html, Updates, card, label, note, passage, tag
from hybrid.errors import HybridError
from hybrid.objectives import BlankFormat, Objective, build_objective, format_for, suits
from hybrid.objectives.preview import Piece, Preview, preview
from hybrid.requests.completing import CompleteRequest
from hybrid.requests.proofreading import ProofreadRequest
from hybrid.requests.rephrasing import RephraseRequest
from hybrid.requests.writing import FillRequest, GenerateRequest
from hybrid.serve import limits
from hybrid.serve.models import ServedModels
from hybrid.text.blanks import Blanked
from hybrid.text.words import word_tokenizer
from hybrid.writing import completing, proofreading, rephrasing
from hybrid.writing.editing import continuation
from hybrid.writing.pipeline import best_fills
from hybrid.writing.request import Draft

EXAMPLE = (
    "The ferry left the harbour at dawn. By noon the islands had come into view, and the passengers crowded onto the "
    "deck to watch them. Nobody noticed the clouds that were gathering in the west."
)
SPANS, DENSITY = ("density", "mean_span"), ("density",)
FILLED = "The model was given the text above, with a blank for each hidden part."
FILLED_INSTEAD = (
    "The model wasn't given the input above. It was given the text in its own order, with a blank for {}. "
    "So it didn't have to {}."
)
SHORTFALL = 0.1  # of the text, from which the page says why less is hidden than was asked


class Offer(NamedTuple):
    label: str
    about: str
    sliders: tuple[str, ...] = ()  # the settings that it takes
    given: str = FILLED  # what Reconstruct does


OFFERS = {
    "span": Offer("Spans (T5)", "Runs of tokens become blanks, and the decoder writes just those.", SPANS),
    "phrases": Offer("Phrases", "Runs of one to four whole words become blanks, as people leave them.", DENSITY),
    "blanks": Offer("Any blank", "Words, clauses, sentences and list items become blanks.", DENSITY),
    "mlm": Offer(
        "Masks (BERT)",
        "Most chosen tokens are masked; a few are swapped, or left as they are.",
        DENSITY,
        FILLED_INSTEAD.format("each run of masked or swapped tokens", "notice the swaps"),
    ),
    "bart": Offer(
        "Rewrite (BART)",
        "Sentences are shuffled, spans masked, and the whole text is rewritten.",
        SPANS,
        FILLED_INSTEAD.format("each hidden span", "put the sentences in order"),
    ),
    "prefix": Offer("Prefix", "The text is cut at a word, and the decoder writes the rest."),
    "ul2": Offer("Mixture (UL2)", "Each draw picks short spans, long or dense spans, or a prefix."),
    "rtd": Offer(
        "Detection (ELECTRA)",
        "A generator swaps some tokens for its own guesses, and the encoder says of every token whether it was "
        "replaced. It sees no mask, and a right guess counts as the original.",
        DENSITY,
        FILLED_INSTEAD.format("each token that the generator guessed", "find the replaced tokens"),
    ),
    "clm": Offer("Causal (GPT)", "Nothing is damaged: each token is predicted from those before it."),
    "gaps": Offer(
        "One gap", "One blank of any length is hidden, with no hint of its length. It trains how fills are ranked."
    ),
    "typing": Offer(
        "Typing",
        "The writer stops, often in a word, with all, some or none of the later text in place. It trains suggestions.",
        given="The model was given the text on both sides of the caret, and this is its suggestion, however unsure.",
    ),
    "rewording": Offer(
        "Rewording",
        "Some words give way to others of the same meaning, and the text's own are to be found. It trains rephrasing.",
        given="The model was given the reworded text above, and asked for its first choice in place of each swap.",
    ),
    "slips": Offer(
        "Slips",
        "Words are misspelt or confused, as by a hurried writer. It trains proofreading.",
        given="The model was given the damaged text above to proofread, and wasn't told where the slips are.",
    ),
}
KEY = {"blank": "blank", "hidden": "to predict", "replaced": "swapped", "unchanged": "given, yet predicted"}


def denoise(
    models: ServedModels,
    model: str,
    text: str,
    objective: str,
    density: float,
    mean_span: float,
    seed: int,
    mend: bool = False,
) -> Updates:
    """The picture of one example and, with `mend`, the model's reconstruction under it."""
    limits.check(text, limits.SHORT_TEXT)
    example, format = damaged(models[model], text, objective, density, mean_span, seed)
    shown = _detection(models[model], text, example, format, seed) if objective == "rtd" else _prediction(example)
    offer = OFFERS[objective]
    picture = [note(offer.about), *shown]
    if "density" in offer.sliders:
        picture.append(note(_share(example, density, objective)))
    yield {"html": card(*picture)}
    if mend:
        yield {"status": "Reconstructing…"}
        given = "The model was given the words that aren't marked, and wrote on." if example.continues else offer.given
        for attempt in reconstructions(models[model], example, offer):
            yield {"html": card(*picture, label("The model's reconstruction"), passage(*attempt), note(given))}


def _share(example: Preview, density: float, objective: str) -> str:
    reached = f"This draw hides {example.share_hidden:.0%} of the text's characters."
    if objective in ("phrases", "blanks") and example.share_hidden < density - SHORTFALL:
        return f"{reached} The objective keeps its blanks well apart, and found no room for {density:.0%}."
    return reached


def damaged(
    model: Model, text: str, name: str, density: float, mean_span: float, seed: int
) -> tuple[Preview, BlankFormat]:
    """In the model's own spelling of blanks where the objective suits it, else in the objective's usual one."""
    if name not in OFFERS:
        raise HybridError(f"There is no objective {name!r}. Choose from {', '.join(OFFERS)}.")
    sliders = {"density": density, "mean_span": mean_span}
    objective = build_objective({"name": name, **{each: sliders[each] for each in OFFERS[name].sliders}})
    format = next(each for each in _formats(model, text, objective) if each.has_source or name == "clm")
    return preview(text, format, objective, seed), format


def _formats(model: Model, text: str, objective: Objective) -> Iterator[BlankFormat]:
    """Those that suit the objective. The last is for a model with no mask token, and draws the picture in words."""
    if suits(objective, model.bundle.format):
        yield model.bundle.format
    bundle = model.bundle.masked_lm() if model.bundle.has_mlm_head else model.bundle
    with suppress(HybridError):
        yield format_for(objective, bundle.tokenizer, bundle.max_length)
    yield format_for(objective, word_tokenizer(text, letters=hasattr(objective, "teaches")), bundle.max_length)


def reconstructions(model: Model, example: Preview, offer: Offer) -> Iterator[tuple[Blanked, list[str], str]]:
    """A text, its fills and its continuation. The text is in its own order, with a blank for what was damaged."""
    if (teaches := getattr(example.objective, "teaches", "fill")) != "fill":
        yield _by_operation(model, example, teaches)
        return
    if example.continues:
        given, rest = example.kept[0], "".join(example.hidden)
        if not given.strip():  # all of it is predicted, so the model is started on its first quarter
            words = re.findall(r"\s*\S+", rest)
            given = "".join(words[: 1 + len(words) // 4])
            rest = rest.removeprefix(given)
        written, tokens = "", len(model.bundle.tokenizer.encode_piece(rest))
        for part in continuation(
            model.bundle, given, GenerateRequest(max_tokens=max(tokens, 1), seed=0), limits.WINDOW
        ):
            written += part
            yield Blanked((given,)), [], written
        return
    if not example.hidden:
        raise HybridError("This draw hides nothing. Move “Draw” to get another.")
    if len(example.hidden) > limits.BLANKS:
        cure = "Lower “Share hidden”" if "density" in offer.sliders else "Move “Draw”"
        raise HybridError(
            f"This hides {len(example.hidden)} places, and the model mends {limits.BLANKS} at most. "
            f"{cure}, or shorten the text."
        )
    text = Blanked(tuple(example.kept))
    [[best]] = best_fills(model.bundle, [Draft.plain(text)], FillRequest(max_tokens=limits.FILL_TOKENS))
    yield text, list(best.fills), ""


def _by_operation(model: Model, example: Preview, operation: str) -> tuple[Blanked, list[str], str]:
    """What the operation that an objective trains makes of its example."""
    if operation == "complete":
        before, after = example.kept[0], example.kept[-1]
        found = completing.complete(model.bundle, before, after, CompleteRequest())
        return Blanked((before, after)), [found.text], ""
    read = [piece for piece in example.source if piece.label != "marker"]
    text = "".join(piece.text for piece in read)
    if operation == "proofread":
        slips = proofreading.proofread(model.bundle, text, ProofreadRequest())
        edits = [(slip.start, slip.end, slip.replacement) for slip in slips]
    else:
        ends = accumulate(len(piece.text) for piece in read)
        swaps = [
            (end - len(it.text.lstrip()), end) for it, end in zip(read, ends, strict=True) if it.label == "replaced"
        ]
        offers = ((swap, rephrasing.rephrase(model.bundle, text, swap, RephraseRequest(top=1))) for swap in swaps)
        edits = [(*swap, found[0].blanks[0]) for swap, found in offers if found]
    edges = [0, *(edge for start, end, _ in edits for edge in (start, end)), len(text)]
    pieces = tuple(text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return Blanked(pieces), [words for _, _, words in edits], ""


def _prediction(example: Preview) -> list[Html]:
    used = {piece.label for piece in (*example.source, *example.target)}
    key = (tag("mark", f"hy-{name}-token", meaning) for name, meaning in KEY.items() if name in used)
    return [
        label("The model sees"),
        _tokens(example.source, "hy-source") if example.source else note("For each token, only those before it."),
        label("It must predict"),
        _tokens(example.target, "hy-target"),
        tag("p", "hy-note hy-legend", *key),
    ]


def _detection(model: Model, text: str, example: Preview, format: BlankFormat, seed: int) -> list[Html]:
    pieces = detection(model, text, example.objective, format, seed)
    verdicts = (
        tag("mark", "hy-replaced-token" if name == "replaced" else "hy-unchanged-token", part) for part, name in pieces
    )
    key = tag("mark", "hy-unchanged-token", "original"), tag("mark", "hy-replaced-token", "replaced")
    generator = "this model's encoder" if model.bundle.has_mlm_head else "a draw from the text's own tokens"
    return [
        label("The model sees"),
        tag("p", "hy-passage hy-source", *(piece.text for piece in pieces)),
        label("It must say of each token"),
        tag("p", "hy-passage hy-target", *verdicts),
        tag("p", "hy-note hy-legend", *key, f"Here {generator} stands in for the small generator."),
    ]


def _tokens(pieces: Sequence[Piece], classes: str) -> Html:
    parts = (text if name == "kept" else tag("mark", f"hy-{name}-token", text) for text, name in pieces)
    return tag("p", f"hy-passage {classes}", *parts)
