"""What the halves of a pairing make of whole fills in their places, for `rank.py` to weigh."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from hybrid.decoding.pausing import pause
from hybrid.inference.running import CHARACTERS_A_TOKEN
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.guided.window import Window
from hybrid.nn.rows import Rows
from hybrid.runtime.prefix_tree import PrefixTrees
from hybrid.runtime.prompt_cache import shared_length
from hybrid.text.blanks import Blanked
from hybrid.text.tokenizer import Tokenizer

ENCODER_FLOOR, CAUSAL_FLOOR = -12.0, -14.0  # nats for a token, so that no one surprise decides
BATCH = 64

# Tokens that the encoder reads on each side. Fills of one length share the first pass, so it can afford more.
AROUND_FILL, AROUND_NEIGHBOURS = 32, 14


class Reading(NamedTuple):
    """A causal model's log-probabilities."""

    fill: list[float]
    following: list[tuple[str, float]]  # each with its token's text


class _Question(NamedTuple):
    tokens: tuple[int, ...]
    hidden: tuple[int, ...]  # places


def encoder_logprobs(bundle: Bundle, text: Blanked, candidates: Sequence[Sequence[str]]) -> Tensor:
    """[N, 3]: the log-probabilities of each candidate's fills and of their neighbours, and its number of tokens.

    The decoder starts a fill without knowing its length. The encoder is asked what it was pretrained on: how likely the
    fill is at its own length, and how likely the tokens on each side are with the fill in place. A blank whose
    surroundings are the same in all the candidates is left out.
    """
    tokenizer, blanks = bundle.tokenizer.plain, range(text.count)
    asked = [[_questions(tokenizer, text, fills, at) for fills in candidates] for at in blanks]
    asked = [pairs for pairs in asked if len(set(pairs)) > 1]
    answers = _answers(bundle, [question for pairs in asked for pair in pairs for question in pair])
    table = [[(answers[fill], answers[beside], len(fill.hidden)) for fill, beside in pairs] for pairs in asked]
    return torch.tensor(table, dtype=torch.float64).view(len(asked), len(candidates), 3).sum(0)


def _questions(tokenizer: Tokenizer, text: Blanked, fills: Sequence[str], at: int) -> tuple[_Question, _Question]:
    reach = CHARACTERS_A_TOKEN * AROUND_FILL
    before, after = text.only(at, fills).pieces
    before, after = before[-reach:], after[:reach]
    left, opening = tokenizer.encode([before.removesuffix(" "), fills[at]])
    fill = tokenizer.encode_piece(" " * before.endswith(" ") + fills[at]) if before else opening
    right = tokenizer.encode_piece(after)

    def question(around: int, hidden: Sequence[int]) -> _Question:
        tokens, start = (*left[-around:], *fill, *right[:around]), len(left[-around:])
        return _Question(tokens, tuple(start + place for place in hidden if 0 <= start + place < len(tokens)))

    return question(AROUND_FILL, range(len(fill))), question(AROUND_NEIGHBOURS, (-1, len(fill)))


@torch.inference_mode()
def _answers(bundle: Bundle, questions: Sequence[_Question]) -> dict[_Question, float]:
    """Each question's hidden tokens' log-probability. Fills of one length share a pass."""
    network, tokenizer, answers = bundle.runtime(writing=True).network, bundle.tokenizer, {}
    assert tokenizer.mask is not None
    sharing: dict[tuple[int, ...], list[_Question]] = {}
    for question in questions:
        masked = [tokenizer.mask if at in question.hidden else token for at, token in enumerate(question.tokens)]
        sharing.setdefault(tuple(tokenizer.wrap(masked)), []).append(question)
    for start in range(0, len(sharing), BATCH):
        pause()
        texts = list(sharing)[start : start + BATCH]
        rows = Rows.joined(texts, bundle.device)
        logprobs = network.head(network.encoder.read(rows, wanted=rows.tokens == tokenizer.mask).hidden).log_softmax(1)
        for text, table in zip(texts, logprobs.split([text.count(tokenizer.mask) for text in texts]), strict=True):
            for question in sharing[text]:
                true = [question.tokens[at] for at in question.hidden]
                answers[question] = table[range(len(true)), true].clamp(min=ENCODER_FLOOR).sum().item()
    return answers


def causal_readings(
    causal: Bundle, text: Blanked, candidates: Sequence[Sequence[str]], reach: int, cache: PrefixTrees | None = None
) -> list[Reading]:
    """The log-probabilities of each candidate's fills, and of up to `reach` tokens after each of those.

    What all the candidates start with isn't counted, nor is a blank whose fill they all agree on. The search's own
    `cache` saves reading the fills again.
    """
    readings = [Reading([], []) for _ in candidates]
    for at in range(text.count):
        if len({fills[at] for fills in candidates}) > 1:
            pause()
            for whole, part in zip(readings, _read_blank(causal, text, candidates, at, reach, cache), strict=True):
                whole.fill.extend(part.fill)
                whole.following.extend(part.following)
    return readings


def causal_logprobs(causal: Bundle, text: Blanked, candidates: Sequence[Sequence[str]], reach: int) -> Tensor:
    """[N, 2]: the sums of those."""
    readings = causal_readings(causal, text, candidates, reach)
    sums = [[sum(each.fill), sum(logprob for _, logprob in each.following)] for each in readings]
    return torch.tensor(sums, dtype=torch.float64)


@torch.inference_mode()
def _read_blank(
    causal: Bundle, text: Blanked, candidates: Sequence[Sequence[str]], at: int, reach: int, cache: PrefixTrees | None
) -> list[Reading]:
    runtime, tokenizer = causal.runtime(writing=True), causal.tokenizer
    window, network = Window(tokenizer, runtime.network.first, causal.max_length), runtime.network
    before = text.only(at, candidates[0]).pieces[0]  # the best one's earlier fills, so that all share a prefix
    after = "".join(tokenizer.spellings(text.pieces[at + 1][: 32 * reach])[:reach])
    after = after or "\n" * (at == text.count - 1)  # a text that ends could end its paragraph
    filled = tokenizer.encode([before + fills[at] for fills in candidates])
    whole = tokenizer.encode([before + fills[at] + after for fills in candidates])

    shared = shared_length(*whole, *filled)
    left_out = max(window.start(shared), max(map(len, whole)) - window.room)
    first = len(window.opening) + max(0, shared - left_out)  # the first token that is counted
    sequences = [[*window.opening, *tokens[left_out:]] for tokens in whole]
    cache = cache or PrefixTrees(runtime, network.decoder, 1)
    nodes = [cache.trees[0].add(tokens[:-1])[first - 1 :] for tokens in sequences]
    distinct = sorted({node for each in nodes for node in each})
    if not distinct:
        return [Reading([], []) for _ in candidates]
    table = network.head(cache.states([distinct])).log_softmax(1).cpu()

    readings = []
    for own, tokens, with_fill, with_after in zip(nodes, sequences, filled, whole, strict=True):
        logprobs = table[[distinct.index(node) for node in own], tokens[first:]].clamp(min=CAUSAL_FLOOR).tolist()
        in_fill = max(0, len(own) - (len(with_after) - len(with_fill)))
        pieces = [tokenizer.pieces[token] for token in tokens[first + in_fill :]]
        readings.append(Reading(logprobs[:in_fill], list(zip(pieces, logprobs[in_fill:], strict=True))))
    return readings
