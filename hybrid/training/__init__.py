"""The training loop, its data and its checkpoints."""

from hybrid.training.pretraining import Run, prepare, pretrain

__all__ = ["Run", "prepare", "pretrain"]
