"""A text written for each text: a title, a summary, a translation."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from hybrid.errors import HybridError
from hybrid.finetuning.reader import Reader
from hybrid.finetuning.rows import Input, LabeledRow, inputs, text
from hybrid.inference import generate
from hybrid.inference.generating import decoding
from hybrid.inference.scoring import answer_tokens
from hybrid.kinds.bundle import Bundle
from hybrid.objectives import Example
from hybrid.requests.training import FinetuneRequest
from hybrid.requests.writing import GenerateRequest
from hybrid.storage import pair_bundle
from hybrid.text.files import Record
from hybrid.text.rouge import rouge

INPUTS, OUTPUTS = ("source",), ("target",)
HEADROOM = 1.25  # a model may write this many times its longest target


def row(record: Record) -> LabeledRow:
    """Of a list of targets the first is learned, and the nearest is scored."""
    targets = record["target"] if isinstance(record["target"], list | tuple) else [record["target"]]
    return LabeledRow(record.place, inputs(record, INPUTS), [text(each, "target") for each in targets or [None]])


def adapt(bundle: Bundle, rows: Sequence[LabeledRow], tests: Sequence[LabeledRow], request: FinetuneRequest) -> Bundle:
    """The model will answer, greedily, at up to about the length of its targets. A bare encoder is paired first."""
    if bundle.network.encoder is None:
        raise HybridError(f"{bundle.name} has no encoder to read a source with. Use a pairing, a T5 or a BART.")
    bundle = bundle if bundle.writes else pair_bundle(bundle)
    forced = {name: token for name, token in bundle.defaults.items() if name == "first_token"}
    bundle = replace(bundle, defaults={"mode": "answer"} | forced)
    reader = Reader(bundle)
    made = [example for each in rows for example in examples(reader, each)]
    source, target = (max(map(len, side)) for side in zip(*made, strict=True))
    spare = reader.max_length - (source if bundle.shares_positions else 1)
    bundle.defaults["max_tokens"] = max(target, min(spare, int(HEADROOM * target)))
    return bundle


def examples(reader: Reader, row: LabeledRow) -> list[Example]:
    """A target that is cut keeps its start, and loses the token that would teach the model to end there."""
    bundle, room, limit = reader.bundle, _room(reader), reader.max_length - 1
    target = answer_tokens(bundle, row.wanted[0])
    if bundle.shares_positions:
        room, limit = reader.shares([len(reader.tokens(row.input[0])), len(target)], room)
    reader.overlong += len(target) > limit
    return [bundle.format.answer(bundle.tokenizer.encode([reader.shortened(row.input[0], room)])[0], target[:limit])]


def predict(reader: Reader, texts: Sequence[Input], request: GenerateRequest) -> list[str]:
    bundle, request = reader.bundle, request.with_defaults({"mode": "answer"})
    room = _room(reader) - decoding(bundle, request).max_tokens * bundle.shares_positions
    if room < 1:
        raise HybridError(f"max_tokens leaves the text none of the model's {reader.max_length} positions. Lower it.")
    return generate(bundle, [reader.shortened(source, room) for (source,) in texts], request)


def measure(reader: Reader, rows: Sequence[LabeledRow]) -> dict[str, float]:
    scores = rouge(predict(reader, [each.input for each in rows], GenerateRequest()), [each.wanted for each in rows])
    return {kind: fmean(score[kind] for score in scores) for kind in ("rougeL", "rouge1", "rouge2")}


def _room(reader: Reader) -> int:
    return reader.max_length - len(reader.bundle.format.answer([]).source)
