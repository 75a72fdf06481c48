"""A causal model's log-probability of each token of a text, with the likeliest tokens in its place."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from hybrid.decoding.pausing import pause
from hybrid.inference.running import check_fit
from hybrid.kinds.bundle import Bundle
from hybrid.objectives import Example, pack
from hybrid.text.tokenizer import Tokenizer

CHUNK = 256  # tokens whose distributions are held at once


@dataclass(frozen=True)
class TokenLogprob:
    text: str
    logprob: float | None = None  # None for a text's first token, if the model reads no start token before it
    top: dict[str, float] | None = None  # the likeliest tokens and this one, by their texts


@torch.inference_mode()
def token_logprobs(bundle: Bundle, tokens: Sequence[int], top: int, start: int = 0) -> list[TokenLogprob]:
    """Of the tokens from `start` on. They are computed in the precision of scores, as int8 would move them."""
    tokenizer, network = bundle.tokenizer, bundle.runtime().network
    read = [*tokenizer.opening, *tokens]
    check_fit(bundle, len(read) - 1)
    texts = [text or _special(tokenizer, id) for id, text in zip(tokens, tokenizer.texts_of(tokens), strict=True)]
    found = [TokenLogprob(texts[0])] if start == 0 and not tokenizer.opening else []
    if not (count := len(tokens) - start - len(found)):
        return found
    batch = {name: each.to(bundle.device) for name, each in pack([Example(read[:1], read[1:])]).items()}
    states, targets = network.predict(**batch)[-count:], batch["target"][-count:]
    for hidden, target in zip(states.split(CHUNK), targets.split(CHUNK), strict=True):
        pause()
        logprobs = network.head(hidden).float().log_softmax(1)
        values, ids = logprobs[:, : tokenizer.size].topk(top)
        owns = logprobs.gather(1, target[:, None])[:, 0]
        for own, best, best_ids in zip(owns.tolist(), values.tolist(), ids.tolist(), strict=True):
            text, likeliest = texts[start + len(found)], dict[str, float]()
            names = [tokenizer.pieces[id] or _special(tokenizer, id) for id in best_ids]
            for name, value in zip([*names, text], [*best, own], strict=True):
                likeliest.setdefault(name, value)  # two parts of characters have the same text: the likelier stays
            found.append(TokenLogprob(text, own, likeliest))
    return found


def _special(tokenizer: Tokenizer, token: int) -> str:
    """A special token's name. The later parts of a character have no text either, and keep none."""
    return str(tokenizer.raw.convert_ids_to_tokens(token)) if token in tokenizer.special else ""
