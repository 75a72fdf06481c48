"""Beam search for free text. It makes the same choices as transformers' does."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import torch

from hybrid.decoding.largest import topk
from hybrid.decoding.pausing import pause
from hybrid.decoding.rules import Hypothesis, Rules
from hybrid.decoding.session import Session
from hybrid.runtime.transfer import send


@dataclass
class _Search:
    hypothesis: Hypothesis
    live: list[Hypothesis]
    totals: list[float]
    finished: list[tuple[float, Hypothesis]] = field(default_factory=list)


@torch.inference_mode()
def search(session: Session, hypotheses: Sequence[Hypothesis], rules: Rules, steps: int) -> Iterator[None]:
    """Add the best run of up to `steps` tokens to each hypothesis, and yield, as `sample` does after each token."""
    settings, width = rules.settings, rules.settings.beams
    searches = [
        _Search(hypothesis, [hypothesis] * width, [0.0] + [-torch.inf] * (width - 1)) for hypothesis in hypotheses
    ]
    kept_each_step = max(2, 1 + len(rules.ends)) * width  # so that enough go on, however many end
    tokens = None
    for length in range(1, steps + 1):
        pause()
        scores = session.step(tokens)
        rules.apply(torch.log_softmax(scores, 1, out=scores), [beam for each in searches for beam in each.live])
        scores, candidates = topk(scores, kept_each_step)
        scores += send([each.totals for each in searches], scores.device, scores.dtype).view(-1, 1)
        totals, picks = scores.view(len(searches), -1).topk(kept_each_step)
        parents, children = picks // scores.shape[1], candidates.view(len(searches), -1).gather(1, picks)
        # One wait for the device. A float32 holds any row or token exactly.
        ranked = torch.stack([totals, parents.float(), children.float()], 2).tolist()
        norm = length**settings.length_penalty

        rows, going = [], []
        for index, (each, options) in enumerate(zip(searches, ranked, strict=True)):
            kept: list[tuple[float, Hypothesis, int]] = []
            for rank, (total, *pick) in enumerate(options):
                if len(kept) == width:  # and so rank >= width
                    break
                row, token = map(int, pick)
                parent, ends = each.live[row], token in rules.ends
                child = replace(parent, done=True) if ends else replace(parent, tokens=[*parent.tokens, token])
                if (ends or length == steps) and rank < width:
                    each.finished.append((total / norm, child))
                elif not ends and len(kept) < width:
                    kept.append((total, child, index * width + row))
            each.finished = sorted(each.finished, key=lambda entry: -entry[0])[:width]
            full = len(each.finished) == width
            if length == steps or (full and (settings.early_stopping or kept[0][0] / norm <= each.finished[-1][0])):
                best = each.finished[0][1]
                each.hypothesis.tokens, each.hypothesis.done = best.tokens, best.done
            else:
                each.totals, each.live, its_rows = map(list, zip(*kept, strict=True))
                rows += its_rows
                going.append(each)
        if not (searches := going):
            break
        session.select(rows)
        tokens = send([beam.tokens[-1] for each in searches for beam in each.live], scores.device)
    yield
