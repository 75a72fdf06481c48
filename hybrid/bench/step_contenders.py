"""The T5 training steps that `hybrid bench step` times. All start from the same random weights, and use fused AdamW.

Ours is the trainer's own step, which corrupts and packs its documents as it goes. transformers' is given its
batches ready on the device, as if a data loader's workers always kept ahead.
"""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer
from transformers.utils import logging

import hybrid_kernels
from hybrid.bench import step_stock as stock
from hybrid.bench.step_passes import LR, Batches, Document, autocast, pool_bytes, step_passes, trainer_passes
from hybrid.objectives import Example, Span, pack
from hybrid.storage import load_bundle
from hybrid.training.cluster import Cluster
from hybrid.training.settings import Settings
from hybrid.training.trainer import Trainer
from hybrid_kernels.bench.collator import NumpyCollator
from hybrid_kernels.bench.harness import Pass, ours_backend, relative_error

SIZES = {"tiny": (256, 4), "small": (512, 6), "base": (768, 12)}  # width, and layers in each stack
WORDS, SENTINELS, EOS = 32000, 100, 1


@dataclass(frozen=True)
class Variant:
    """How transformers' T5 is run."""

    attention: str  # "eager", "sdpa", or "patched" for ours
    our_loss: bool = False
    graph: bool = False  # each batch's whole step as a CUDA graph


class Stock(NamedTuple):
    """transformers' T5, ready to train."""

    model: Any
    optimizer: torch.optim.Optimizer
    loss_of: Callable[..., Callable[[], Tensor]]
    error: Callable[[], float]


class Arena:
    """Holds the starting weights, in a folder that lasts as long as the `with` block.

    With few `layers` it compiles the same blocks in far less memory. Contenders that differ only in their batches,
    or in using CUDA graphs, share a model and its optimizer, so that all fit on one GPU.
    """

    def __init__(self, args: argparse.Namespace, layers: int | None = None) -> None:
        self.args, self.device, self.layers = args, torch.device(args.device), layers
        self.backend = ours_backend(self.device)
        self.folder = tempfile.TemporaryDirectory()
        self.stocks: dict[Variant, Stock] = {}

    def __enter__(self) -> Self:
        logging.disable_progress_bar()
        torch.manual_seed(0)
        width, layers = SIZES[self.args.size]
        sizes = {"d_model": width, "d_ff": 4 * width, "num_heads": max(width // 64, 1)}
        sizes["num_layers"] = self.layers or layers
        config = T5Config.from_dict({**sizes, "dropout_rate": self.args.dropout, "decoder_start_token_id": 0})
        with self.device:
            model = T5ForConditionalGeneration(config)
        model.save_pretrained(self.folder.name)
        pieces = ["<pad>", "</s>", "<unk>", "▁", "a", *map(str, range(5, WORDS))]
        pieces += [f"<extra_id_{index}>" for index in reversed(range(SENTINELS))]
        T5Tokenizer([(piece, 0.0) for piece in pieces]).save_pretrained(self.folder.name)
        return self

    def __exit__(self, *_: object) -> None:
        self.folder.cleanup()

    def ours(self, batches: Batches) -> dict[str, Pass]:
        args = self.args
        bundle = load_bundle(self.folder.name).place(args.device, backend=self.backend)
        most = max(sum(map(len, documents)) for documents in batches) + 4
        settings = Settings(
            batch_tokens=most, micro_batch=most, optimizer="adamw", dtype=args.dtype, compile=args.compile
        )

        def loss(examples: list[Example]) -> Tensor:
            return bundle.network(**{name: x.to(self.device) for name, x in pack(examples).items()}).loss

        error = partial(self._error, batches, bundle.network, loss, bundle.network.get_parameter("head.out.weight"))
        return trainer_passes(Trainer(bundle, Span(), settings, Cluster(), print), batches, error)

    def theirs(self, batches: Batches, variant: Variant) -> dict[str, Pass]:
        if (kind := replace(variant, graph=False)) not in self.stocks:
            self.stocks[kind] = self._stock(batches, kind)
        model, optimizer, loss_of, error = self.stocks[kind]
        mixed = len({len(row) for rows in batches for row in rows}) > 1
        # A GPU's fused attention copies a bias whose rows aren't aligned, and is compiled anew for it.
        multiple = 8 if mixed and self.device.type == "cuda" else 1
        padded = [stock.pad(_corrupt(documents), self.device, multiple) for documents in batches]

        def step(loss: Callable[[], Tensor]) -> None:
            with autocast(self.args.device, self.args.dtype):
                value = loss()
            value.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

        def note() -> str:
            real = torch.cat([batch["attention_mask"].flatten() for batch in padded]).float().mean()
            return f"{1 - float(real):.0%} of its input is padding"

        unmasked = {} if mixed else {"attention_mask": None}
        steps: list[Callable[[], None]] = [partial(step, loss_of(**{**batch, **unmasked})) for batch in padded]
        held = None
        if variant.graph:
            pool = torch.cuda.graph_pool_handle()
            steps, held = stock.as_graphs(steps, self.device, pool), partial(pool_bytes, pool)
        return step_passes(batches, steps, error, note, self.args.compile, held)

    def _stock(self, batches: Batches, variant: Variant) -> Stock:
        patched = variant.attention == "patched"
        model = self._load("eager" if patched else variant.attention).train()
        if patched:
            hybrid_kernels.patch(model, backend=self.backend)
        head: stock.Head = partial(stock.our_head, backend=self.backend) if variant.our_loss else stock.stock_head
        if self.args.compile:
            head = stock.compile_blocks(model, head, dynamic=len(batches) > 1)
        loss_of = partial(stock.patched_loss if patched else stock.stock_loss, model, head)
        on_gpu = self.device.type == "cuda"
        optimizer = torch.optim.AdamW(model.parameters(), LR, weight_decay=0, fused=True, capturable=on_gpu)

        def loss(examples: list[Example]) -> Tensor:
            return loss_of(**stock.pad(examples, self.device))()

        error = cache(partial(self._error, batches, model, loss, model.shared.weight))  # once, before it has trained
        return Stock(model, optimizer, loss_of, error)

    def _load(self, attention: str) -> Any:
        model: Any = T5ForConditionalGeneration.from_pretrained(self.folder.name, attn_implementation=attention)
        return model.to(self.device)

    @cached_property
    def _reference(self) -> Any:
        return self._load("eager").eval()

    def _error(
        self, batches: Batches, model: torch.nn.Module, loss: Callable[[list[Example]], Tensor], embedding: Tensor
    ) -> float:
        """The loss and the embedding's gradient on two documents, without dropout, against a plain T5's in fp32."""
        examples, reference = _corrupt([batches[0][0], batches[-1][-1]]), self._reference
        expected = reference(**stock.pad(examples, self.device), use_cache=False).loss
        model.eval()
        with autocast(self.args.device, self.args.dtype):
            found = loss(examples)
        gradients = torch.autograd.grad(found, embedding) + torch.autograd.grad(expected, reference.shared.weight)
        model.train()
        return relative_error([found, gradients[0]], [expected.detach(), gradients[1]])


def _corrupt(documents: list[Document]) -> list[Example]:
    collator = NumpyCollator(WORDS + SENTINELS - 1, EOS)
    return [Example(*(side[0].tolist() for side in collator.corrupt(np.array([tokens])))) for tokens in documents]
