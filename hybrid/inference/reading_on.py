"""Let a causal model read each candidate fill in place, and on into the text that follows it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hybrid.kinds.bundle import Bundle
from hybrid.kinds.guided.window import Window
from hybrid.runtime.prefix_tree import PrefixTrees
from hybrid.runtime.prompt_cache import shared_length
from hybrid.text.blanks import Blanked

FLOOR = -14.0  # nats for a token, so that no one surprise decides


def read_on(causal: Bundle, text: Blanked, candidates: Sequence[Sequence[str]], reach: int) -> Tensor:
    """[N, 2]: the log-probabilities of each candidate's fills, and of up to `reach` tokens after each of those.

    What all the candidates start with isn't counted, nor is a blank whose fill they all agree on.
    """
    total = torch.zeros(len(candidates), 2, dtype=torch.float64)
    for at in range(text.count):
        if len({fills[at] for fills in candidates}) > 1:
            total += _read_blank(causal, text, candidates, at, reach)
    return total


@torch.inference_mode()
def _read_blank(causal: Bundle, text: Blanked, candidates: Sequence[Sequence[str]], at: int, reach: int) -> Tensor:
    runtime, tokenizer = causal.runtime(writing=True), causal.tokenizer
    window, network = Window(tokenizer, runtime.network.first, causal.max_length), runtime.network
    before = text.only(at, candidates[0]).pieces[0]  # the best one's earlier fills, so that all share a prefix
    after = "".join(tokenizer.spellings(text.pieces[at + 1][: 32 * reach])[:reach])
    after = after or "\n" * (at == text.count - 1)  # a text that ends could end its paragraph
    filled = tokenizer.encode([before + fills[at] for fills in candidates])
    whole = tokenizer.encode([before + fills[at] + after for fills in candidates])

    shared = shared_length(*whole, *filled)
    left_out = max(window.start(shared), max(map(len, whole)) - window.room)
    first = len(window.opening) + max(0, shared - left_out)  # the first token that is counted
    sequences = [[*window.opening, *tokens[left_out:]] for tokens in whole]
    cache = PrefixTrees(runtime, network.decoder, 1)
    nodes = [cache.trees[0].add(tokens[:-1])[first - 1 :] for tokens in sequences]
    distinct = sorted({node for each in nodes for node in each})
    if not distinct:
        return torch.zeros(len(candidates), 2)
    table = network.head(cache.states([distinct])).log_softmax(1).cpu()

    sums = []
    for own, tokens, with_fill, with_after in zip(nodes, sequences, filled, whole, strict=True):
        logprobs = table[[distinct.index(node) for node in own], tokens[first:]].clamp(min=FLOOR)
        in_fill = max(0, len(own) - (len(with_after) - len(with_fill)))
        sums.append([logprobs[:in_fill].sum().item(), logprobs[in_fill:].sum().item()])
    return torch.tensor(sums)
