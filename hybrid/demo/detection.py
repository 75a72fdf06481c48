"""The text that ELECTRA's encoder reads. The objective only masks it: in training, the network does the swapping."""

from itertools import groupby
from typing import cast

import torch
from torch import Tensor

from hybrid.api import Model
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.masked import MaskedNetwork
from hybrid.nn.network import IGNORED
from hybrid.objectives import BlankFormat, Example, Objective, Sampler, pack
from hybrid.objectives.preview import Piece


@torch.inference_mode()
def detection(model: Model, text: str, objective: Objective, format: BlankFormat, seed: int) -> list[Piece]:
    """The text with a sampled token at each mask, in runs that are "kept" or "replaced"."""
    tokenizer = format.tokenizer
    tokens = tokenizer.encode([text])[0]
    [example] = objective([tokens], [seed], format, Sampler())
    places = [at - len(tokenizer.opening) for at, token in enumerate(example.target) if token != IGNORED]

    if model.bundle.has_mlm_head:
        weights = _mask_probabilities(model.bundle.masked_lm(), example)[:, : tokenizer.size]
    else:
        weights = torch.tensor(tokens).bincount(minlength=tokenizer.size).expand(len(places), -1)
    whole = torch.tensor(tokenizer.writable & ["\ufffd" not in piece for piece in tokenizer.pieces])
    guesses = torch.multinomial((weights + 1e-12) * whole, 1, generator=torch.Generator().manual_seed(seed))

    pieces = [Piece(spelling, "kept") for spelling in tokenizer.spellings(text)]
    for place, guess in zip(places, guesses[:, 0].tolist(), strict=True):
        if guess != tokens[place]:
            pieces[place] = Piece(tokenizer.pieces[guess], "replaced")
    runs = groupby(pieces, lambda piece: piece.label)
    return [Piece("".join(piece.text for piece in run), name) for name, run in runs]


def _mask_probabilities(encoder: Bundle, example: Example) -> Tensor:
    """[M, V]: the encoder's distribution at each of the M masks."""
    batch = {name: each.to(encoder.device) for name, each in pack([example]).items()}
    network = cast(MaskedNetwork, encoder.network)
    hidden = network.predict(**batch)[batch["target"] != IGNORED]
    return network.head(hidden).softmax(1).cpu()
