"""Held-out loss of a cross pairing beside transformers' EncoderDecoderModel, at equal steps, batches and text."""

import argparse
import itertools
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

import hybrid
from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.nn.layers import dropout_rate
from hybrid.nn.network import IGNORED
from hybrid.objectives import Example, pack
from hybrid.objectives.collator import Collator
from hybrid.text.files import read_texts
from hybrid.training.corpus import python_docs
from hybrid.training.optimizer import learning_rate, make_optimizer
from hybrid.training.settings import Settings
from hybrid.training.trainer import choose_precision
from hybrid_kernels.bench.command import positive

OBJECTIVE = "span:whole_words=true"
COPIES = ("cross", "shared")

Loss = Callable[[Sequence[Example]], Tensor]  # the mean over the targets' tokens


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("hybrid bench pairing", description=__doc__)
    add = parser.add_argument
    add("--text", nargs="+", help="the corpus (default: Python's documentation)")
    add("--column", help="the column that holds a table's text")
    add("--encoder", default="distilbert/distilroberta-base", help="a BERT, RoBERTa or XLM-R (default: %(default)s)")
    add("--decoders", nargs="+", default=COPIES, help="cross, shared or GPT-2s' names (default: the first two)")
    add("--steps", type=positive, default=30, help="default: %(default)s")
    add("--documents", type=positive, default=12, help="in a batch (default: %(default)s)")
    add("--held-out", type=positive, default=8, help="batches (default: %(default)s)")
    add("--max-length", type=positive, default=64, help="tokens in a document (default: %(default)s)")
    add("--lr", type=float, nargs="+", default=[1e-4, 3e-4], help="to try for each model (default: %(default)s)")
    args = parser.parse_args(argv)

    warnings.filterwarnings("ignore", "Version v4.12.0 introduces")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    texts = list(read_texts(args.text, column=args.column)) if args.text else python_docs()
    print("| model | learning rate | held-out loss | with sources shuffled |\n| --- | --- | --- | --- |")
    for row in compare(texts, args):
        print("| {} | {:g} | {:.3f} | {:.3f} |".format(*row), flush=True)


def compare(texts: list[str], args: argparse.Namespace) -> Iterator[tuple[str, float, float, float]]:
    """Every weight trains, with no dropout. A decoder's peer follows it, unless an earlier one had the same."""
    contenders: dict[str, tuple[str, Callable[[Bundle], tuple[nn.Module, Loss]]]] = {}
    for decoder in args.decoders:
        other = args.encoder if decoder in COPIES else decoder
        contenders[f"Hybrid, {decoder}"] = decoder, _ours
        contenders.setdefault(f"transformers, {other}", (decoder, partial(_theirs, args.encoder, other)))
    for (name, (decoder, contend)), lr in itertools.product(contenders.items(), args.lr):
        bundle = hybrid.pair(args.encoder, decoder).bundle
        batches = _batches(bundle, texts, args)
        held_out, training = batches[: args.held_out], batches[args.held_out :]
        module, loss = contend(bundle)
        dtype = getattr(torch, choose_precision(bundle, Settings()))
        loss = torch.autocast(bundle.device.type, dtype, dtype != torch.float32)(loss)
        with dropout_rate(bundle.network, 0.0):  # transformers' model trains in eval mode
            _train(module, loss, training, lr)
        shuffled = [[Example(each[at - 1].source, each[at].target) for at in range(len(each))] for each in held_out]
        yield name, lr, _mean(loss, held_out), _mean(loss, shuffled)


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
    model: Any = transformers.EncoderDecoderModel.from_encoder_decoder_pretrained(encoder, decoder)
    model.config.update({key: bundle.config[key] for key in ("decoder_start_token_id", "pad_token_id")})
    with torch.no_grad():
        for half, stack in zip((model.encoder, model.decoder), bundle.network.stacks, strict=True):
            half.resize_token_embeddings(stack.config.vocabulary, mean_resizing=False).weight.copy_(stack.tokens.weight)
        if (bias := bundle.network.state_dict().get("head.out.bias")) is not None:
            model.decoder.get_output_embeddings().bias.copy_(bias)

    def padded(rows: Sequence[Sequence[int]], filler: int) -> Tensor:
        return pad_sequence([torch.tensor(row) for row in rows], True, filler).to(bundle.device)

    def loss(examples: Sequence[Example]) -> Any:
        sources, targets = zip(*examples, strict=True)
        seen = padded([[1] * len(source) for source in sources], 0)
        return model(padded(sources, bundle.format.source_tokenizer.pad), seen, labels=padded(targets, IGNORED)).loss

    return model.to(bundle.device).eval(), loss  # eval turns off only its dropout


def _train(module: nn.Module, loss: Loss, batches: list[list[Example]], lr: float) -> None:
    settings = Settings(lr=lr)
    optimizer = make_optimizer(module.parameters(), settings)
    for step, batch in enumerate(batches, 1):
        loss(batch).backward()
        nn.utils.clip_grad_norm_(module.parameters(), settings.clip)
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(settings, step, len(batches))
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()
def _mean(loss: Loss, batches: list[list[Example]]) -> float:
    counts = [sum(len(example.target) for example in batch) for batch in batches]
    return sum(float(loss(batch)) * count for batch, count in zip(batches, counts, strict=True)) / sum(counts)


if __name__ == "__main__":
    main()
