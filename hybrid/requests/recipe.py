"""A recipe: which model to start from and how to train it, in one stage or several."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import model_validator

from hybrid.errors import HybridError
from hybrid.requests.models import Hardware
from hybrid.requests.reading import as_paths
from hybrid.requests.toml_files import read_toml
from hybrid.requests.training import LENGTHS, FinetuneRequest, PretrainRequest
from hybrid.settings import build, option, spelled

SOURCES = ("model", "encoder", "preset")
PRESETS = (
    "t5-tiny, t5-small, t5-base, encoder-tiny, encoder-small, encoder-base, gpt-tiny, gpt-small, gpt-base, bart-tiny, "
    "electra-tiny"
)
CORPUS = "Files, folders or patterns. With none, Python's own documentation."


class Stage(Hardware, PretrainRequest):
    """With no model, encoder or preset it starts from the stage before, which is paired if `decoder` is given."""

    corpus: str | tuple[str, ...] | None = option(None, CORPUS, flags=("CORPUS",))
    model: str | None = option(None, "Train this model further: a hub name or a folder.", "Model")
    encoder: str | None = option(None, "Pair this encoder with a decoder, and train the pair.", "Model")
    decoder: str | None = option(None, "aligned, cross, shared, or a causal model's name.", "Model", shown="aligned")
    preset: str | None = option(None, f"Start from scratch, from a TOML file or one of: {PRESETS}.", "Model")
    name: str = option("", "The stage's subfolder.", flags=())

    @model_validator(mode="after")
    def _has_one_start(self) -> Self:
        if len(given := [name for name in SOURCES if getattr(self, name)]) > 1:
            raise HybridError(f"{' and '.join(given)} each say which model to start from. Give one of them.")
        if self.decoder and (self.model or self.preset):
            raise HybridError(f"decoder is for pairing, but {given[0]} is trained as it is. Give --encoder instead.")
        if not re.fullmatch(r"[\w-]*", self.name) or self.name == "model":
            raise HybridError(f"A stage can't be called '{self.name}'. Use another word, fit to name a folder.")
        return self

    @property
    def paths(self) -> list[Path] | None:
        if self.corpus is None:
            return None
        return as_paths([self.corpus] if isinstance(self.corpus, str) else list(self.corpus))


class FinetuneRecipe(Hardware, FinetuneRequest):
    model: str | None = option(None, "A hub name or a folder.", "Task", shown="the shipped pairing")


def read_recipe(config: str | None, flags: Mapping[str, Any]) -> list[Stage]:
    """Layer a recipe's top-level keys, each stage's table, and the flags. A recipe with no stages gives one unnamed."""
    where = config or "pretrain"
    shared = spelled(read_toml(config), where) if config else {}
    tables = shared.pop("stage", None)
    if tables is None:
        return [_stage(_layer(shared, flags), where)]
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise HybridError(f"{where}: each stage must be a table that starts with [[stage]].")

    stages, pairs_later = [], any("decoder" in table for table in tables[1:])
    for number, table in enumerate(tables, 1):
        table = {"name": f"stage-{number}"} | spelled(table, where)
        # The model that is named outside the stages is where the first one starts.
        inapplicable = set() if number == 1 else set(SOURCES)
        if (pairs_later or number > 1) and "decoder" not in table:
            inapplicable.add("decoder")
        below, above = ({key: layer[key] for key in layer.keys() - inapplicable} for layer in (shared, flags))
        values = _layer(below, table, above)
        if number == 1 and pairs_later and "encoder" in values and "decoder" not in table:
            values["model"] = values.pop("encoder")
        stages.append(_stage(values, f"{where}, stage {number}"))
    if len({stage.name for stage in stages} - {""}) < len(stages):
        raise HybridError(f"{where}: each stage needs a name of its own.")
    return stages


def read_finetune_recipe(config: str | None, flags: Mapping[str, Any]) -> FinetuneRecipe:
    """A file's settings, under the flags."""
    values = _layer(spelled(read_toml(config), config) if config else {}, flags)
    return build(FinetuneRecipe, values, config or "finetune")


def _layer(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win. A length replaces any earlier length, and a model any earlier model."""
    values: dict[str, Any] = {}
    for layer in layers:
        replaced: list[str] = []
        for rivals in LENGTHS, SOURCES:
            replaced += rivals if layer.keys() & rivals else ()
        replaced += ["decoder"] if layer.keys() & {"model", "preset"} else []
        values = {key: value for key, value in values.items() if key not in replaced} | dict(layer)
    return values


def _stage(values: dict[str, Any], where: str) -> Stage:
    if "out" in values:
        raise HybridError(f"{where}: there is no setting 'out'. Give it as the flag --out.")
    return build(Stage, values, where)
