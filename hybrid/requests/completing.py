"""The settings of `complete`, and the confidence from which its suggestion is worth showing."""

from hybrid.settings import Request, option

SHOW_AT = 0.6


class CompleteRequest(Request):
    max_words: int = option(12, "The most words to suggest. The first is the quickest to come.", "Search", ge=1, le=100)
