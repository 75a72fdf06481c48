"""Beam search, or sampling, over the blanks of a text, all together.

A target is fixed literals with a blank between each two. A beam either copies a literal or stands in a blank, where
it may write a token or close the blank by starting the next literal. So no blank is skipped or overrun.
"""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import torch
from torch import Tensor

from hybrid.decoding.pausing import pause
from hybrid.decoding.session import Session
from hybrid.runtime.transfer import send

Tokens = tuple[int, ...]

TOP_K = 20  # the tokens that a draw chooses among
STRAGGLERS = 2  # spare draws that aren't waited for: a step of so few rows costs nearly as much as a full one


@dataclass(frozen=True)
class Constraints:
    """What may stand in a blank."""

    first: Tensor  # [V] on the CPU, added to the scores of its first token: −inf bars one
    later: Tensor  # the same for its other tokens
    min_tokens: int
    max_tokens: int  # with choices, those of the longest
    spell: Callable[[Tokens], str | None]  # a fill's text, or None if these tokens can't end a fill
    choices: dict[Tokens, str] | None = None  # if given, the only fills allowed
    echo: Tokens = ()  # a run of tokens that its fill may not hold
    viable: Callable[[Tokens, Iterable[int]], Iterable[int]] = lambda _, tokens: tokens  # those that may come next
    narrow: bool = False  # whether so few tokens may be viable that the whole vocabulary must be tried
    penalty: Callable[[Tokens], float] = lambda _: 0.0  # nats by which a draw shuns the last of these tokens


@dataclass(frozen=True)
class Template:
    blanks: Sequence[Constraints]
    literals: Sequence[Sequence[int]]  # the one after each blank
    other_ending: int | None = None  # closes the last blank as its literal does
    temperature: float = 0.0  # above 0, each beam is a sample of its own
    seed: int | None = None
    enough: int | None = None  # the fills that are needed. Others are spares, and are given up when they fall behind
    margin: float = math.inf  # by this many nats from the best

    @cached_property
    def steps(self) -> int:
        return sum(blank.max_tokens for blank in self.blanks) + sum(map(len, self.literals))


@dataclass(frozen=True)
class Beam:
    logprob: float = 0.0
    fills: tuple[str, ...] = ()  # of the blanks that it has closed
    open: Tokens = ()  # the tokens of the blank that it stands in
    copying: Sequence[int] = ()  # what is left of the literal that it stands in
    token: int = 0  # its latest
    spelling: tuple[Tokens, ...] = ()  # the tokens of its `fills`


class Finished(NamedTuple):
    fills: tuple[str, ...]
    logprob: float  # of all their spellings together
    spellings: dict[tuple[Tokens, ...], float]  # those that were found, each with its own


@dataclass
class _Search:
    template: Template
    live: list[Beam]
    rng: random.Random
    found: dict[tuple[str, ...], float] = field(default_factory=dict)
    spellings: dict[tuple[str, ...], dict[tuple[Tokens, ...], float]] = field(default_factory=dict)

    def finish(self, beam: Beam) -> None:
        """Two draws may be the same tokens, and then count once."""
        known = self.spellings.setdefault(beam.fills, {})
        if beam.spelling not in known:
            known[beam.spelling] = beam.logprob
            self.found[beam.fills] = _add(self.found.get(beam.fills, -math.inf), beam.logprob)

    def best(self, top: int) -> list[Finished]:
        ranked = sorted(self.found.items(), key=lambda entry: -entry[1])[:top]
        return [Finished(fills, logprob, self.spellings[fills]) for fills, logprob in ranked]


@torch.inference_mode()
def fill_blanks(session: Session, templates: Sequence[Template], width: int, top: int) -> list[list[Finished]]:
    """For each template, its `top` fills with their log-probabilities. Fills that spell the same strings add up."""
    searches = everything = [
        _Search(each, [Beam()] * (width if each.temperature else 1), random.Random(each.seed)) for each in templates
    ]
    tokens = None
    while searches:
        pause()
        logits = session.step(tokens)
        scores = logits.log_softmax(1).cpu()  # one wait for the device, where each beam would make several
        rows, going = [], []
        for index, each in enumerate(searches):
            first = index * width
            own = scores[first : first + width]
            parents = _draw(each, own) if each.template.temperature else _advance(each, own, width, top)
            if parents:
                # A search with fewer beams than its width repeats one, whose scores nobody reads.
                rows += [first + parent for parent in (parents * width)[:width]]
                going.append(each)
        if searches := going:
            session.select(rows)
            written = [beam.token for each in searches for beam in (each.live * width)[:width]]
            tokens = send(written, logits.device)
    return [each.best(top) for each in everything]


def _advance(search: _Search, scores: Tensor, width: int, top: int) -> list[int]:
    """Take one step. Gives the parent of each beam that is still worth following."""
    options = [
        (child, parent)
        for parent, beam in enumerate(search.live)
        for child in _children(beam, scores[parent], search.template, width)
        if child.logprob > -math.inf
    ]
    unfinished = []
    for beam, parent in sorted(options, key=lambda option: -option[0].logprob):
        if beam.copying or len(beam.fills) < len(search.template.blanks):
            unfinished.append((beam, parent))
        else:
            search.finish(beam)
    # Scores only fall, so a beam that is already behind the last fill wanted can't catch up.
    best = search.best(top)
    bar = best[-1].logprob if len(best) == top else -math.inf
    if (enough := search.template.enough) and len(best) >= enough:
        bar = max(bar, min(best[enough - 1].logprob, best[0].logprob - search.template.margin))
    kept = [option for option in unfinished[:width] if option[0].logprob > bar]
    search.live = [beam for beam, _ in kept]
    return [parent for _, parent in kept]


def _draw(search: _Search, scores: Tensor) -> list[int]:
    """Take one step at random in each beam. Gives the parent of each that goes on."""
    template, going = search.template, []
    for parent, beam in enumerate(search.live):
        children = [each for each in _children(beam, scores[parent], template, TOP_K) if each.logprob > -math.inf]
        if not children:
            continue
        scored = [(each.logprob - _penalty(each, template)) / template.temperature for each in children]
        best = max(scored)
        [child] = search.rng.choices(children, [math.exp(score - best) for score in scored])
        if child.copying or len(child.fills) < len(template.blanks):
            going.append((child, parent))
        else:
            search.finish(child)
    if going and template.enough:
        ranked = sorted([*search.found.values(), *(beam.logprob for beam, _ in going)], reverse=True)
        bar = min(ranked[0] - template.margin, ranked[: template.enough][-1])
        going = [(beam, parent) for beam, parent in going if beam.logprob >= bar]
        if template.margin < math.inf and len(search.found) >= template.enough and len(going) <= STRAGGLERS:
            going = []
    search.live = [beam for beam, _ in going]
    return [parent for _, parent in going]


def _penalty(beam: Beam, template: Template) -> float:
    return template.blanks[len(beam.fills)].penalty(beam.open) if beam.open else 0.0


def _children(beam: Beam, scores: Tensor, template: Template, width: int) -> Iterator[Beam]:
    if beam.copying:
        token = beam.copying[0]
        yield replace(beam, logprob=beam.logprob + scores[token].item(), copying=beam.copying[1:], token=token)
        return
    index, count = len(beam.fills), len(beam.open)
    blank, literal = template.blanks[index], template.literals[index]

    tokens: list[int] = []
    if blank.choices:
        fill = blank.choices.get(beam.open)
        tokens = sorted({each[count] for each in blank.choices if each[:count] == beam.open and len(each) > count})
    else:
        fill = blank.spell(beam.open) if count >= blank.min_tokens else None
        tokens = _next_tokens(beam.open, scores, blank, width) if count < blank.max_tokens else []
    for token, score in zip(tokens, scores[tokens].tolist(), strict=True):
        yield replace(beam, logprob=beam.logprob + score, open=(*beam.open, token), token=token)

    if fill is None:
        return
    closed = Beam(beam.logprob, (*beam.fills, fill), spelling=(*beam.spelling, beam.open))
    if not literal:  # the next blank follows at once
        yield from _children(closed, scores, template, width)
    else:
        score = scores[literal[0]].item()
        if template.other_ending is not None and index == len(template.blanks) - 1:
            score = _add(score, scores[template.other_ending].item())
        yield replace(closed, logprob=beam.logprob + score, copying=literal[1:], token=literal[0])


def _next_tokens(written: Tokens, scores: Tensor, blank: Constraints, width: int) -> list[int]:
    """The likeliest `width` that may follow in a blank."""
    mask = blank.later if written else blank.first
    allowed, best = (scores[: len(mask)] + mask).topk(len(mask) if blank.narrow else min(4 * width, len(mask)))
    tokens = blank.viable(written, best[allowed > -math.inf].tolist())
    if blank.echo:  # where the target repeats the text, writing the words after a blank would only mimic closing it
        tokens = (token for token in tokens if (*written, token)[-len(blank.echo) :] != blank.echo)
    if len(written) == blank.max_tokens - 1:
        tokens = (token for token in tokens if blank.spell((*written, token)))
    return list(islice(tokens, width))


def _add(a: float, b: float) -> float:
    """log(exp(a) + exp(b))"""
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))
