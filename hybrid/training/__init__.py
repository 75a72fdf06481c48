"""Pretraining: the loop, its data and its checkpoints."""

from hybrid.training.loop import Run, prepare, pretrain

__all__ = ["Run", "prepare", "pretrain"]
