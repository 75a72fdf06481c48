"""A guided pairing's training step, for `hybrid bench step`, beside transformers and PEFT training its causal LoRA.

The peer does less: it has no encoder to run, no aligned decoder and no gate.
"""

import argparse
import importlib.util
import random
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor

from hybrid.bench.step_passes import LR, Batches, step_passes, trainer_passes
from hybrid.kinds.bundle import Bundle
from hybrid.objectives import packed_batch, resolve_objective
from hybrid.runtime.devices import native_bfloat16
from hybrid.storage import load_bundle
from hybrid.storage.weights import export_weights
from hybrid.text.files import read_texts
from hybrid.training.cluster import Cluster
from hybrid.training.corpus import python_docs
from hybrid.training.settings import Settings, choose
from hybrid.training.trainer import Trainer
from hybrid.training.weights import training
from hybrid_kernels.bench.harness import Case, Pass, Unsupported, relative_error
from hybrid_kernels.bench.records import OURS

TOLERANCE = 0.3  # of a gradient that has come through every layer in int8


def guided_case(args: argparse.Namespace, cleanup: ExitStack) -> Case:
    bundle = load_bundle(args.model)
    if not bundle.causal_half():
        raise ValueError(f"--model {args.model} has no causal half. Name a guided pairing, such as shipped:base.")
    settings = choose(bundle, Settings(), fresh=False)
    texts = list(read_texts(args.text)) if args.text else python_docs()
    sample = bundle.tokenizer.encode(random.Random(0).sample(texts, min(len(texts), 1000)))
    documents = [each[: settings.max_length] for each in sample if len(each) > 1]
    batches = _batches(documents, settings.batch_tokens, args.steps)
    contenders = {
        OURS: partial(_ours, args, batches, "auto", cleanup),
        f"{OURS} in float32": partial(_ours, args, batches, "float32", cleanup),
        "transformers with PEFT, the causal half alone": partial(_peft, args, bundle, batches),
    }
    return Case(f"{bundle.name}, as pretrain trains it", len(batches[0]), contenders, TOLERANCE, wall_clock=True)


def _batches(documents: list[list[int]], tokens: int, count: int) -> Batches:
    batches: Batches = [[]]
    for document in documents:
        if sum(map(len, batches[-1])) + len(document) > tokens:
            batches.append([])
        batches[-1].append(document)
    return batches[:count]


def _ours(args: argparse.Namespace, batches: Batches, dtype: str, cleanup: ExitStack) -> dict[str, Pass]:
    bundle = load_bundle(args.model).place(args.device)
    settings = choose(bundle, Settings.of(dtype=dtype, compile=args.compile), fresh=False)
    objective = resolve_objective(None, bundle.format, settings.max_length)
    cleanup.enter_context(training(bundle, settings, bundle.trained_weights(settings.train, settings.lora_rank)[1]))
    trainer = Trainer(bundle, objective, settings, Cluster(), print)

    def error() -> float:
        """The loss and the gradient on two documents, against plain float32's."""
        packed = packed_batch(objective, batches[0][:2], range(len(batches[0][:2])), bundle.format, trainer.sampler)

        def answer() -> list[Tensor]:
            loss = bundle.network(**packed).loss
            gradients = torch.autograd.grad(loss, list(trainer.weights.values()), materialize_grads=True)
            return [loss.detach(), torch.cat([gradient.flatten() for gradient in gradients])]

        with trainer.in_precision():
            found = answer()
        return relative_error(found, answer())

    return trainer_passes(trainer, batches, error)


def _peft(args: argparse.Namespace, bundle: Bundle, batches: Batches) -> dict[str, Pass]:
    """It is given the same text in full rows with no padding, and bfloat16 where the device has it."""
    if not importlib.util.find_spec("peft"):
        raise Unsupported("needs `pip install peft`")
    import peft

    causal, settings = bundle.extra_models()["causal"], choose(bundle, Settings(), fresh=False)
    dtype = torch.bfloat16 if native_bfloat16(torch.device(args.device)) else torch.float32
    config = transformers.AutoConfig.for_model(**causal.config)
    config.use_cache = False
    weights = export_weights(causal.network, causal.architecture)
    kind = getattr(transformers, causal.architecture.transformers_class)
    stock = kind.from_pretrained(None, config=config, state_dict=weights, dtype=dtype).to(args.device)
    model: Any = peft.get_peft_model(stock, peft.LoraConfig(r=settings.lora_rank, target_modules="all-linear"))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, LR, weight_decay=0, fused=True)

    def rows(documents: list[list[int]]) -> Tensor:
        encoded = causal.tokenizer.encode(list(map(bundle.tokenizer.decode, documents)))
        tokens = torch.tensor([token for each in encoded for token in each], device=args.device)
        count = -(-len(tokens) // settings.max_length)
        return tokens[: len(tokens) // count * count].view(count, -1)

    def step(tokens: Tensor) -> None:
        with torch.autocast(args.device, torch.bfloat16, enabled=dtype == torch.bfloat16):
            loss = model(tokens, labels=tokens).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trained, settings.clip)
        optimizer.step()
        optimizer.zero_grad()

    @torch.no_grad()
    def error() -> float:
        """Its loss on one row, against the causal half's."""
        row = rows(batches[0])[:1]
        tokens, lengths = row[0].cpu(), torch.tensor([[1], [row.shape[1] - 1]])
        expected = causal.network(tokens[:1], lengths[0], tokens[1:], lengths[1]).loss
        return relative_error([model(row, labels=row).loss.cpu()], [expected])

    steps: list[Callable[[], None]] = [partial(step, rows(documents)) for documents in batches]
    return step_passes(batches, steps, error, lambda: f"in {str(dtype).removeprefix('torch.')}", compiled=False)
