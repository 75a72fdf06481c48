"""Keep a causal model's LoRA from changing how it writes everyday English.

A LoRA that sees only one kind of text comes to expect it everywhere. So each step also reads a few everyday texts, with
and without the LoRA, and adds the KL divergence between the two predictions to its loss. The texts only supply
contexts: their own next words aren't learned, so a few of them serve a run of any length.
"""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from hybrid.kinds.bundle import Bundle
from hybrid.kinds.guided.packing import PackedReadings
from hybrid.nn.lora import block_linears
from hybrid.text.files import read_texts
from hybrid.training.order import derive

TEXTS = Path(__file__).with_name("rehearsal.txt")  # model-written, a text a line; a verdict measures other ones
SHARE, MOST_TOKENS = 1 / 8, 512  # of a step's tokens, that are rehearsed beside them


class Rehearsal:
    def __init__(self, bundle: Bundle, batch_tokens: int) -> None:
        network: Any = bundle.network
        self.causal, window = network.causal, network.vocabularies.window
        texts = [tuple(each) for each in network.vocabularies.causal.encode(list(read_texts(TEXTS, unit="line")))]
        # A continuation reads a text as it is, and a fill reads it after the window's opening.
        self.texts = [*(text[: window.room] for text in texts), *map(window, texts)]
        self.tokens = min(SHARE * batch_tokens, MOST_TOKENS)

    def divergence(self, seed: int, step: int) -> Tensor:
        """The mean, in nats, over this step's tokens."""
        packed = PackedReadings()
        for text in random.Random(derive(seed, "rehearsal", step)).sample(self.texts, len(self.texts)):
            if len(packed.rows) < self.tokens:
                packed.add([text])
        scored = [at for at, row in enumerate(packed.rows) if row.position]  # int8 is far off at a first position

        def logprobs() -> Tensor:
            hidden, _ = packed.run(self.causal.decoder)
            return F.log_softmax(self.causal.head(hidden[scored]).float(), 1)

        with torch.no_grad(), _lora_off(self.causal):
            original = logprobs()
        return F.kl_div(logprobs(), original, reduction="batchmean", log_target=True)


@contextmanager
def _lora_off(module: nn.Module) -> Iterator[None]:
    ups = {linear: linear.lora_up for linear in block_linears(module)}
    for linear in ups:
        linear.lora_up = None
    try:
        yield
    finally:
        for linear, up in ups.items():
            linear.lora_up = up
