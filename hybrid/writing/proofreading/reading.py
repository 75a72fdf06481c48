"""What a model makes of a word and of its candidates: at a glance, and then with the word hidden."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from tokenizers import Encoding
from torch import Tensor

from hybrid.decoding.pausing import pause
from hybrid.inference.running import in_batches
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.guided.window import Window
from hybrid.nn.rows import Rows
from hybrid.objectives import Example, pack
from hybrid.runtime.prefix_tree import PrefixTrees
from hybrid.runtime.prompt_cache import shared_length

AROUND = 12  # tokens that are read on each side of a hidden word
ONWARD = 4  # tokens after a word that a causal model reads


class Choice(NamedTuple):
    """A word of a sentence, and what might stand there instead."""

    sentence: str
    start: int
    end: int
    others: Sequence[str]


class Glance(NamedTuple):
    """Of a word and one candidate, from a pass with nothing hidden."""

    doubt: float  # the log-odds against the word's least expected token
    logprob: float | None  # of the candidate's first token that differs, among all but the one that stands there
    tokens: int  # of the word
    candidate_tokens: int


class Reading(NamedTuple):
    """The log-probabilities of the tokens in which a word and a candidate differ, each hidden in its place."""

    word: list[float]
    candidate: list[float]


class Onward(NamedTuple):
    """How much likelier a causal model finds the text with a candidate than with the word, in nats."""

    word: float  # the log-probability of the word's own tokens, from where the two differ
    candidate: float
    gains: list[float]  # for each token after them


class _Gap(NamedTuple):
    before: tuple[int, ...]
    hidden: tuple[int, ...]
    after: tuple[int, ...]


@torch.inference_mode()
def glance(bundle: Bundle, choices: Sequence[Choice]) -> list[list[Glance]]:
    """A masked model was trained to mend swapped tokens too, so it has an opinion of those that it can see."""
    tokenizer = bundle.tokenizer.plain
    by_sentence: dict[str, list[Choice]] = {}
    for choice in choices:
        by_sentence.setdefault(choice.sentence, []).append(choice)
    encodings = {each: tokenizer.backend.encode(each, add_special_tokens=False) for each in by_sentence}

    def read(sentences: list[str]) -> list[list[list[Glance]]]:
        documents = [tokenizer.wrap(encodings[sentence].ids) for sentence in sentences]
        hidden = bundle.runtime(writing=True).network.encoder.read(Rows.joined(documents, bundle.device)).hidden[0]
        states = [each[len(tokenizer.opening) :] for each in hidden.split(list(map(len, documents)))]
        return [
            _glances(bundle, encodings[sentence], each, by_sentence[sentence])
            for sentence, each in zip(sentences, states, strict=True)
        ]

    results = in_batches(list(by_sentence), lambda sentence: len(encodings[sentence].ids), read)
    remaining = dict(zip(by_sentence, map(iter, results), strict=True))
    return [next(remaining[choice.sentence]) for choice in choices]


def _glances(bundle: Bundle, encoding: Encoding, hidden: Tensor, choices: Sequence[Choice]) -> list[list[Glance]]:
    """For the choices of one sentence, whose tokens have the states `hidden`."""
    tokens, offsets, tokenizer = encoding.ids, encoding.offsets, bundle.tokenizer.plain
    logprobs = _logprobs(bundle, hidden[: len(tokens)])
    own = logprobs[range(len(tokens)), tokens]
    logprobs[range(len(tokens)), tokens] = -torch.inf
    rest = logprobs.logsumexp(1)
    doubts, table = (rest - own).tolist(), (logprobs - rest[:, None]).numpy()

    glances = []
    for sentence, start, end, others in choices:
        places = [at for at, (first, last) in enumerate(offsets) if first < end and last > start]
        doubt, found = max(doubts[at] for at in places), []
        for other in tokenizer.encode([" " * sentence[:start].endswith(" ") + each for each in others]):
            shared = min(shared_length(other, tokens[places[0] :]), len(places) - 1, len(other) - 1)
            # One of the two may be the other's start, as "dog" is of "dog's". This pass can't tell those apart.
            logprob = None if other[shared] == tokens[places[shared]] else float(table[places[shared], other[shared]])
            found.append(Glance(doubt, logprob, len(places), len(other)))
        glances.append(found)
    return glances


@torch.inference_mode()
def read_hidden(bundle: Bundle, choices: Sequence[Choice]) -> list[list[Reading]]:
    """A reading for each candidate of each choice."""
    tokenizer = bundle.tokenizer.plain if bundle.has_mlm_head else bundle.tokenizer
    pairs = []
    for sentence, start, end, others in choices:
        typed, *mended = tokenizer.encode([sentence, *(sentence[:start] + each + sentence[end:] for each in others)])
        pairs.append([_differing(typed, each) for each in mended])
    gaps = list(dict.fromkeys(gap for each in pairs for pair in each for gap in pair))
    logprobs = dict(zip(gaps, (_masked if bundle.has_mlm_head else _written)(bundle, gaps), strict=True))
    return [[Reading(logprobs[word], logprobs[other]) for word, other in each] for each in pairs]


@torch.inference_mode()
def read_onward(causal: Bundle, choices: Sequence[Choice]) -> list[list[Onward]]:
    """A masked model is told how many tokens a gap has, so only a causal one can weigh "its" against "it's" fairly."""
    return [each for _, own in groupby(choices, lambda each: each.sentence) for each in _onward(causal, list(own))]


def _onward(causal: Bundle, choices: Sequence[Choice]) -> list[list[Onward]]:
    """The choices of one sentence are branches of one tree, so that its start is read once."""
    pause()
    runtime, tokenizer = causal.runtime(writing=True), causal.tokenizer
    network, window = runtime.network, Window(tokenizer, runtime.network.first, causal.max_length)
    pairs = []
    for sentence, start, end, others in choices:
        typed, *mended = tokenizer.encode([sentence, *(sentence[:start] + each + sentence[end:] for each in others)])
        pairs.append([_differing(typed, each, window.room // 2, ONWARD) for each in mended])

    cache, nodes = PrefixTrees(runtime, network.decoder, 1), {}
    for gap in sorted(
        {gap for each in pairs for pair in each for gap in pair}, key=lambda gap: (-len(gap.before), gap)
    ):
        tokens = [*window.opening, *gap.before, *gap.hidden, *gap.after]
        nodes[gap] = cache.trees[0].add(tokens[:-1])[-len(gap.hidden) - len(gap.after) :]
    rows = {node: row for row, node in enumerate(sorted({node for each in nodes.values() for node in each}))}
    table = _logprobs(causal, cache.states([list(rows)]))
    logprobs = {gap: table[[rows[node] for node in own], gap.hidden + gap.after] for gap, own in nodes.items()}

    def compare(word: _Gap, other: _Gap) -> Onward:
        (first, after_first), (second, after_second) = (
            logprobs[gap].split([len(gap.hidden), len(gap.after)]) for gap in (word, other)
        )
        return Onward(float(first.sum()), float(second.sum()), (after_second - after_first).tolist())

    return [[compare(*pair) for pair in each] for each in pairs]


def _differing(first: list[int], second: list[int], left: int = AROUND, right: int = AROUND) -> tuple[_Gap, _Gap]:
    """The tokens in which two texts differ, with so many on each side. Each keeps a token at least."""
    shortest = min(len(first), len(second))
    start = min(shared_length(first, second), shortest - 1)
    tail = min(shared_length(first[::-1], second[::-1]), shortest - 1 - start)
    before, after = tuple(first[:start][-left:]), tuple(first[len(first) - tail :][:right])
    one, other = (_Gap(before, tuple(each[start : len(each) - tail]), after) for each in (first, second))
    return one, other


def _masked(bundle: Bundle, gaps: Sequence[_Gap]) -> list[list[float]]:
    """By the encoder. Gaps of one length in one place share a pass."""
    tokenizer = bundle.tokenizer.plain
    assert tokenizer.mask is not None
    sharing: dict[tuple[int, ...], list[_Gap]] = {}
    for gap in gaps:
        text = tokenizer.wrap([*gap.before, *[tokenizer.mask] * len(gap.hidden), *gap.after])
        sharing.setdefault(tuple(text), []).append(gap)

    def read(texts: list[tuple[int, ...]]) -> list[dict[_Gap, list[float]]]:
        rows, encoder = Rows.joined(texts, bundle.device), bundle.runtime(writing=True).network.encoder
        logprobs = _logprobs(bundle, encoder.read(rows, wanted=rows.tokens == tokenizer.mask).hidden)
        tables = logprobs.split([len(sharing[text][0].hidden) for text in texts])
        return [
            {gap: table[range(len(table)), gap.hidden].tolist() for gap in sharing[text]}
            for text, table in zip(texts, tables, strict=True)
        ]

    answers = {gap: each for answered in in_batches(list(sharing), len, read) for gap, each in answered.items()}
    return [answers[gap] for gap in gaps]


def _written(bundle: Bundle, gaps: Sequence[_Gap]) -> list[list[float]]:
    """By a decoder, as its fill. What it writes after the fill is one more entry."""

    def read(batch: list[tuple[Example, int, int]]) -> list[list[float]]:
        network, answers = bundle.runtime(writing=True).network, []
        for example, start, end in batch:
            inputs = {name: each.to(bundle.device) for name, each in pack([example]).items()}
            logprobs = network.logprobs(**inputs).tolist()
            answers.append([*logprobs[start : end - 1], sum(logprobs[end - 1 :])])
        return answers

    examples = []
    for before, hidden, after in gaps:
        start = len(bundle.format.literals([before, after])[0])
        examples.append((bundle.format.example([before, after], [hidden]), start, start + len(hidden)))
    return in_batches(examples, lambda each: len(each[0].source), read)


def _logprobs(bundle: Bundle, hidden: Tensor) -> Tensor:
    logits: Tensor = bundle.runtime(writing=True).network.head(hidden)
    return logits.float().log_softmax(1).cpu()
