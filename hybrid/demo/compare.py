"""The Compare tab: one text through the bare encoder, through each decoder that it was given, and through a peer."""

from collections.abc import Iterator, Sequence

from hybrid.api import Model
from hybrid.demo.markup import Html, Updates, note, passage, problem, tag
from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import FillRequest, GenerateRequest
from hybrid.serve import limits
from hybrid.serve.models import ServedModels, megabytes
from hybrid.writing.editing import continuation
from hybrid.writing.pipeline import fills_in_order
from hybrid.writing.request import Draft

EXAMPLE = "After the long climb, we sat down on ___ and looked out over ___."
NEW_TOKENS = 32
LESSONS = {  # by kind of model
    "encoder": "A masked model predicts one token at each mask, so it must be told how long a blank is. It never "
    "learned what comes next, or when to stop, so it can't write.",
    "aligned": "The same weights with a small adapter, run left to right. It reads both sides of a blank and decides "
    "where the fill ends, so a blank can be any length. Longer passages drift.",
    "guided": "Adds a causal model, which was pretrained to write but sees only the left. In a blank, its predictions "
    "are mixed with those of the pairing above, which sees both sides. It writes continuations alone.",
    "cross": "Its decoder reads its encoder through cross-attention, which takes long training. A pretrained T5 or "
    "BART learned to fill blanks, but never to continue a text.",
    "causal": "It was pretrained to write, but never sees the text after a blank.",
}


def compare(models: ServedModels, model: str, text: str) -> Updates:
    """The model, after the simpler ones that are inside it."""
    limits.check(text, limits.SHORT_TEXT)
    draft = Draft.split(text)
    limits.check_blanks(draft)
    shown: list[Html] = []
    if not draft.blanks and model in models.names:
        shown.append(note("This text has no blank, so the models only write on. Put ___ in it to compare their fills."))
    for each in models.stages(model) if model in models.names else [models[model]]:
        for status, content in _attempt(each, draft):
            entry = _entry(each, content)
            yield {"status": f"{each.bundle.title[0]}: {status}", "html": tag("div", "hy-stack", *shown, entry)}
        shown.append(entry)


def offer_peer(models: ServedModels) -> Updates:
    """The label of the button that a visitor must press before the peer takes up disk or memory, unless it has."""
    peer = models.peer
    if models.is_loaded(peer):
        return
    if models.is_downloaded(peer):
        yield {"offer": f"Load {peer} and compare it too"}
    else:
        size = models.download_size(peer)
        yield {"offer": f"Download {peer}{f' ({megabytes(size)})' if size else ''} and compare it too"}


def _attempt(model: Model, draft: Draft) -> Iterator[tuple[str, list[Html]]]:
    """What the model is doing, and what it has made of the text so far."""
    fills: list[str] = []
    text, written = draft.text, ""
    if not model.bundle.writes:  # it gives one token, whatever is asked
        draft = draft.with_lengths([None] * text.count)
    try:
        if draft.blanks:
            yield "filling…", [passage(text)]
            fills = list(fills_in_order(model.bundle, draft, FillRequest(top=1)))
        if not model.bundle.writes:
            yield "filling…", [passage(text, fills), note("It stops here: there is no mask after the text to predict.")]
            return
        yield "writing…", [passage(text, fills)]
        request = GenerateRequest(max_tokens=NEW_TOKENS, seed=0)
        for part in continuation(model.bundle, text.join(fills), request, limits.WINDOW):
            written += part
            yield "writing…", [passage(text, fills, written)]
    except HybridError as error:
        yield "failed", [passage(text, fills, written), problem(error)]


def _entry(model: Model, content: Sequence[Html]) -> Html:
    bundle = model.bundle
    role, ability = bundle.title
    heading = tag("div", "", tag("h2", "", role), note(_parts(bundle)), note(LESSONS.get(bundle.kind, ability)))
    return tag("section", "hy-card hy-padded hy-entry", heading, tag("div", "", *content))


def _parts(bundle: Bundle) -> str:
    """The stages of one pairing share its name, so each is named by what it is made of."""
    if not (bundle.paired and bundle.has_mlm_head):
        return bundle.name
    parts = [bundle.masked_lm().name, "an adapter"]
    if causal := bundle.causal_half():
        parts.append(causal.origin.name if causal.origin else f"the causal model of {bundle.name}")
    return " + ".join(parts)
