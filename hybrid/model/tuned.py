"""An encoder with what a task puts on top of it, and that task's loss."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.model.layers import Dropout
from hybrid.model.masked import Masked
from hybrid.model.network import IGNORED, Network, Output
from hybrid.model.pooling import Pooling
from hybrid.model.rows import Rows

SHARPNESS = 20.0  # cosines are multiplied by this before their softmax, as in sentence-transformers


class Headless(Masked):
    """Another network's encoder, shared with it, and no head that predicts words."""

    def __init__(self, network: Network, mask: int) -> None:
        Network.__init__(self)
        assert network.encoder is not None
        self.config, self.mask = network.encoder.config, mask
        self.encoder, self.decoder = network.encoder, None


class TaskHead(nn.Module):
    """A regression's outputs are times `scale` plus `shift`, so that it learns numbers of any size alike."""

    def __init__(
        self, dense: nn.Linear | None, activation: Callable[[Tensor], Tensor], norm: nn.Module | None, out: nn.Linear
    ) -> None:
        super().__init__()
        self.dense, self.activation, self.norm, self.out = dense, activation, norm or nn.Identity(), out
        self.dropout, self.scale, self.shift = Dropout(0.0), 1.0, 0.0

    def forward(self, hidden: Tensor) -> Tensor:
        x = hidden.float() if self.dense is None else self.norm(self.activation(self.dense(hidden.float())).float())
        return self.out(self.dropout(x)).float() * self.scale + self.shift


class Headed(Headless):
    """Scores each text (`classify`), or each token (`tag`, `answer` and `detect`).

    A target is a text's class or number, each token's class, or the places of an answer's first and last tokens.
    """

    def __init__(self, masked: Masked, task: str, head: TaskHead, pooling: str, separator: int | None) -> None:
        """The tokens after a text's first `separator` are of the second type. None is for models with only one."""
        super().__init__(masked, masked.mask)
        self.task, self.task_head, self.separator = task, head, separator
        self.pool = Pooling(self.config.width, [pooling])

    def logits(self, source: Tensor, lengths: Tensor) -> Tensor:
        """[N, C] for `classify`, and otherwise [S, C]."""
        rows, types = Rows.packed(source, lengths), None
        if self.separator is not None:
            before = F.pad((source == self.separator).cumsum(0), (1, 0))
            types = (before[:-1] > before[rows.start]).long()
        hidden = self.encoder.read(rows, types=types).hidden[0]
        return self.task_head(self.pool(hidden, lengths) if self.task == "classify" else hidden)

    def forward(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Output:
        logits, count = self.logits(source, source_lengths), (target != IGNORED).sum()
        if target.is_floating_point():
            loss = F.mse_loss(logits[:, 0], target) / self.task_head.scale**2
            return Output(loss, target_lengths.sum())
        if self.task == "answer":
            # Each text's first and last token are chosen from the whole row, with the other texts hidden.
            ends = source_lengths.cumsum(0)[:, None, None]
            starts, columns = ends - source_lengths[:, None, None], torch.arange(len(source), device=source.device)
            logits = logits.T.where((starts <= columns) & (columns < ends), -torch.inf).flatten(0, 1)
            target = (target + starts.expand(-1, 2, 1).flatten()).where(target != IGNORED, IGNORED)
        return Output(F.cross_entropy(logits, target, reduction="sum") / count.clamp(min=1), count)


class Matching(Headless):
    """Learns to embed each source nearer its own target than the others of its batch (Henderson et al. 2017)."""

    def __init__(self, masked: Masked, pooling: Pooling, skip: int) -> None:
        super().__init__(masked, masked.mask)
        self.pooling, self.skip = pooling, skip

    def forward(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Output:
        lengths = torch.cat([source_lengths, target_lengths])
        hidden = self.encoder.read(Rows.packed(torch.cat([source, target]), lengths)).hidden[0]
        with torch.autocast(hidden.device.type, enabled=False):  # cosines near 1 differ in bits that bf16 lacks
            sources, targets = F.normalize(self.pooling(hidden, lengths, self.skip), dim=1).chunk(2)
            logits = SHARPNESS * sources @ targets.T
        own = torch.arange(len(logits), device=logits.device)
        return Output(F.cross_entropy(logits, own), own.new_full((), len(own)))
