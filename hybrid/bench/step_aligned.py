"""The aligned pairing's training step, for `hybrid bench step`: a random ModernBERT, trained as `pretrain` would."""

import argparse
import tempfile
from contextlib import ExitStack
from functools import partial
from typing import Self

import torch
from tokenizers.pre_tokenizers import ByteLevel
from torch import Tensor
from transformers import ModernBertConfig, ModernBertForMaskedLM, RobertaTokenizer
from transformers.utils import logging

from hybrid.bench.step_passes import Batches, autocast, trainer_passes
from hybrid.kinds.bundle import Bundle
from hybrid.objectives import Objective, Sampler, packed_batch, resolve_objective
from hybrid.storage import load_bundle, pair_bundle
from hybrid.training.cluster import Cluster
from hybrid.training.settings import Settings, choose
from hybrid.training.trainer import Trainer
from hybrid.training.weights import training
from hybrid_kernels.bench.harness import Pass, relative_error

SIZES = {"tiny": (256, 4), "small": (512, 10), "base": (768, 22)}  # width and layers
VOCABULARY = 50368
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


class AlignedArena:
    """Holds the encoder's weights, in a folder that lasts as long as the `with` block.

    With few `layers` it compiles the same blocks in far less memory.
    """

    def __init__(self, args: argparse.Namespace, layers: int | None = None) -> None:
        self.args, self.layers, self.cleanup = args, layers, ExitStack()

    def __enter__(self) -> Self:
        logging.disable_progress_bar()
        torch.manual_seed(0)
        self.folder = self.cleanup.enter_context(tempfile.TemporaryDirectory())
        width, layers = SIZES[self.args.size]
        sizes = {"hidden_size": width, "intermediate_size": 3 * width // 2, "num_attention_heads": max(width // 64, 1)}
        sizes |= {"num_hidden_layers": self.layers or layers, "vocab_size": VOCABULARY}
        ids = {"bos_token_id": 0, "cls_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "sep_token_id": 2}
        with torch.device(self.args.device):
            model = ModernBertForMaskedLM(ModernBertConfig.from_dict(sizes | ids))
        model.save_pretrained(self.folder)
        # Three tokens in four start a word, which in a byte-level vocabulary is spelled Ġ.
        pieces = [*SPECIAL, *sorted(ByteLevel.alphabet())]
        pieces += [f"Ġw{token}" if token % 4 else f"w{token}" for token in range(len(pieces), VOCABULARY)]
        RobertaTokenizer({piece: token for token, piece in enumerate(pieces)}, []).save_pretrained(self.folder)
        return self

    def __exit__(self, *_: object) -> None:
        self.cleanup.close()

    def ours(self, batches: Batches, backend: str, compile: bool) -> dict[str, Pass]:
        torch.manual_seed(0)
        bundle = pair_bundle(load_bundle(self.folder)).place(self.args.device, backend=backend)
        most = max(sum(map(len, documents)) for documents in batches) + 4
        values = {"batch_tokens": most, "micro_batch": most, "dtype": self.args.dtype, "compile": compile}
        settings = choose(bundle, Settings.of(**values), fresh=False)
        objective = resolve_objective(None, bundle.format, settings.max_length)
        # Documents are cut to the pairing's own length, and hold no special token.
        batches = [
            [[max(token, len(SPECIAL)) for token in row[: settings.max_length]] for row in rows] for rows in batches
        ]
        self.cleanup.enter_context(
            training(bundle, settings, bundle.trained_weights(settings.train, settings.lora_rank)[1])
        )
        error = partial(self._error, bundle, objective, batches)
        return trainer_passes(Trainer(bundle, objective, settings, Cluster(), print), batches, error)

    def _error(self, bundle: Bundle, objective: Objective, batches: Batches) -> float:
        """The loss and the adapter's gradient on four documents, against the reference backend's in fp32."""
        network, documents = bundle.network.train(), batches[0][:4]
        packed = packed_batch(objective, documents, range(len(documents)), bundle.format, Sampler(bundle.device))
        weights = [weight for weight in network.parameters() if weight.requires_grad]

        def answer(backend: str, dtype: str) -> list[Tensor]:
            network.use_backend(backend)
            with autocast(self.args.device, dtype):
                loss = network(**packed).loss
            gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
            return [loss.detach(), torch.cat([gradient.flatten() for gradient in gradients])]

        backend = network.backend
        expected = answer("reference", "float32")
        return relative_error(answer(backend, self.args.dtype), expected)
