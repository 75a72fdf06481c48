"""Vectors that bring each text near its pair, as in Sentence-BERT."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor
from torch.nn import functional as F

from hybrid.checkpoints import Bundle
from hybrid.checkpoints.heads import encoder_of
from hybrid.inference.embedding import Embedder, embed
from hybrid.model.masked import Masked
from hybrid.model.pooling import Pooling
from hybrid.model.tuned import Matching
from hybrid.objectives import Example
from hybrid.tasks.tuning.reader import Reader
from hybrid.tasks.tuning.rows import Input, Row, inputs, text
from hybrid.tasks.tuning.settings import Options
from hybrid.text.files import Record

INPUTS, OUTPUTS = ("text",), ("text_pair",)


def row(record: Record) -> Row:
    return Row(record.place, inputs(record, INPUTS), text(record["text_pair"], "text_pair"))


def adapt(bundle: Bundle, rows: Sequence[Row], tests: Sequence[Row], options: Options, seed: int) -> Bundle:
    """A sentence model keeps its pooling and its length. Any other gets mean pooling."""
    encoder = encoder_of(bundle)
    pooling = encoder.pooling = bundle.pooling or Pooling(encoder.network.config.width)
    pooling.max_length = bundle.tuning.max_length or min(pooling.max_length or encoder.max_length, encoder.max_length)
    assert isinstance(encoder.network, Masked)
    network = Matching(encoder.network, pooling.to(bundle.device), Embedder(encoder).skip)
    return replace(encoder, network=network, tuning=replace(bundle.tuning, max_length=pooling.max_length))


def examples(reader: Reader, row: Row) -> list[Example]:
    pooling = reader.bundle.pooling
    assert pooling is not None
    texts = [pooling.prompt + _fitted(reader, each) for each in (*row.input, row.wanted)]
    runs = reader.tokenizer.encode([each.lower() for each in texts] if pooling.lowercase else texts)
    return [Example(*(reader.joined(run[: reader.room()]) for run in runs))]


def predict(reader: Reader, texts: Sequence[Input]) -> list[Tensor]:
    return list(embed(reader.bundle, [_fitted(reader, each) for (each,) in texts]))


def measure(reader: Reader, rows: Sequence[Row]) -> dict[str, float]:
    """How often a text's own pair is the nearest of all the pairs."""
    pairs = list(dict.fromkeys(each.wanted for each in rows))
    texts = [_fitted(reader, each) for each in (*(each.input[0] for each in rows), *pairs)]
    asked, offered = F.normalize(embed(reader.bundle, texts), dim=1).split([len(rows), len(pairs)])
    right = {(each.input, each.wanted) for each in rows}
    nearest = [int((offered @ vector).argmax()) for vector in asked]
    hits = sum((each.input, pairs[at]) in right for each, at in zip(rows, nearest, strict=True))
    return {"recall_at_1": 100 * hits / len(rows)}


def _fitted(reader: Reader, whole: str) -> str:
    prompt = reader.bundle.pooling.prompt if reader.bundle.pooling else ""
    return reader.shortened(whole, reader.room() - len(reader.tokens(prompt)))
