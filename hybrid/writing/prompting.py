"""A causal half that has been told a task, by a few examples or by a trained prefix, and scores or writes answers."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol, Self

import torch
from torch import Tensor

from hybrid.decoding.blanks import Constraints, Template, fill_blanks
from hybrid.decoding.pausing import pause
from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.guided.prefix import SUFFIX
from hybrid.runtime.prefix_tree import PrefixTrees
from hybrid.text.tokenizer import Tokenizer

CHOICES = 24  # the likeliest tokens of each beam, among which steering chooses
MOST_REWARD = 8.0  # nats, which no steering gives for one token
UNENDING = -5.0  # nats: an answer whose end is less likely than this is unfinished


class Task(NamedTuple):
    name: str  # its operation, and then its job
    examples: Sequence[str]  # what a model with no prefix for it reads first
    closing: str  # the token that follows each answer
    ending: str  # a pattern that starts every token which ends an answer
    barred: str  # a pattern that is in every token which an answer may not have

    @property
    def key(self) -> str:
        """The name of its trained prefix, among a model's `heads`."""
        return self.name + SUFFIX

    def shots(self, causal: Bundle, most: int) -> list[int]:
        """A start token, and as many whole examples as fit in `most` tokens."""
        tokens = list(causal.decoder_start)
        for example in causal.tokenizer.encode(self.examples):
            tokens += example if len(tokens) + len(example) <= most else []
        return tokens


class Prompted:
    """All prompts and answers are branches of one tree, so no token is run twice.

    The examples' keys and values stay in the runtime's prompt cache between requests.
    """

    def __init__(self, causal: Bundle, task: Task) -> None:
        runtime = causal.runtime(writing=True)
        self.causal, self.task, self.tokenizer, self.head = causal, task, causal.tokenizer, runtime.network.head
        self.cache = PrefixTrees(runtime, runtime.network.decoder, 1)
        self.tree = self.cache.trees[0]
        if task.key in causal.heads:
            self.root = self.cache.start_with(causal.heads[task.key])
        else:
            self.root = self.tree.add(task.shots(causal, causal.max_length // 3))[-1]
            pause()
            self.cache.states([[self.root]])

    def after(self, prompt: str, room: int = 0) -> int:
        """The node of a prompt's last token, which `room` more tokens may follow."""
        node = self.tree.add(self.tokenizer.encode([prompt])[0], self.root)[-1]
        if (needed := self.tree.positions[node] + 1 + room) > self.causal.max_length:
            raise HybridError(
                f"Rephrasing these words takes {needed:,} tokens, and {self.causal.name} reads at most "
                f"{self.causal.max_length:,}. Select fewer words."
            )
        return node

    def next_logprobs(self, nodes: Sequence[int]) -> Tensor:
        """[N, V]"""
        distinct = list(dict.fromkeys(nodes))
        table: Tensor = self.head(self.cache.states([distinct])).log_softmax(1).cpu()
        return table if len(distinct) == len(nodes) else table[[distinct.index(node) for node in nodes]]

    def logprobs(self, pairs: Sequence[tuple[str, str]]) -> list[Tensor]:
        """For each prompt and answer, the log-probability of each of the answer's tokens, and then of its end."""
        answers = [self.tokenizer.encode_piece(f" {answer}") for _, answer in pairs]
        starts = [self.after(prompt, len(answer)) for (prompt, _), answer in zip(pairs, answers, strict=True)]
        paths = [[start, *self.tree.add(answer, start)] for start, answer in zip(starts, answers, strict=True)]
        rows = {node: row for row, node in enumerate(dict.fromkeys(node for path in paths for node in path))}
        pause()
        table = self.next_logprobs(list(rows))
        ends = table[:, _tokens_that(self.tokenizer, self.task.ending)].logsumexp(1).clamp(min=2 * UNENDING)
        return [
            torch.cat([table[[rows[node] for node in path[:-1]], answer], ends[[rows[path[-1]]]]])
            for path, answer in zip(paths, answers, strict=True)
        ]


class Steering(Protocol):
    """What an answer so far is worth, in nats, besides its probability."""

    @property
    def worth(self) -> float: ...

    def following(self, pieces: Sequence[str]) -> Sequence[Self]:
        """The same, after each of these tokens."""


class Unsteered:
    worth = 0.0

    def following(self, pieces: Sequence[str]) -> Sequence[Self]:
        return [self] * len(pieces)


class Answer(NamedTuple):
    text: str
    logprob: float  # with its end, and without any steering
    ending: float  # that of its end alone


class _Beam(NamedTuple):
    node: int
    steering: Steering
    tokens: tuple[int, ...] = ()
    logprob: float = 0.0


class _SteeredSession:
    """A `Session` whose scores are the model's plus the steering's. It notes each answer that a beam could end with.

    The search normalises its scores, which would undo a penalty wherever the model is sure. So all are lowered by one
    constant, and a last column, which no beam may write, takes the probability that is left.
    """

    def __init__(self, prompted: Prompted, beams: list[_Beam], allowed: Tensor) -> None:
        self.prompted, self.beams, self.allowed = prompted, beams, allowed
        self.closers = _tokens_that(prompted.tokenizer, prompted.task.ending)
        self.children: list[dict[int, tuple[Steering, float]]] = []
        self.answers: dict[tuple[int, ...], tuple[float, float]] = {}

    def step(self, tokens: Tensor | None) -> Tensor:
        tree, pieces = self.prompted.tree, self.prompted.tokenizer.pieces
        for row, token in enumerate(() if tokens is None else tokens.tolist()):
            beam, (steering, logprob) = self.beams[row], self.children[row][token]
            [node] = tree.add([token], beam.node)
            self.beams[row] = _Beam(node, steering, (*beam.tokens, token), beam.logprob + logprob)
        logprobs = self.prompted.next_logprobs([beam.node for beam in self.beams])[:, : len(self.allowed)]
        ends = logprobs[:, self.closers].logsumexp(1).tolist()
        best, choices = (logprobs + self.allowed).topk(min(CHOICES, len(self.allowed)))

        self.children, rewards = [], []
        for beam, end, own, chosen in zip(self.beams, ends, best.tolist(), choices.tolist(), strict=True):
            following = beam.steering.following([pieces[token] for token in chosen])
            self.children.append(dict(zip(chosen, zip(following, own, strict=True), strict=True)))
            rewards.append([each.worth - beam.steering.worth for each in following])
            if beam.tokens and end > UNENDING:
                self.answers[beam.tokens] = beam.logprob + end, end
        steered = best + torch.tensor(rewards).clamp(max=MOST_REWARD - 1) - MOST_REWARD
        scores = torch.full((len(best), len(self.allowed) + 1), -torch.inf).scatter_(1, choices, steered)
        scores[:, -1] = torch.log1p(-steered.exp().sum(1))
        return scores

    def select(self, rows: Sequence[int]) -> None:
        self.beams, self.children = [self.beams[row] for row in rows], [self.children[row] for row in rows]


def answers(prompted: Prompted, prompt: str, steerings: Sequence[Steering], width: int, steps: int) -> list[Answer]:
    """What a beam search for each steering finds, at every length up to `steps` tokens, the likeliest first."""
    tokenizer, node = prompted.tokenizer, prompted.after(prompt, steps)
    allowed = _allowed(tokenizer, prompted.task.barred)
    first = allowed + torch.from_numpy(tokenizer.spaced).float().log()
    session = _SteeredSession(prompted, [_Beam(node, each) for each in steerings for _ in range(width)], allowed)
    # No beam ends inside the search, or short answers would crowd out those that say everything.
    endless = Constraints(first, allowed, 1, steps + 1, spell=lambda _: None)
    fill_blanks(session, [Template([endless], [[]])] * len(steerings), width, 1)
    found: dict[str, Answer] = {}
    for tokens, logprobs in sorted(session.answers.items(), key=lambda each: each[1], reverse=True):
        text = tokenizer.decode_piece(tokens).strip()
        found.setdefault(text, Answer(text, *logprobs))
    return list(found.values())


@lru_cache(maxsize=8)
def _tokens_that(tokenizer: Tokenizer, pattern: str) -> Tensor:
    """The ids of those that start with the pattern."""
    starts = re.compile(pattern).match
    return torch.tensor([token for token, piece in enumerate(tokenizer.pieces) if starts(piece)], dtype=torch.long)


@lru_cache(maxsize=8)
def _allowed(tokenizer: Tokenizer, barred: str) -> Tensor:
    """What is added to each token's score."""
    has = re.compile(barred).search
    return torch.from_numpy(tokenizer.writable & [not has(piece) for piece in tokenizer.pieces]).float().log()
