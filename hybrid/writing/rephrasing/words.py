"""Other words for one word.

The encoder fills the word's blank, with the whole sentence in view beside it. A causal half lists synonyms, and is
asked for antonyms too, since those fit a place as well as synonyms do. A head weighs what they say.
"""

import math
import re
from collections.abc import Sequence
from difflib import SequenceMatcher

import torch
from torch import Tensor

from hybrid.decoding.pausing import pause
from hybrid.inference.running import check_fit
from hybrid.kinds.bundle import Bundle
from hybrid.nn.rows import Rows
from hybrid.writing.heads import Features, Head
from hybrid.writing.prompting import Prompted, Unsteered, answers
from hybrid.writing.rephrasing import filling, prompts
from hybrid.writing.rephrasing.agreement import Agreement
from hybrid.writing.rephrasing.likeness import FUNCTION_WORDS, WordVectors, stem, words_of
from hybrid.writing.rephrasing.selection import Selection
from hybrid.writing.rephrasing.taught import Taught

HEAD = Head(
    "rephrase.word",
    {"in_place": 0.5, "opposite": -0.1, "filled": 0.5, "synonym": 0.5, "antonym": -0.25, "likeness": 7.0}
    | {"likeness_squared": -5.0, "spelled_alike": -1.0, "same_ending": 0.5, "repeated": -2.0, "function_word": -1.0}
    | {"several_words": -2.0, "whole": 0.4, "taught_whole": 6.0},
    ranks=True,
)

FROM_ENCODER, BEAMS, STEPS = 16, 12, 2
FLOOR = -18.0  # nats
ENDINGS = "ing", "ed", "s", "ly"


def candidates(bundle: Bundle, agreement: Agreement) -> dict[str, Features]:
    """The offers that agree with the selection, each with its features."""
    near = agreement.selection.near()
    causal = bundle.causal_half()
    prompted = Prompted(causal, prompts.WORD) if causal else None
    predicted = _predictions(bundle, near) if bundle.has_mlm_head else None
    filled = {} if prompted or bundle.has_mlm_head else filling.fills(bundle, near)

    proposed = list(filled)
    if prompted:
        listed = answers(prompted, _prompt(near), [Unsteered()], BEAMS, STEPS)
        proposed += [each.text for each in listed]
    if predicted is not None:
        proposed += _likeliest_words(bundle, predicted[0], FROM_ENCODER if prompted else 4 * FROM_ENCODER)
    offers = {fitted: word for word in reversed(proposed) if (fitted := agreement.fitted(word.lower()))}
    taught = Taught(bundle, near.words).offers(near.words)
    own = {fitted: word for word in taught if (fitted := agreement.fitted(word))}
    if not (offers := own | offers):
        return {}

    words = [offer.lower() for offer in offers]
    parts = [_spelling(near, words), _likeness(bundle, near, words)]
    parts += [_by_encoder(bundle, predicted, words)] if predicted is not None else []
    parts += [_by_causal(prompted, near, words)] if prompted else []
    parts += [[{"filled": filled.get(word, FLOOR)} for word in offers.values()]] if filled else []
    parts += [[{"taught_whole": float(offer in own)} for offer in offers]] if own else []
    rows = ({name: value for part in row for name, value in part.items()} for row in zip(*parts, strict=True))
    return dict(zip(offers, rows, strict=True))


@torch.inference_mode()
def _predictions(bundle: Bundle, near: Selection) -> Tensor:
    """[2, V]: the encoder's log-probabilities in the word's place, and for its opposite."""
    network, tokenizer = bundle.runtime(writing=True).network, bundle.tokenizer.plain
    assert tokenizer.mask is not None
    word = near.words.lower()
    # At a sentence's start a word goes before the blank, so that the same tokens serve there as within one.
    opening = f"{near.before}And," if near.opens_sentence else near.before.rstrip()
    questions = [
        (opening, f"{near.after} In other words: {near.holding(near.words)}"),
        (f"The opposite of {word} is", "."),
    ]
    texts = [
        tokenizer.wrap([*tokenizer.encode([before])[0], tokenizer.mask, *tokenizer.encode_piece(after)])
        for before, after in questions
    ]
    check_fit(bundle, max(map(len, texts)))
    pause()
    rows = Rows.joined(texts, bundle.device)
    logits: Tensor = network.head(network.encoder.read(rows, wanted=rows.tokens == tokenizer.mask).hidden)
    return logits[:, : tokenizer.size].log_softmax(1).cpu()


def _likeliest_words(bundle: Bundle, logprobs: Tensor, count: int) -> list[str]:
    pieces = bundle.tokenizer.plain.pieces
    best = (pieces[token] for token in logprobs.topk(min(4 * count, len(logprobs))).indices.tolist())
    return [piece[1:] for piece in best if re.fullmatch(r" [^\W\d_]{2,}", piece) and piece.islower()][:count]


def _by_encoder(bundle: Bundle, predicted: Tensor, words: Sequence[str]) -> list[Features]:
    """One mask tells only of a word's first token. A longer word's figure has a weight of its own."""
    rows: list[Features] = []
    for tokens in bundle.tokenizer.plain.encode([f" {word}" for word in words]):
        in_place, opposite = predicted[:, tokens[0]].clamp(min=FLOOR).tolist()
        longer = {"several_tokens": 1.0, "first_token": in_place} if tokens[1:] else {}
        rows.append({"in_place": in_place, "opposite": opposite} | longer)
    return rows


def _prompt(near: Selection, kind: str = prompts.SYNONYMS) -> str:
    return prompts.word_prompt(near.holding(near.words), near.words, kind)


def _by_causal(prompted: Prompted, near: Selection, words: Sequence[str]) -> list[Features]:
    opposite = prompted.after(_prompt(near, prompts.ANTONYMS))  # first, so that one pass serves both
    listed = prompted.logprobs([(_prompt(near), word) for word in words])
    firsts = [tokens[0] for tokens in prompted.tokenizer.encode([f" {word}" for word in words])]
    antonyms = prompted.next_logprobs([opposite])[0, firsts].tolist()
    return [
        {
            "synonym": max(FLOOR, own[:-1].sum().item()),
            "whole": own[-1].item(),
            "antonym": max(FLOOR, antonym + own[1:-1].sum().item()),
        }
        for own, antonym in zip(listed, antonyms, strict=True)
    ]


def _likeness(bundle: Bundle, near: Selection, words: Sequence[str]) -> list[Features]:
    vectors = WordVectors(bundle).of([near.words.lower(), *words])
    return [{"likeness": cosine, "likeness_squared": cosine**2} for cosine in (vectors[1:] @ vectors[0]).tolist()]


def _spelling(near: Selection, words: Sequence[str]) -> list[Features]:
    original, around = near.words.lower(), set(map(stem, words_of(f"{near.before} {near.after}")))
    rows: list[Features] = []
    for word in words:
        first = word.split()[0]
        rows.append(
            {
                "spelled_alike": float(SequenceMatcher(None, original, word).ratio() > 0.7),
                "same_ending": float(all(first.endswith(each) == original.endswith(each) for each in ENDINGS)),
                "repeated": float(stem(first) in around),
                "function_word": float(word in FUNCTION_WORDS),
                "several_words": float(first != word),
                "letters": math.log(len(word)),
            }
        )
    return rows
