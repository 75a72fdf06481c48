"""transformers' T5 at its best, for `hybrid bench step`: its own blocks, with what slows them down taken away.

- T5 lays its position bias out with the heads last. A GPU's fused SDPA kernels refuse that, so it is made contiguous.
- `T5Stack` makes its masks at each pass, and waits for the GPU to do so, which a CUDA graph can't. Here they are ready.
- Its first block makes the bias, and so compiles apart from the others. Here all of a stack's blocks share one graph.
"""

import functools
import gc
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import hybrid_kernels
from hybrid.nn.network import IGNORED
from hybrid.objectives import Example
from hybrid_kernels.graphs import capture

HIDDEN = torch.finfo(torch.bfloat16).min

Head = Callable[[Tensor, Tensor, Tensor], Tensor]


def pad(examples: Sequence[Example], device: torch.device, multiple: int = 1) -> dict[str, Tensor]:
    """The arguments of transformers' forward pass, with both lengths padded to a `multiple`."""

    def padded(runs: Sequence[list[int]], value: int) -> Tensor:
        rows = pad_sequence([torch.tensor(run) for run in runs], batch_first=True, padding_value=value)
        return F.pad(rows, (0, -rows.shape[1] % multiple), value=value).to(device)

    sources, targets = zip(*examples, strict=True)
    mask = padded([[1] * len(source) for source in sources], 0)
    return {"input_ids": padded(sources, 0), "labels": padded(targets, IGNORED), "attention_mask": mask}


def stock_head(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(hidden * weight.shape[1] ** -0.5, weight).flatten(0, 1), labels.flatten())


def our_head(hidden: Tensor, weight: Tensor, labels: Tensor, backend: str) -> Tensor:
    features = hidden.flatten(0, 1) * weight.shape[1] ** -0.5
    return hybrid_kernels.denoising_loss(features, weight, labels.flatten(), backend=backend)


def compile_blocks(model: Any, head: Head, dynamic: bool) -> Head:
    """Compile the model in place, block by block, and give the compiled head."""
    for stack in model.encoder, model.decoder:
        for module in *stack.block, stack.final_layer_norm:
            module.compile(dynamic=dynamic, fullgraph=True)
    return torch.compile(head, dynamic=dynamic, fullgraph=True)


def stock_loss(
    model: Any, head: Head, input_ids: Tensor, labels: Tensor, attention_mask: Tensor | None = None
) -> Callable[[], Tensor]:
    """A function that gives the batch's loss. The masks are made once, as a data loader could make them."""
    padding = None if attention_mask is None else torch.where(attention_mask[:, None, None] == 0, HIDDEN, 0.0)
    causal = torch.full((1, 1, labels.shape[1], labels.shape[1]), HIDDEN, device=labels.device).triu(1)
    shifted = model.prepare_decoder_input_ids_from_labels(labels)

    def loss() -> Tensor:
        encoded = _run_stack(model.encoder, input_ids, padding)
        return head(_run_stack(model.decoder, shifted, causal, encoded, padding), model.lm_head.weight, labels)

    return loss


def patched_loss(
    model: Any, head: Head, input_ids: Tensor, labels: Tensor, attention_mask: Tensor | None = None
) -> Callable[[], Tensor]:
    """As `stock_loss`, through transformers' own stacks, which make a patched model's masks and hand on its bias."""
    shifted = model.prepare_decoder_input_ids_from_labels(labels)

    def loss() -> Tensor:
        encoded = model.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]
        hidden = model.decoder(
            input_ids=shifted, encoder_hidden_states=encoded, encoder_attention_mask=attention_mask, use_cache=False
        )[0]
        return head(hidden, model.lm_head.weight, labels)

    return loss


def as_graphs(steps: Sequence[Callable[[], None]], device: torch.device, pool: Any) -> list[Callable[[], None]]:
    """Each step as one CUDA graph, which its first call captures. They share the `pool`, and so one stream."""
    stream = torch.cuda.Stream(device)

    @functools.cache
    def captured(step: Callable[[], None]) -> Callable[[], None]:
        step()
        gc.collect()  # an earlier step's autograd graph would tie the gradients to its stream
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()  # the pool can't use what is cached, nor free it during a capture
        with torch.cuda.stream(stream):
            replay = capture(step, device, pool)
        torch.cuda.synchronize(device)
        return replay

    return [functools.partial(lambda step: captured(step)(), step) for step in steps]


def _run_stack(
    stack: Any, tokens: Tensor, mask: Tensor | None, encoded: Tensor | None = None, padding: Tensor | None = None
) -> Tensor:
    """`T5Stack.forward`, given additive masks."""
    length = tokens.shape[1]
    bias = stack.block[0].layer[0].SelfAttention.compute_bias(length, length).contiguous()
    cross_bias = None if encoded is None else bias.new_zeros(*bias.shape[:3], encoded.shape[1])
    hidden = stack.dropout(stack.embed_tokens(tokens))
    for block in stack.block:
        hidden = block(hidden, mask, bias, encoded, padding, cross_bias)[0]
    return stack.dropout(stack.final_layer_norm(hidden))
