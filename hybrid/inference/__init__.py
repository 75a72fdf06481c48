"""What a model does with text, as functions of a Bundle. Each takes a list, and answers in the same order."""

from hybrid.inference.embedding import embed
from hybrid.inference.generating import generate, generate_samples, stream
from hybrid.inference.scoring import Score, ScoredToken, score
from hybrid.inference.similarity import Grouping, Hit, cluster, search

__all__ = [
    "Grouping",
    "Hit",
    "Score",
    "ScoredToken",
    "cluster",
    "embed",
    "generate",
    "generate_samples",
    "score",
    "search",
    "stream",
]
