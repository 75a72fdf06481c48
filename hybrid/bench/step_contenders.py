"""The training steps that `hybrid bench step` times. All start from the same random T5, and use fused AdamW.

Ours is the trainer's own step, which corrupts and packs its documents as it goes. transformers' is given its
batches ready on the device, as if a data loader's workers always kept ahead.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import T5Config, T5ForConditionalGeneration, T5Tokenizer
from transformers.utils import logging

import hybrid_kernels
from hybrid.checkpoints import load_bundle
from hybrid.checkpoints.devices import place
from hybrid.objectives import Example, Span, pack
from hybrid.training.cluster import Cluster
from hybrid.training.order import Batch, derive
from hybrid.training.settings import Settings
from hybrid.training.trainer import Trainer
from hybrid_kernels.bench.collator import NumpyCollator
from hybrid_kernels.bench.harness import Pass, ours_backend, relative_error

SIZES = {"tiny": (256, 4), "small": (512, 6), "base": (768, 12)}  # width, and layers in each stack
WORDS, SENTINELS, EOS, IGNORED = 32000, 100, 1, -100
LR = 1e-4

Document = list[int]
Batches = list[list[Document]]


class Arena:
    """Holds the starting weights, in a folder that lasts as long as the `with` block."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.device, self.dtype = args, torch.device(args.device), getattr(torch, args.dtype)
        self.backend = ours_backend(self.device)
        self.folder = tempfile.TemporaryDirectory()

    def __enter__(self) -> Self:
        logging.disable_progress_bar()
        torch.manual_seed(0)
        width, layers = SIZES[self.args.size]
        sizes = {"d_model": width, "d_ff": 4 * width, "num_heads": max(width // 64, 1), "num_layers": layers}
        config = T5Config.from_dict({**sizes, "dropout_rate": self.args.dropout, "decoder_start_token_id": 0})
        T5ForConditionalGeneration(config).save_pretrained(self.folder.name)
        pieces = ["<pad>", "</s>", "<unk>", "▁", "a", *map(str, range(5, WORDS))]
        pieces += [f"<extra_id_{index}>" for index in reversed(range(SENTINELS))]
        T5Tokenizer([(piece, 0.0) for piece in pieces]).save_pretrained(self.folder.name)
        return self

    def __exit__(self, *_: object) -> None:
        self.folder.cleanup()

    def ours(self, batches: Batches) -> dict[str, Pass]:
        bundle = place(load_bundle(self.folder.name), self.args.device, backend=self.backend)
        most = max(sum(map(len, documents)) for documents in batches) + 4
        settings = Settings(batch_tokens=most, micro_batch=most, dtype=self.args.dtype, compile=self.args.compile)
        trainer = Trainer(bundle, Span(), settings, Cluster(), print)
        waits: list[float] = []

        def step(documents: list[Document]) -> None:
            began, seeds = time.perf_counter(), [derive(len(waits), index) for index in range(len(documents))]
            outcome = trainer.step(Batch(documents, seeds), len(waits), LR)
            trainer.optimizer.zero_grad()  # so that the gradients count in the next step's peak memory
            waits.append(outcome.data_seconds / (time.perf_counter() - began))

        def loss(examples: list[Example]) -> Tensor:
            return bundle.network(**{name: x.to(self.device) for name, x in pack(examples).items()}).loss

        def note() -> str:
            return f"no padding; corrupting and packing take {np.median(waits):.1%} of a step"

        error = partial(self._error, batches, bundle.network, loss, bundle.network.head.out.weight)
        return self._passes(batches, [partial(step, documents) for documents in batches], error, note)

    def theirs(self, batches: Batches, patched: bool = False, our_loss: bool = False) -> dict[str, Pass]:
        model = self._stock()
        if patched:
            hybrid_kernels.patch(model, backend=self.backend)
        forward: Callable[..., Tensor] = partial(_our_loss, self.backend) if our_loss else _stock_loss
        timed = torch.compile(forward, dynamic=len(batches) > 1) if self.args.compile else forward
        optimizer = torch.optim.AdamW(model.parameters(), LR, weight_decay=0, fused=True)
        padded = [self._pad(_corrupt(documents)) for documents in batches]

        def step(batch: dict[str, Tensor]) -> None:
            with self._autocast():
                loss = timed(model, **batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()

        def note() -> str:
            places = sum(batch["input_ids"].numel() for batch in padded)
            real = sum(len(example.source) for documents in batches for example in _corrupt(documents))
            return f"{1 - real / places:.0%} of its input is padding"

        error = partial(self._error, batches, model, lambda x: forward(model, **self._pad(x)), model.shared.weight)
        return self._passes(batches, [partial(step, batch) for batch in padded], error, note)

    def _passes(
        self, batches: Batches, steps: list[Callable[[], None]], error: Callable[[], float], note: Callable[[], str]
    ) -> dict[str, Pass]:
        def run() -> None:
            for step in steps:
                step()

        tokens = sum(len(document) for documents in batches for document in documents)
        sample = None if self.args.compile else steps[0]  # a compiler should meet every shape before the timing
        return {f"{len(steps)} step{'s' * (len(steps) > 1)}": Pass(run, error, tokens=tokens, sample=sample, note=note)}

    def _stock(self) -> Any:
        model: Any = T5ForConditionalGeneration.from_pretrained(
            self.folder.name, attn_implementation=self.args.attention
        )
        return model.to(self.device).train()

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def _pad(self, examples: list[Example]) -> dict[str, Tensor]:
        sources, targets = ([torch.tensor(run) for run in side] for side in zip(*examples, strict=True))
        batch = {"input_ids": pad_sequence(sources, True), "labels": pad_sequence(targets, True, IGNORED)}
        if len(set(map(len, sources))) > 1:
            batch["attention_mask"] = pad_sequence([torch.ones_like(source) for source in sources], True)
        return {name: tensor.to(self.device) for name, tensor in batch.items()}

    def _error(
        self, batches: Batches, model: torch.nn.Module, loss: Callable[[list[Example]], Tensor], embedding: Tensor
    ) -> float:
        """The loss and the embedding's gradient on two documents, without dropout, against stock T5's in fp32."""
        examples, stock = _corrupt([batches[0][0], batches[-1][-1]]), self._stock().eval()
        expected = _stock_loss(stock, **self._pad(examples))
        model.eval()
        with self._autocast():
            found = loss(examples)
        gradients = torch.autograd.grad(found, embedding) + torch.autograd.grad(expected, stock.shared.weight)
        model.train()
        return relative_error([found, gradients[0]], [expected.detach(), gradients[1]])


def _corrupt(documents: list[Document]) -> list[Example]:
    collator = NumpyCollator(WORDS + SENTINELS - 1, EOS)
    return [Example(*(side[0].tolist() for side in collator.corrupt(np.array([tokens])))) for tokens in documents]


def _stock_loss(model: Any, **batch: Tensor) -> Tensor:
    return model(**batch, use_cache=False).loss


def _our_loss(
    backend: str, model: Any, input_ids: Tensor, labels: Tensor, attention_mask: Tensor | None = None
) -> Tensor:
    hidden = model.decoder(
        input_ids=model.prepare_decoder_input_ids_from_labels(labels),
        encoder_hidden_states=model.encoder(input_ids=input_ids, attention_mask=attention_mask)[0],
        encoder_attention_mask=attention_mask,
        use_cache=False,
    )[0]
    features = hidden.flatten(0, 1) * model.model_dim**-0.5
    return hybrid_kernels.denoising_loss(features, model.lm_head.weight, labels.flatten(), backend=backend)
