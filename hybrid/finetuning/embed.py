"""Vectors that bring each text near its pair, as in Sentence-BERT."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor
from torch.nn import functional as F

from hybrid.finetuning.reader import Reader
from hybrid.finetuning.rows import Input, LabeledRow, inputs, text
from hybrid.inference.embedding import Embedder, embed
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.encoder import ContrastiveNetwork, Encoder, encoder_of
from hybrid.nn.pooling import Pooling
from hybrid.objectives import Example
from hybrid.requests.training import FinetuneRequest
from hybrid.requests.writing import EmbedRequest
from hybrid.text.files import Record

INPUTS, OUTPUTS = ("text",), ("text_pair",)


def row(record: Record) -> LabeledRow:
    return LabeledRow(record.place, inputs(record, INPUTS), text(record["text_pair"], "text_pair"))


def adapt(bundle: Bundle, rows: Sequence[LabeledRow], tests: Sequence[LabeledRow], request: FinetuneRequest) -> Bundle:
    """A sentence model keeps its pooling and its length. Any other gets mean pooling."""
    encoder = encoder_of(bundle)
    pooling = encoder.pooling = bundle.pooling or Pooling(encoder.network.config.width)
    pooling.max_length = bundle.tuning.max_length or min(pooling.max_length or encoder.max_length, encoder.max_length)
    network = ContrastiveNetwork(encoder.network.encoder, pooling.to(bundle.device), Embedder(encoder).skip)
    return encoder.into(Encoder, network=network, tuning=replace(bundle.tuning, max_length=pooling.max_length))


def examples(reader: Reader, row: LabeledRow) -> list[Example]:
    pooling = reader.bundle.pooling
    assert pooling is not None
    texts = [pooling.prompt + _fitted(reader, each) for each in (*row.input, row.wanted)]
    runs = reader.tokenizer.encode([each.lower() for each in texts] if pooling.lowercase else texts)
    return [Example(*(reader.joined(run[: reader.room()]) for run in runs))]


def predict(reader: Reader, texts: Sequence[Input]) -> list[Tensor]:
    return list(embed(reader.bundle, [_fitted(reader, each) for (each,) in texts], EmbedRequest()))


def measure(reader: Reader, rows: Sequence[LabeledRow]) -> dict[str, float]:
    """How often a text's own pair is the nearest of all the pairs."""
    pairs = list(dict.fromkeys(each.wanted for each in rows))
    texts = [_fitted(reader, each) for each in (*(each.input[0] for each in rows), *pairs)]
    asked, offered = F.normalize(embed(reader.bundle, texts, EmbedRequest()), dim=1).split([len(rows), len(pairs)])
    right = {(each.input, each.wanted) for each in rows}
    nearest = [int((offered @ vector).argmax()) for vector in asked]
    hits = sum((each.input, pairs[at]) in right for each, at in zip(rows, nearest, strict=True))
    return {"recall_at_1": 100 * hits / len(rows)}


def _fitted(reader: Reader, whole: str) -> str:
    prompt = reader.bundle.pooling.prompt if reader.bundle.pooling else ""
    return reader.shortened(whole, reader.room() - len(reader.tokens(prompt)))
