"""How much one request may ask for, and how many requests share the machine."""

import math
import re

from hybrid.errors import HybridError
from hybrid.serve.refusals import Refusal
from hybrid.text.tokenizer import check_text
from hybrid.writing.request import Draft

REQUEST_BYTES = 1_000_000
TEXTS = 64  # in a request, and in a batch
EMBEDDINGS = 2_048  # texts in a request to /v1/embeddings, as at OpenAI

# In characters.
DRAFT = 20_000  # a text with blanks, which is read through windows
PROMPT = 12_000  # for /v1/completions to continue or score: lm-evaluation-harness sends up to 2,048 tokens
TEXT = 4_000  # a text that is read whole
SHORT_TEXT = 600  # a text to score, which is read once for each of its tokens, or to compare or denoise
PROOFREAD = 64_000  # all of a request's texts to proofread
SETTING = 200  # a choice, a marker or a stop string
WINDOW = 800  # what is read for an editor on each side of a blank

BLANKS = 12
PATTERN = 20_000  # characters of a pattern with its repeats written out, which is how it is compiled
CHOICES = 10  # a blank's choices, and the most alternatives, beams or samples
FILL_TOKENS = 48
NEW_TOKENS = 300
# A request's cost is the most tokens that its search could write, over all of its texts, blanks and beams.
COST = 100_000
SHORT_COST = 2_000  # a request that costs more is long: it shares no batch, and one such runs at a time

RUNNING = 4  # batches that take turns at the device, each with a KV cache of its own
RUNNING_TYPING = 2  # those of them that keystrokes asked for. With a long one, that leaves room for one more
WAITING = 32  # and as many again for typing


def check(text: object, limit: int, may_be_empty: bool = False) -> None:
    if not isinstance(text, str):
        raise HybridError(f"Expected a text, but got {type(text).__name__}. Send one string in each request.")
    check_text(text)
    if len(text) > limit:
        raise HybridError(f"The text has {len(text):,} characters, and the limit here is {limit:,}. Shorten it.")
    if not (may_be_empty or text.strip()):
        raise HybridError("The text is empty. Type a few words first.")


def check_blanks(draft: Draft) -> None:
    if (count := draft.text.count) > BLANKS:
        raise Refusal(f"The text has {count} blanks, and the limit here is {BLANKS}. Use fewer.", param="text")
    if count and draft.most_choices > CHOICES:
        raise Refusal(f"A blank has {draft.most_choices} choices, and the limit here is {CHOICES}.", param="choices")
    check_size("choices", [blank.choices for blank in draft.blanks])


def check_pattern(pattern: str) -> None:
    """Matching has a time limit, but compiling has none, and each repeated group multiplies what is inside it."""
    if re.search(r"\(\?\w*x", pattern):  # its spaces and comments could hide a repeat
        raise Refusal("A pattern here can't be verbose. Write it without the flag x.", param="pattern")
    of_groups, of_characters = [1], [1]
    for repeat in re.finditer(r"\+|\{(\d+)", pattern):
        is_nested = pattern[: repeat.start()].endswith(tuple(")}?*+"))
        (of_groups if is_nested else of_characters).append(int(repeat[1] or 1) + 1)
    if len(pattern) * max(of_characters) * math.prod(of_groups) > PATTERN:
        raise Refusal("The pattern repeats too much. Use smaller counts, or fewer repeated groups.", param="pattern")


def check_size(name: str, value: object) -> None:
    """Bounds any setting that holds strings or lists, so that a new one needs no limit of its own."""
    if isinstance(value, str) and len(value) > SETTING:
        raise Refusal(f"{name} has {len(value):,} characters, and the limit here is {SETTING}.", param=name)
    if isinstance(value, list | tuple):
        if len(value) > TEXTS:
            raise Refusal(f"{name} has {len(value):,} items, and the limit here is {TEXTS}.", param=name)
        for each in value:
            check_size(name, each)
