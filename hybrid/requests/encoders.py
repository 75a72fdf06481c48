"""The settings of `search`, `cluster` and `predict`."""

from typing import Self

from pydantic import model_validator

from hybrid.errors import HybridError
from hybrid.requests.training import Keep
from hybrid.requests.writing import GenerateRequest
from hybrid.settings import Request, option


class Instructed(Request):
    instruction: str | None = option(None, "What the model reads before each text. Only the text is pooled.")


class SearchRequest(Instructed):
    query_instruction: str | None = option(None, "What it reads before the query.", shown="the texts' instruction")
    top: int = option(10, "How many texts to give.", gt=0)


class ClusterRequest(Instructed):
    groups: int | None = option(None, "How many groups to make.", shown="the number that fits best", gt=0)
    seed: int = option(0, "Decides where k-means starts.", ge=0, lt=1 << 32)


class PredictRequest(GenerateRequest):
    """The settings of `generate` are for seq2seq alone."""

    max_length: int | None = option(None, "The most tokens to read at once.", "Input", shown="as in tuning")
    keep: Keep | None = option(None, "Cut a longer text, and keep this part.", "Input", shown="as in tuning")
    samples: int | None = option(None, "Refused, as an input has one prediction.", flags=())

    @model_validator(mode="after")
    def _has_no_samples(self) -> Self:
        if self.samples is not None:
            raise HybridError("predict gives one result for each input. Leave out samples, or use generate.")
        return self
