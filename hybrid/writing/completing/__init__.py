"""What to insert at a caret: the rest of a half-typed word, and as many more words as the model is sure of."""

from hybrid.writing.completing.suggesting import Completion, complete, word_by_word

__all__ = ["Completion", "complete", "word_by_word"]
