"""T5's training steps for `hybrid bench step`. All start from the same random weights, and use fused AdamW.

Ours is the trainer's own step, which corrupts and packs its documents as it goes. transformers' is given its batches
ready on the device, as if a data loader's workers always kept ahead. It runs its own blocks, without what slows them:

- T5 lays its position bias out with the heads last. A GPU's fused SDPA kernels refuse that, so it is made contiguous.
- `T5Stack` makes its masks at each pass, and waits for the GPU to do so, which a CUDA graph can't. Here they are ready.
- Its first block makes the bias, and so compiles apart from the others. Here all of a stack's blocks share one graph.
"""

import gc
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

import hybrid_kernels
from hybrid.bench import stock
from hybrid.bench.random_models import SENTINELS, T5_PIECES
from hybrid.bench.step_passes import (
    Arena,
    Document,
    Entry,
    adamw,
    pool_bytes,
    step_passes,
    trainer_passes,
    whole_batches,
)
from hybrid.objectives import Example, Span, pack
from hybrid.storage import load_bundle
from hybrid.training.cluster import Cluster
from hybrid.training.trainer import Trainer
from hybrid_kernels.bench.collator import NumpyCollator
from hybrid_kernels.bench.harness import Pass, ours_backend, relative_error
from hybrid_kernels.bench.replay import as_graph, side_stream

HIDDEN, EOS = torch.finfo(torch.bfloat16).min, 1

Head = Callable[[Tensor, Tensor, Tensor], Tensor]
Loss = Callable[[], Tensor]


def ours(arena: Arena, entry: Entry) -> dict[str, Pass]:
    bundle = load_bundle(arena.folder).place(arena.args.device, backend=entry.attention)
    network, settings = bundle.network, whole_batches(entry, arena.args.dtype).with_defaults({"optimizer": "adamw"})

    def loss(examples: list[Example]) -> Tensor:
        return network(**{name: x.to(arena.device) for name, x in pack(examples).items()}).loss

    error = partial(_error, arena, entry, network, loss, network.get_parameter("head.out.weight"))
    return trainer_passes(Trainer(bundle, Span(), settings, Cluster(), print), entry.batches, error)


def theirs(arena: Arena, entry: Entry) -> dict[str, Pass]:
    if entry not in arena.shared:
        arena.shared[entry] = _set_up(arena, entry)
    loss_of, optimizer, error = arena.shared[entry]
    mixed = len({len(row) for rows in entry.batches for row in rows}) > 1
    # A GPU's fused attention copies a bias whose rows aren't aligned, and is compiled anew for it.
    multiple = 8 if mixed and arena.device.type == "cuda" else 1
    padded = [stock.pad(_corrupt(documents), arena.device, multiple=multiple) for documents in entry.batches]
    losses = [loss_of(**batch if mixed else batch | {"attention_mask": None}) for batch in padded]
    steps = [partial(stock.train_step, loss, optimizer, arena.args.dtype) for loss in losses]

    def note() -> str:
        real = torch.cat([batch["attention_mask"].flatten() for batch in padded]).float().mean()
        return f"{1 - float(real):.0%} of its input is padding"

    if not entry.graph:
        return step_passes(entry.batches, steps, error, note, entry.compile)
    pool = torch.cuda.graph_pool_handle()
    replays = [_replayed(step, arena.device, pool) for step in steps]
    return step_passes(entry.batches, replays, error, note, entry.compile, partial(pool_bytes, pool))


def _set_up(arena: Arena, entry: Entry) -> tuple[Callable[..., Loss], torch.optim.Optimizer, Callable[[], float]]:
    """transformers' T5 as what makes a batch's loss, an optimizer, and its check."""
    patched, backend = entry.attention == "patched", ours_backend(arena.device)
    model = stock.load(arena.folder, arena.device, attn_implementation="eager" if patched else entry.attention).train()
    if patched:
        hybrid_kernels.patch(model, backend=backend)
    head: Head = partial(_our_head, backend=backend) if entry.our_loss else _stock_head
    if entry.compile:
        for stack in model.encoder, model.decoder:
            for module in *stack.block, stack.final_layer_norm:
                module.compile(dynamic=len(entry.batches) > 1, fullgraph=True)
        head = torch.compile(head, dynamic=len(entry.batches) > 1, fullgraph=True)
    loss_of = partial(_patched_loss if patched else _stock_loss, model, head)

    def loss(examples: list[Example]) -> Tensor:
        return loss_of(**stock.pad(examples, arena.device))()

    error = cache(partial(_error, arena, entry, model, loss, model.shared.weight))  # once, before it has trained
    return loss_of, adamw(model), error


def _error(arena: Arena, entry: Entry, model: Any, loss: Callable[[list[Example]], Tensor], embedding: Tensor) -> float:
    """The loss and the embedding's gradient on two documents, without dropout, against a plain T5's in fp32."""
    if "reference" not in arena.shared:
        arena.shared["reference"] = stock.load(arena.folder, arena.device, attn_implementation="eager")
    examples, reference = _corrupt([entry.batches[0][0], entry.batches[-1][-1]]), arena.shared["reference"]
    expected = reference(**stock.pad(examples, arena.device), use_cache=False).loss
    model.eval()
    with stock.autocast(arena.device, arena.args.dtype):
        found = loss(examples)
    gradients = torch.autograd.grad(found, embedding) + torch.autograd.grad(expected, reference.shared.weight)
    model.train()
    return relative_error([found, gradients[0]], [expected.detach(), gradients[1]])


def _corrupt(documents: list[Document]) -> list[Example]:
    collator = NumpyCollator(T5_PIECES + SENTINELS - 1, EOS)
    return [Example(*(side[0].tolist() for side in collator.corrupt(np.array([tokens])))) for tokens in documents]


def _replayed(step: Callable[[], None], device: torch.device, pool: Any) -> Callable[[], object]:
    """The step as one CUDA graph, which its first call captures."""

    @cache
    def captured() -> Callable[[], object]:
        step()  # which may compile, and so wait for the GPU
        gc.collect()  # an earlier step's autograd graph would tie the gradients to its stream
        with side_stream(device):
            return as_graph(step, device, pool)

    return lambda: captured()()


def _stock_head(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(hidden * weight.shape[1] ** -0.5, weight).flatten(0, 1), labels.flatten())


def _our_head(hidden: Tensor, weight: Tensor, labels: Tensor, backend: str) -> Tensor:
    features = hidden.flatten(0, 1) * weight.shape[1] ** -0.5
    return hybrid_kernels.denoising_loss(features, weight, labels.flatten(), backend=backend)


def _stock_loss(model: Any, head: Head, input_ids: Tensor, labels: Tensor, attention_mask: Tensor | None) -> Loss:
    """A function that gives the batch's loss. The masks are made once, as a data loader could make them."""
    padding = None if attention_mask is None else torch.where(attention_mask[:, None, None] == 0, HIDDEN, 0.0)
    causal = torch.full((1, 1, labels.shape[1], labels.shape[1]), HIDDEN, device=labels.device).triu(1)
    shifted = model.prepare_decoder_input_ids_from_labels(labels)

    def loss() -> Tensor:
        encoded = _run_stack(model.encoder, input_ids, padding)
        return head(_run_stack(model.decoder, shifted, causal, encoded, padding), model.lm_head.weight, labels)

    return loss


def _patched_loss(model: Any, head: Head, input_ids: Tensor, labels: Tensor, attention_mask: Tensor | None) -> Loss:
    """As `_stock_loss`, through transformers' own stacks, which make a patched model's masks and hand on its bias."""
    shifted = model.prepare_decoder_input_ids_from_labels(labels)

    def loss() -> Tensor:
        encoded = model.encoder(input_ids=input_ids, attention_mask=attention_mask)[0]
        hidden = model.decoder(
            input_ids=shifted, encoder_hidden_states=encoded, encoder_attention_mask=attention_mask, use_cache=False
        )[0]
        return head(hidden, model.lm_head.weight, labels)

    return loss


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
