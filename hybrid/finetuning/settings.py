"""The loop's defaults for fine-tuning."""

import math
from collections.abc import Sequence

from hybrid.kinds.bundle import Bundle
from hybrid.requests.training import LENGTHS, SHORTEST_MAX_LENGTH, FinetuneRequest
from hybrid.training.settings import Settings, checked

EPOCHS, FEWEST_STEPS = 3, 100
STEP_EXAMPLES = {"classify": 16, "tag": 16, "answer": 16, "seq2seq": 8, "embed": 32}


def choose(bundle: Bundle, request: FinetuneRequest, sizes: Sequence[int]) -> Settings:
    """Fill in what the user left out. `sizes` are the tokens of each training example."""
    task, given, tokens = request.task, request.given_settings, sum(sizes)
    batch = given.get("batch_tokens") or max(
        SHORTEST_MAX_LENGTH, min(tokens, STEP_EXAMPLES[task] * tokens // len(sizes))
    )
    defaults = bundle.finetuning_defaults(given) | {
        "batch_tokens": batch,
        "max_length": max(SHORTEST_MAX_LENGTH, *sizes),
    }
    if task == "embed":
        defaults["micro_batch"] = batch + 2 * max(sizes)  # a whole step, as only one pass's pairs meet each other
    if not given.keys() & LENGTHS:
        defaults["steps"] = max(FEWEST_STEPS, math.ceil(EPOCHS * tokens / batch))
    return checked(Settings.taken_from(request).with_defaults(defaults), bundle)
