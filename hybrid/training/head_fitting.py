"""Fit linear heads to their questions: logistic regression, pulled towards the weights that they had."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from hybrid.writing.heads import Features, Head, Question

HELD_OUT = 0.2  # the last share of a head's questions, which chooses how strongly its weights are pulled back
PULLS = (300.0, 30.0, 3.0, 0.3, 0.03)  # 1 / the prior's variance, for what each feature adds to a logit
ITERATIONS = 150


class Fitted(NamedTuple):
    weights: dict[str, Tensor]
    questions: int
    before: float  # the held-out questions' mean loss with the weights as they were
    after: float  # and with weights that were fitted to the other questions


class _Table(NamedTuple):
    """Questions with N rows in all, whose features have D numbers."""

    values: Tensor  # [N, D]
    labels: Tensor  # [N]
    question: Tensor  # [N], counted from 0

    def part(self, rows: Tensor) -> "_Table":
        return _Table(self.values[rows], self.labels[rows], self.question[rows] - self.question[rows][0])

    def loss(self, weights: Tensor, ranks: bool) -> Tensor:
        """Summed over the questions."""
        logits = self.values @ weights
        if not ranks:
            return F.binary_cross_entropy_with_logits(logits, self.labels, reduction="sum")
        zeros = logits.new_zeros(int(self.question[-1]) + 1)
        highest = zeros.scatter_reduce(0, self.question, logits.detach(), "amax", include_self=False)
        logits = logits - highest[self.question]
        totals = zeros.index_add(0, self.question, logits.exp())
        shares = self.labels / zeros.index_add(0, self.question, self.labels)[self.question]
        return totals.log().sum() - shares @ logits


def fit(questions: Sequence[Question], weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A model's `heads`, with new weights for those that the questions ask."""
    fitted = fit_each(questions, weights).values()
    return dict(weights) | {key: weight for each in fitted for key, weight in each.weights.items()}


def fit_each(questions: Sequence[Question], weights: Mapping[str, Tensor]) -> dict[str, Fitted]:
    """By the head's name. A ranking with no right row teaches nothing, and a head needs two questions at least."""
    by_head = defaultdict(list)
    for each in questions:
        if each.rows and (any(each.labels) or not each.head.ranks):
            by_head[each.head.name].append(each)
    return {name: _fit_head(own[-1].head, own, weights) for name, own in by_head.items() if len(own) > 1}


@torch.inference_mode(False)
@torch.enable_grad()
def _fit_head(head: Head, questions: Sequence[Question], trained: Mapping[str, Tensor]) -> Fitted:
    rows = [row for each in questions for row in each.rows]
    shapes = {feature: getattr(value, "shape", torch.Size()) for row in rows for feature, value in row.items()}
    table = _Table(
        torch.cat([_column(rows, feature, shape) for feature, shape in shapes.items()], 1),
        torch.tensor([label for each in questions for label in each.labels], dtype=torch.float32),
        torch.tensor([number for number, each in enumerate(questions) for _ in each.rows]),
    )
    sizes = [shape.numel() for shape in shapes.values()]
    start = torch.cat(
        [torch.zeros(size) + head.weight(trained, name) for name, size in zip(shapes, sizes, strict=True)]
    )
    # A step of 1 in any feature's scaled weights moves the logits by about 1, whatever its units and its size.
    spread = table.values.std(0)
    is_flag = ((table.values == 0) | (table.values == 1)).all(0)  # a rare one's small spread would leave it unbridled
    spread = spread.where((spread > 1e-6) & ~is_flag, 0.5)
    scale = spread * torch.tensor(sizes).repeat_interleave(torch.tensor(sizes)).sqrt()

    held = max(1, round(HELD_OUT * len(questions)))
    is_held = table.question >= len(questions) - held
    rest, held_out = table.part(~is_held), table.part(is_held)
    before = float(held_out.loss(start, head.ranks)) / held
    losses = {
        pull: float(held_out.loss(_solve(rest, start, scale, pull, head.ranks), head.ranks)) / held for pull in PULLS
    }
    pull = min(losses, key=losses.__getitem__)
    if losses[pull] >= before:
        return Fitted({}, len(questions), before, before)
    found = _solve(table, start, scale, pull, head.ranks).split(sizes)
    weights = {head.key(name): each.view(shapes[name]).clone() for name, each in zip(shapes, found, strict=True)}
    return Fitted(weights, len(questions), before, losses[pull])


def _column(rows: Sequence[Features], feature: str, shape: torch.Size) -> Tensor:
    if not shape:
        return torch.tensor([float(row.get(feature, 0.0)) for row in rows])[:, None]
    absent = torch.zeros(shape)
    return torch.stack([torch.as_tensor(row.get(feature, absent)).float().cpu() for row in rows])


def _solve(table: _Table, start: Tensor, scale: Tensor, pull: float, ranks: bool) -> Tensor:
    change = torch.zeros_like(start, requires_grad=True)
    optimizer = torch.optim.LBFGS([change], max_iter=ITERATIONS, history_size=20, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        loss = table.loss(start + change / scale, ranks) + pull / 2 * change.square().sum()
        loss.backward()
        return loss

    optimizer.step(closure)
    return (start + change / scale).detach()
