"""How much one visitor may ask for, and how many requests share the machine."""

from hybrid.errors import HybridError
from hybrid.text.tokenizer import check_text
from hybrid.writing.request import Draft

DRAFT = 20_000  # characters in the editor
WINDOW = 800  # characters of a draft that the model reads on each side of a blank
TEXT = 4_000  # for the endpoints, which read a text whole
SHORT_TEXT = 600  # for Score, which reads the text once for each of its tokens, and for Compare and Denoise
BLANKS = 12
CHOICES = 10  # for one blank, and the most alternatives that it lists
FILL_TOKENS = 48
NEW_TOKENS = 300
REQUEST_BYTES = 1_000_000

RUNNING = 2  # they take turns at the device; the second keeps a long one from holding up the rest
WAITING = 32


def check(text: object, limit: int) -> None:
    if not isinstance(text, str):
        raise HybridError(f"Expected a text, but got {type(text).__name__}. Send one string in each request.")
    check_text(text)
    if len(text) > limit:
        raise HybridError(f"The text has {len(text):,} characters, and the limit here is {limit:,}. Shorten it.")
    if not text.strip():
        raise HybridError("The text is empty. Type a few words first.")


def check_blanks(draft: Draft) -> None:
    if (count := draft.text.count) > BLANKS:
        raise HybridError(f"The text has {count} blanks, and the limit here is {BLANKS}. Use fewer.")
    if count and draft.most_choices > CHOICES:
        raise HybridError(f"A blank has {draft.most_choices} choices, and the limit here is {CHOICES}.")
