"""How much one request may ask for, and how many requests share the machine."""

from hybrid.errors import HybridError
from hybrid.serve.refusals import Refusal
from hybrid.text.tokenizer import check_text
from hybrid.writing.request import Draft

REQUEST_BYTES = 1_000_000
TEXTS = 64  # in a request, and in a batch

# In characters.
DRAFT = 20_000  # a text with blanks, which is read through windows
TEXT = 4_000  # a text that is read whole
SHORT_TEXT = 600  # a text to score, which is read once for each of its tokens, or to compare or denoise
SETTING = 200  # a choice, a marker or a stop string
WINDOW = 800  # what the demo's editor reads on each side of a blank

BLANKS = 12
CHOICES = 10  # a blank's choices, and the most alternatives, beams or samples
FILL_TOKENS = 48
NEW_TOKENS = 300
# A request's cost is the most tokens that its search could write, over all of its texts, blanks and beams.
COST = 100_000
SHORT_COST = 2_000  # a request that costs more is long: it shares no batch, and one such runs at a time

RUNNING = 4  # batches that take turns at the device, each with a KV cache of its own
RUNNING_TYPING = 2  # those of them that keystrokes asked for. With a long one, that leaves room for one more
WAITING = 32  # and as many again for typing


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
        raise Refusal(f"The text has {count} blanks, and the limit here is {BLANKS}. Use fewer.", param="text")
    if count and draft.most_choices > CHOICES:
        raise Refusal(f"A blank has {draft.most_choices} choices, and the limit here is {CHOICES}.", param="choices")
    check_size("choices", [blank.choices for blank in draft.blanks])


def check_size(name: str, value: object) -> None:
    """Bounds any setting that holds strings or lists, so that a new one needs no limit of its own."""
    if isinstance(value, str) and len(value) > SETTING:
        raise Refusal(f"{name} has {len(value):,} characters, and the limit here is {SETTING}.", param=name)
    if isinstance(value, list | tuple):
        if len(value) > TEXTS:
            raise Refusal(f"{name} has {len(value):,} items, and the limit here is {TEXTS}.", param=name)
        for each in value:
            check_size(name, each)
