"""How a model with no causal half proposes: it reads the sentence, and then fills the blank in a copy of it."""

from hybrid.kinds.bundle import Bundle
from hybrid.requests.writing import FillRequest
from hybrid.text.blanks import Blanked
from hybrid.text.segmentation import spaced_words
from hybrid.writing.pipeline import best_fills
from hybrid.writing.rephrasing.selection import Selection
from hybrid.writing.request import Draft

FILLS = 24


def fills(bundle: Bundle, near: Selection) -> dict[str, float]:
    """Fills of about the selection's length, with their log-probabilities."""
    count = len(spaced_words(near.words))
    length = "word" if near.is_word else (max(1, 2 * count // 3), count + 2)
    text = Blanked((f"{near.holding(near.words)} In other words: {near.before}", near.after))
    [found] = best_fills(bundle, [Draft.plain(text)], FillRequest(length=length, top=FILLS, rescore=False))
    return {each.fills[0]: each.logprob for each in found}
