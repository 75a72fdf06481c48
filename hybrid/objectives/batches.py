"""From clean documents to the arguments of a network's forward pass, on the device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hybrid.errors import HybridError
from hybrid.objectives.examples import Example, Objective, Sampler, pack
from hybrid.objectives.formats import BlankFormat, Sentinels
from hybrid.objectives.span import Span
from hybrid.runtime.transfer import send
from hybrid_kernels.spans import span_counts
from hybrid_kernels.spans.packed import corrupt_documents


def packed_batch(
    objective: Objective, documents: Sequence[Any], seeds: Sequence[int], format: BlankFormat, sampler: Sampler
) -> dict[str, Tensor]:
    """What `pack(objective(documents, seeds, format, sampler))` gives, on `sampler.device`.

    T5's span corruption is drawn and laid out there, and the host doesn't wait for it. Any other objective makes its
    examples as lists. Documents of tokens may be NumPy arrays, which span corruption reads fastest.
    """
    # A subclass may spell or draw in its own way. With whole words, the results' lengths depend on the draw.
    spelling = "source", "sized_source", "literals", "example"
    plain = type(sampler) is Sampler and all(
        getattr(type(format), each) is getattr(Sentinels, each) for each in spelling
    )
    if plain and type(objective) is Span and not objective.whole_words:
        rates, tokenizer = (objective.density, objective.mean_span), format.tokenizer
        if all(span_counts(length, *rates)[1] <= format.max_blanks for length in set(map(len, documents))):
            made = corrupt_documents(
                documents,
                seeds,
                tokenizer.sentinels,
                *rates,
                opening=tokenizer.opening,
                closing=tokenizer.closing,
                eos=format.end,
                device=sampler.device,
                backend=sampler.backend,
            )
            return {
                "source": made.inputs,
                "source_lengths": made.input_lengths,
                "target": made.targets,
                "target_lengths": made.target_lengths,
            }
    packed = pack(make_examples(objective, documents, seeds, format, sampler))
    device = torch.device(sampler.device)
    if device.type == "cuda":
        packed = {name: tensor.pin_memory() for name, tensor in packed.items()}
    return {name: send(tensor, device, tensor.dtype) for name, tensor in packed.items()}


def make_examples(
    objective: Objective, documents: Sequence[Any], seeds: Sequence[int], format: BlankFormat, sampler: Sampler
) -> list[Example]:
    """One example of each document. An objective is given lists, never arrays."""
    documents = [document.tolist() if isinstance(document, np.ndarray) else document for document in documents]
    examples = objective(documents, seeds, format, sampler)
    if len(examples) != len(documents):
        raise HybridError(f"The objective made {len(examples)} examples of {len(documents)} documents. Make one each.")
    return examples
