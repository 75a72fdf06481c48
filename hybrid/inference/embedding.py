"""A vector for each text: the mean of the encoder's output."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hybrid.checkpoints import Bundle
from hybrid.errors import HybridError
from hybrid.inference.running import check_fit, check_texts, in_batches, ready
from hybrid.model.rows import Rows


def embed(bundle: Bundle, texts: Sequence[str]) -> Tensor:
    """[N, W], on the CPU."""
    encoder = ready(bundle, needs_head=False).encoder
    if encoder is None:
        raise HybridError(f"{bundle.name} has no encoder to embed with. Use an encoder, a pairing, a T5 or a BART.")
    check_texts(bundle, texts)
    documents = [bundle.tokenizer.wrap(tokens) for tokens in bundle.tokenizer.encode(texts)]
    for document in documents:
        check_fit(bundle, len(document))

    @torch.inference_mode()
    def run(batch: list[list[int]]) -> list[Tensor]:
        lengths = [len(document) for document in batch]
        tokens = torch.tensor([token for document in batch for token in document], device=bundle.device)
        hidden = encoder.read(Rows.packed(tokens, tokens.new_tensor(lengths))).hidden[0]
        return [part.mean(0).cpu() for part in hidden.split(lengths)]

    return torch.stack(in_batches(documents, len, run)) if texts else torch.empty(0, encoder.config.width)
