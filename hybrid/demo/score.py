"""The Score tab: each word coloured by how much it surprises the encoder, and the slips that `proofread` finds."""

import math
from collections.abc import Sequence
from itertools import accumulate

from hybrid.demo.markup import Html, Updates, card, note, tag
from hybrid.errors import HybridError
from hybrid.inference import Score, ScoredToken
from hybrid.requests.proofreading import ProofreadRequest
from hybrid.serve import limits
from hybrid.serve.models import ServedModels
from hybrid.writing import proofreading
from hybrid.writing.proofreading import Slip

EXAMPLE = "Yesterday we went too the beach, and the children built a castle that was taller then me."
HOTTEST = 12.0  # nats


def score(models: ServedModels, model: str, text: str) -> Updates:
    """A word's later tokens are masked with each of its tokens, or they would give it away."""
    limits.check(text, limits.SHORT_TEXT)
    bundle = models[model].bundle
    if not bundle.has_mlm_head:
        raise HybridError(f"{bundle.name} has no masked-language head. Score with an encoder or aligned pairing.")
    yield {"status": "Scoring…"}
    result = models[model].score(text, whole_words=True)
    yield {"status": "Looking for slips…", "html": card(*_coloured(result, []))}
    slips = proofreading.proofread(bundle, text, ProofreadRequest())
    yield {"html": card(*_coloured(result, slips), _fixes(text, slips))}


def _coloured(score: Score, slips: Sequence[Slip]) -> list[Html]:
    parts: list[str] = []
    for word, end in zip(score.words, accumulate(len(word.text) for word in score.words), strict=True):
        start = end - len(word.text.lstrip())
        parts += _word(word, any(slip.start < end and start < slip.end for slip in slips))
    return [
        tag("p", "hy-passage hy-scored", *parts),
        tag("p", "hy-note hy-legend", "expected", tag("span", "hy-ramp"), "surprising"),
        note(f"Point at a word, or tap it, for its probability. The whole text scores {score.logprob:.1f} nats."),
    ]


def _word(word: ScoredToken, is_slip: bool) -> tuple[str, Html]:
    """The space before the word, and the word."""
    text, probability = word.text.lstrip(), math.exp(word.logprob)
    return word.text.removesuffix(text), tag(
        "span",
        "hy-word hy-slip" if is_slip else "hy-word",
        text,
        title=f"{text}: {'under 0.1%' if probability < 0.001 else f'{probability:.1%}'}, {word.logprob:.1f} nats",
        style=f"--heat: {60 * min(-word.logprob / HOTTEST, 1):.0f}%",
        tabindex="0",
    )


def _fixes(text: str, slips: Sequence[Slip]) -> Html:
    """Each button holds the whole text as it would be."""
    if not slips:
        return tag("p", "hy-verdict", "No word looks like a slip.")
    buttons = []
    for slip in slips:
        old, new = text[slip.start : slip.end].strip(), slip.replacement.strip()
        mended = text[: slip.start] + slip.replacement + text[slip.end :]
        name = f"Change “{old}” to “{new}”" if old and new else f"Delete “{old}”" if old else f"Add “{new}”"
        buttons.append(tag("button", "hy-button", name, type="button", data_text=mended))
    return tag("div", "hy-row", tag("p", "hy-verdict", "Possible slips:"), *buttons)
