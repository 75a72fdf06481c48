"""The settings of `complete`, and the confidence from which its suggestion is worth showing."""

from hybrid.settings import Request, option

SHOW_AT = 0.65  # chosen on training text. docs/completing.md has how often it offers a word, and a right one


class CompleteRequest(Request):
    max_words: int = option(12, "The most words to suggest. The first is the quickest to come.", "Search", ge=1, le=100)
