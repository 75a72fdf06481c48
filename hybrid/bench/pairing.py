"""Held-out loss of a cross pairing beside transformers' EncoderDecoderModel, at equal steps, batches and text."""

import argparse
import itertools
import random
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn

import hybrid
from hybrid.bench import stock
from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.nn.layers import dropout_rate
from hybrid.objectives import Example, pack
from hybrid.objectives.collator import Collator
from hybrid.text.files import read_texts
from hybrid.training.corpus import python_docs
from hybrid.training.optimizer import learning_rate, make_optimizer
from hybrid.training.settings import Settings
from hybrid.training.trainer import choose_precision
from hybrid_kernels.bench.command import Command, Option
from hybrid_kernels.bench.records import markdown_table

OBJECTIVE = "span:whole_words=true"
COPIES = ["cross", "shared"]

Loss = Callable[[Sequence[Example]], Tensor]  # the mean over the targets' tokens


class Pairing(Command):
    options = (
        Option("--text", [], "the corpus (default: Python's documentation)"),
        Option("--column", help="the column that holds a table's text"),
        Option("--encoder", "distilbert/distilroberta-base", "a BERT, RoBERTa or XLM-R"),
        Option("--decoders", COPIES, "cross, shared or GPT-2s' names"),
        Option("--steps", 30),
        Option("--documents", 12, "in a batch"),
        Option("--held-out", 8, "batches"),
        Option("--max-length", 64, "tokens in a document"),
        Option("--lr", [1e-4, 3e-4], "to try for each model"),
    )

    def run(self) -> None:
        """Every weight trains, with no dropout. A decoder's peer follows it, unless an earlier one had the same."""
        args = self.args
        texts = list(read_texts(args.text, column=args.column)) if args.text else python_docs()
        contenders: dict[str, tuple[str, Callable[[Bundle], tuple[nn.Module, Loss]]]] = {}
        for decoder in args.decoders:
            other = args.encoder if decoder in COPIES else decoder
            contenders[f"Hybrid, {decoder}"] = decoder, _ours
            contenders.setdefault(f"transformers, {other}", (decoder, partial(_theirs, args.encoder, other)))
        rows = [["model", "learning rate", "held-out loss", "with sources shuffled"]]
        for (name, (decoder, contend)), lr in itertools.product(contenders.items(), args.lr):
            bundle = hybrid.pair(args.encoder, decoder).bundle
            batches = _batches(bundle, texts, args)
            held_out, training = batches[: args.held_out], batches[args.held_out :]
            (module, loss), dtype = contend(bundle), choose_precision(bundle, Settings())
            with dropout_rate(bundle.network, 0.0):  # transformers' model trains in eval mode
                _train(module, loss, training, Settings(lr=lr), dtype)
            shuffled = [[Example(each[at - 1].source, each[at].target) for at in range(len(each))] for each in held_out]
            with stock.autocast(bundle.device, dtype):
                rows.append([name, f"{lr:g}", f"{_mean(loss, held_out):.3f}", f"{_mean(loss, shuffled):.3f}"])
            print(*rows[-1], file=sys.stderr, flush=True)
        print(markdown_table(rows, text_columns=1))


def _batches(bundle: Bundle, texts: list[str], args: argparse.Namespace) -> list[list[Example]]:
    """Each text gives its first document, so that none is both trained on and held out."""
    size = args.documents * (args.steps + args.held_out)
    usable = [text for text in dict.fromkeys(texts) if len(text.split()) > 4]
    if len(usable) < size:
        raise HybridError(f"These settings need {size:,} texts, and there are {len(usable):,}. Give more with --text.")
    collator = Collator(bundle.format, OBJECTIVE, args.max_length, seed=0)
    examples = [collator.examples([text])[0] for text in random.Random(0).sample(usable, size)]
    return [examples[start : start + args.documents] for start in range(0, size, args.documents)]


def _ours(bundle: Bundle) -> tuple[nn.Module, Loss]:
    def loss(examples: Sequence[Example]) -> Any:
        return bundle.network(**{name: each.to(bundle.device) for name, each in pack(examples).items()}).loss

    return bundle.network, loss


def _theirs(encoder: str, decoder: str, bundle: Bundle) -> tuple[nn.Module, Loss]:
    """It is given our sentinels' embeddings, which serve it better than random ones."""
    torch.manual_seed(0)
    warnings.filterwarnings("ignore", "Version v4.12.0 introduces")
    model: Any = transformers.EncoderDecoderModel.from_encoder_decoder_pretrained(encoder, decoder)
    model.config.update({key: bundle.config[key] for key in ("decoder_start_token_id", "pad_token_id")})
    with torch.no_grad():
        for half, stack in zip((model.encoder, model.decoder), bundle.network.stacks, strict=True):
            half.resize_token_embeddings(stack.config.vocabulary, mean_resizing=False).weight.copy_(stack.tokens.weight)
        if (bias := bundle.network.state_dict().get("head.out.bias")) is not None:
            model.decoder.get_output_embeddings().bias.copy_(bias)

    def loss(examples: Sequence[Example]) -> Any:
        return model(**stock.pad(examples, bundle.device, bundle.format.source_tokenizer.pad)).loss

    return model.to(bundle.device).eval(), loss  # eval turns off only its dropout


def _train(module: nn.Module, loss: Loss, batches: list[list[Example]], settings: Settings, dtype: str) -> None:
    optimizer = make_optimizer(module.parameters(), settings)
    for step, batch in enumerate(batches, 1):
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(settings, step, len(batches))
        stock.train_step(partial(loss, batch), optimizer, dtype)


@torch.no_grad()
def _mean(loss: Loss, batches: list[list[Example]]) -> float:
    counts = [sum(len(example.target) for example in batch) for batch in batches]
    return sum(float(loss(batch)) * count for batch, count in zip(batches, counts, strict=True)) / sum(counts)
