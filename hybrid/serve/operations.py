"""What the worker can run on a batch. A text that a model would cut is refused, since a client sees no warning."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hybrid import inference
from hybrid.api import Model
from hybrid.errors import HybridError
from hybrid.finetuning import Predictor
from hybrid.inference.embedding import embedder_for
from hybrid.inference.generating import Completion, completions
from hybrid.records import prediction_record
from hybrid.requests.encoders import PredictRequest
from hybrid.requests.writing import EmbedRequest, GenerateRequest
from hybrid.runtime.seeds import sample_seeds
from hybrid.serve.batching import OnPiece
from hybrid.writing import pipeline


@dataclass(frozen=True)
class ModelCall:
    model: Model
    settings: dict[str, Any] = field(default_factory=dict, hash=False)


class Fill(ModelCall):
    def __call__(self, texts: list[str], on_piece: OnPiece) -> list[list[pipeline.Fill]]:
        return self.model.fill(texts, **self.settings)


class Generate(ModelCall):
    """An input is a text and its seed, so that requests with different seeds share a batch."""

    def __call__(self, inputs: list[tuple[str, int | None]], on_piece: OnPiece) -> list[Completion]:
        texts, seeds = zip(*inputs, strict=True)
        return completions(self.model.bundle, texts, seeds, GenerateRequest.of(**self.settings), on_piece)


class Score(ModelCall):
    def __call__(self, texts: list[str], on_piece: OnPiece) -> list[inference.Score]:
        return self.model.score(texts, **self.settings)


class Embed(ModelCall):
    def __call__(self, texts: list[str], on_piece: OnPiece) -> list[list[float]]:
        embedder = embedder_for(self.model.bundle, EmbedRequest.of(**self.settings))
        vectors = embedder(texts)
        if embedder.cut:
            raise HybridError(f"A text is over the {embedder.max_length:,} tokens that this model reads. Split it.")
        return [vector.tolist() for vector in vectors]


class Predict(ModelCall):
    def __call__(self, inputs: list[Any], on_piece: OnPiece) -> list[dict[str, Any]]:
        predictor = Predictor(self.model.bundle, PredictRequest.model_validate(self.settings))
        results = predictor(inputs)
        if predictor.reader.overlong and "keep" not in self.settings:
            raise HybridError(
                f"A text is over the {predictor.reader.max_length:,} tokens that this model reads. Shorten it, or say "
                "which end to read with keep: start or end."
            )
        return [prediction_record(predictor.task, result) for result in results]


def draws(texts: Sequence[str], count: int, seed: int | None) -> list[tuple[str, int | None]]:
    """`Generate`'s inputs for `count` samples of each text, seeded as `Model.generate` seeds them."""
    return [(text, each) for text in texts for each in sample_seeds(seed, count)]
