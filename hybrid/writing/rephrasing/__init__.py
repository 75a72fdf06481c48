"""Other words for a word, a phrase or a clause, which keep its meaning and fit its place."""

from hybrid.writing.rephrasing.pipeline import rephrase

__all__ = ["rephrase"]
