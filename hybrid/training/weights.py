"""Which of a network's weights a run trains."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from hybrid.checkpoints import Bundle
from hybrid.errors import HybridError
from hybrid.model.layers import set_dropout
from hybrid.model.lora import add_lora
from hybrid.training.settings import Settings

TASK_PARTS = ("task_head.", "pooling.")  # they have no LoRA, and train whole


def trained_names(bundle: Bundle, settings: Settings) -> list[str]:
    """The weights that `settings.train` asks for. A LoRA is added if it asks for one."""
    network = bundle.network
    if settings.train == "lora" and bundle.kind != "aligned":
        add_lora(network, settings.lora_rank)
        return [name for name, _ in network.named_parameters() if "lora" in name or name.startswith(TASK_PARTS)]
    if settings.train == "all":
        return [name for name, _ in network.named_parameters()]
    if network.decoder is None:
        raise HybridError('This model is an encoder, with no decoder to train. Use train="all" or "lora", or pair it.')
    # A weight that both halves share is the encoder's. An aligned decoder borrows the encoder's head as well.
    kept = [network.encoder, network.head] if bundle.kind == "aligned" else [network.encoder]
    frozen = {id(weight) for module in kept if module is not None for weight in module.parameters()}
    return [name for name, weight in network.named_parameters() if id(weight) not in frozen]


def describe(bundle: Bundle, settings: Settings, names: list[str]) -> str:
    sizes = {name: weight.numel() for name, weight in bundle.network.named_parameters()}
    if settings.train == "all":
        return f"all {sum(sizes.values()):,} weights"
    if bundle.kind == "aligned":
        part = "the aligned decoder's adapter"
    else:
        part = "the decoder" if settings.train == "decoder" else f"a LoRA of rank {settings.lora_rank}"
    return f"{part}, {sum(sizes[name] for name in names):,} of {sum(sizes.values()):,} weights; the rest stay frozen"


def fingerprint(network: nn.Module, trained: list[str]) -> str:
    """Identifies what a checkpoint leaves out: every weight's shape, and a sample of each frozen one's values."""
    digest = hashlib.sha256()
    for name, weight in network.named_parameters():
        digest.update(f"{name} {tuple(weight.shape)}".encode())
        if name not in trained:
            values = weight.detach().flatten()
            digest.update(values[:: len(values) // 256 + 1].float().cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


@contextmanager
def training(bundle: Bundle, settings: Settings, names: list[str]) -> Iterator[None]:
    """Ready the network for a run, and for inference again afterwards. The caller's random state is kept."""
    network = bundle.network
    was_trainable = {weight: weight.requires_grad for weight in network.parameters()}
    for name, weight in network.named_parameters():
        weight.requires_grad_(name in names)
    for stack in network.stacks:
        stack.checkpointing = settings.activation_checkpointing
    if settings.dropout is not None:
        set_dropout(network, settings.dropout)
    try:
        with torch.random.fork_rng([bundle.device] if bundle.device.type == "cuda" else []), torch.enable_grad():
            yield
    finally:
        network.eval().zero_grad()
        for weight, trainable in was_trainable.items():
            weight.requires_grad_(trainable)
