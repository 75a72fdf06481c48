"""The training loop, its data and its checkpoints."""

from hybrid.training.pretraining import Run, first_passages, prepare, pretrain

__all__ = ["Run", "first_passages", "prepare", "pretrain"]
