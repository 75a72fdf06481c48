"""Sentence-BERT folders."""

from pathlib import Path

from hybrid.model.pooling import Pooling


def read_pooling(folder: Path) -> Pooling | None:
    return None


def write_pooling(pooling: Pooling, folder: Path) -> None:
    raise NotImplementedError
