"""A pairing's training step for `hybrid bench step`, as `pretrain` would take it.

A guided pairing's peer is transformers with PEFT, training a LoRA on the causal half. It does less: it has no encoder
to run, no aligned decoder and no gate.
"""

import argparse
import importlib.util
import random
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor

from hybrid.bench import stock
from hybrid.bench.step_passes import Arena, Batches, Entry, adamw, step_passes, trainer_passes, whole_batches
from hybrid.kinds.bundle import Bundle
from hybrid.objectives import packed_batch, resolve_objective
from hybrid.runtime.devices import native_bfloat16
from hybrid.storage import load_bundle, pair_bundle
from hybrid.storage.weights import export_weights
from hybrid.text.files import read_texts
from hybrid.training.cluster import Cluster
from hybrid.training.corpus import python_docs
from hybrid.training.settings import Settings, choose
from hybrid.training.trainer import Trainer
from hybrid.training.weights import training
from hybrid_kernels.bench.harness import Case, Pass, Unsupported, relative_error
from hybrid_kernels.bench.records import OURS

GUIDED_TOLERANCE = 0.3  # of a gradient that has come through every layer in int8


def aligned(arena: Arena, entry: Entry) -> dict[str, Pass]:
    encoder = load_bundle(arena.folder)
    torch.manual_seed(0)
    bundle = pair_bundle(encoder).place(arena.args.device, backend=entry.attention)
    return _ours(bundle, whole_batches(entry, arena.args.dtype), entry.batches, arena)


def guided_cases(args: argparse.Namespace) -> Iterator[Case]:
    bundle = load_bundle(args.model)
    if not bundle.causal_half():
        raise ValueError(f"--model {args.model} has no causal half. Name a guided pairing, such as shipped:base.")
    settings = choose(bundle, Settings(), fresh=False)
    texts = list(read_texts(args.text)) if args.text else python_docs()
    sample = bundle.tokenizer.encode(random.Random(0).sample(texts, min(len(texts), 1000)))
    batches: Batches = [[]]
    for document in (each[: settings.max_length] for each in sample if len(each) > 1):
        if sum(map(len, batches[-1])) + len(document) > settings.batch_tokens:
            batches.append([])
        batches[-1].append(document)
    del batches[args.steps :]

    def ours(dtype: str) -> dict[str, Pass]:
        given = Settings.of(dtype=dtype, compile=args.compile)
        return _ours(load_bundle(args.model).place(args.device), given, batches, cleanup)

    with ExitStack() as cleanup:
        peer = partial(_peft, bundle, settings, batches, torch.device(args.device))
        contenders = {OURS: partial(ours, "auto"), f"{OURS} in float32": partial(ours, "float32")}
        contenders["transformers with PEFT, the causal half alone"] = peer
        name = f"{bundle.name}, as pretrain trains it"
        yield Case(name, len(batches[0]), contenders, GUIDED_TOLERANCE, wall_clock=True)


def _ours(bundle: Bundle, given: Settings, batches: Batches, cleanup: ExitStack) -> dict[str, Pass]:
    network, settings = bundle.network, choose(bundle, given, fresh=False)
    objective = resolve_objective(None, bundle.format, settings.max_length)
    batches = [[document[: settings.max_length] for document in batch] for batch in batches]
    cleanup.enter_context(training(bundle, settings, bundle.trained_weights(settings.train, settings.lora_rank)[1]))
    trainer = Trainer(bundle, objective, settings, Cluster(), print)

    def error() -> float:
        """The loss and the adapter's gradient on four documents, against the reference backend's in float32."""
        documents, own_backend = batches[0][:4], bundle.backend
        packed = packed_batch(objective, documents, range(len(documents)), bundle.format, trainer.sampler)

        def answer(loss: Tensor) -> list[Tensor]:
            gradients = torch.autograd.grad(loss, list(trainer.weights.values()), materialize_grads=True)
            return [loss.detach(), torch.cat([gradient.flatten() for gradient in gradients])]

        network.use_backend("reference")
        expected = answer(network(**packed).loss)
        network.use_backend(own_backend)
        with trainer.in_precision():
            found = network(**packed).loss
        return relative_error(answer(found), expected)

    return trainer_passes(trainer, batches, error)


def _peft(bundle: Bundle, settings: Settings, batches: Batches, device: torch.device) -> dict[str, Pass]:
    """It is given the same text in full rows with no padding, and bfloat16 where the device has it."""
    if not importlib.util.find_spec("peft"):
        raise Unsupported("needs `pip install peft`")
    import peft

    causal, dtype = bundle.extra_models()["causal"], "bfloat16" if native_bfloat16(device) else "float32"
    config = transformers.AutoConfig.for_model(**causal.config)
    config.use_cache = False
    weights = export_weights(causal.network, causal.architecture)
    kind = getattr(transformers, causal.architecture.transformers_class)
    plain = kind.from_pretrained(None, config=config, state_dict=weights, dtype=dtype).to(device)
    model: Any = peft.get_peft_model(plain, peft.LoraConfig(r=settings.lora_rank, target_modules="all-linear"))

    def rows(documents: list[list[int]]) -> Tensor:
        encoded = causal.tokenizer.encode(list(map(bundle.tokenizer.decode, documents)))
        tokens = torch.tensor([token for each in encoded for token in each], device=device)
        count = -(-len(tokens) // settings.max_length)
        return tokens[: len(tokens) // count * count].view(count, -1)

    def loss(tokens: Tensor) -> Tensor:
        return model(tokens, labels=tokens).loss

    @torch.no_grad()
    def error() -> float:
        """Its loss on one row, against the causal half's."""
        row = rows(batches[0])[:1]
        tokens, lengths = row[0].cpu(), torch.tensor([[1], [row.shape[1] - 1]])
        return relative_error([loss(row).cpu()], [causal.network(tokens[:1], lengths[0], tokens[1:], lengths[1]).loss])

    optimizer = adamw(model)
    steps = [partial(stock.train_step, partial(loss, rows(documents)), optimizer, dtype) for documents in batches]
    return step_passes(batches, steps, error, lambda: f"in {dtype}", compiled=False)
