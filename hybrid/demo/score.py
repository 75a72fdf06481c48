"""The Score tab: each word coloured by how much it surprises the encoder, and a better word for the likeliest slips."""

import math
from collections.abc import Iterator, Mapping, Sequence

from hybrid.api import Model
from hybrid.demo.markup import Html, Updates, card, note, tag
from hybrid.errors import HybridError
from hybrid.inference import Score, ScoredToken
from hybrid.requests.writing import FillRequest
from hybrid.serve import limits
from hybrid.serve.models import ServedModels
from hybrid.text.blanks import Blanked
from hybrid.writing.pipeline import best_fills
from hybrid.writing.request import Draft

EXAMPLE = "Yesterday we went too the beach, and the children built a castle out of send."
SURPRISING = 4.0  # nats, under 2%: from here on a word may be a slip
HOTTEST = 12.0  # nats
SUSPECTS = 4  # the most surprising words, each of which costs a search
GAIN = 3.0  # nats, 20 times: how much likelier another word must be for it to be offered


def score(models: ServedModels, model: str, text: str) -> Updates:
    limits.check(text, limits.SHORT_TEXT)
    yield {"status": "Scoring…"}
    result = scored(models[model], text)
    yield {"status": "Looking for slips…", "html": card(*_coloured(result, {}))}
    offers = dict(slips(models[model], result.words))
    yield {"html": card(*_coloured(result, offers), _offers(result.words, offers))}


def scored(model: Model, text: str) -> Score:
    """A word's later tokens are masked with each of its tokens, or they would give it away."""
    if not model.bundle.has_mlm_head:
        raise HybridError(f"{model.bundle.name} has no masked-language head. Score with an encoder or aligned pairing.")
    return model.score(text, whole_words=True)


def slips(model: Model, words: Sequence[ScoredToken]) -> Iterator[tuple[int, str]]:
    """The places of the likeliest slips, worst first, each with a whole word that fits far better.

    A slip makes its neighbours surprising too, so they are passed over.
    """
    surprising = [at for at, word in enumerate(words) if -word.logprob > SURPRISING and word.text.strip().isalpha()]
    found: set[int] = set()
    for at in sorted(surprising, key=lambda at: words[at].logprob)[:SUSPECTS]:
        if found.isdisjoint((at - 1, at + 1)):
            [[best]] = best_fills(model.bundle, [Draft.plain(_without(words, at))], FillRequest(length="word"))
            if best.fills[0] != words[at].text.strip() and best.score - words[at].logprob > GAIN:
                found.add(at)
                yield at, best.fills[0]


def _without(words: Sequence[ScoredToken], at: int) -> Blanked:
    """The text with a blank for one word."""
    texts = [word.text for word in words]
    space, _, trailing = texts[at].partition(texts[at].strip())
    return Blanked(("".join(texts[:at]) + space, trailing + "".join(texts[at + 1 :])))


def _coloured(score: Score, offers: Mapping[int, str]) -> list[Html]:
    words = (part for at, word in enumerate(score.words) for part in _word(word, offers.get(at)))
    return [
        tag("p", "hy-passage hy-scored", *words),
        tag("p", "hy-note hy-legend", "expected", tag("span", "hy-ramp"), "surprising"),
        note(f"Point at a word, or tap it, for its probability. The whole text scores {score.logprob:.1f} nats."),
    ]


def _word(word: ScoredToken, offer: str | None) -> tuple[str, Html]:
    """The space before the word, and the word."""
    text, probability = word.text.lstrip(), math.exp(word.logprob)
    return word.text.removesuffix(text), tag(
        "span",
        "hy-word",
        tag("ruby", "", text, tag("rt", "", offer)) if offer else text,
        title=f"{text}: {'under 0.1%' if probability < 0.001 else f'{probability:.1%}'}, {word.logprob:.1f} nats",
        style=f"--heat: {60 * min(-word.logprob / HOTTEST, 1):.0f}%",
        tabindex="0",
    )


def _offers(words: Sequence[ScoredToken], offers: Mapping[int, str]) -> Html:
    """Each button holds the whole text as it would be."""
    if not offers:
        return tag("p", "hy-verdict", "No word looks like a slip.")
    buttons = (
        tag(
            "button",
            "hy-button",
            f"Change “{words[at].text.strip()}” to “{offer}”",
            type="button",
            data_text=_without(words, at).join([offer]),
        )
        for at, offer in sorted(offers.items())
    )
    return tag("div", "hy-row", tag("p", "hy-verdict", "Possible slips:"), *buttons)
