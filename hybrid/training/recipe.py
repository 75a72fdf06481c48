"""A recipe: which model to start from and how to train it, in one stage or several."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.settings import build, read_toml, spelled, suggest
from hybrid.training.settings import LENGTHS, Settings

SOURCES = ("model", "encoder", "preset")


@dataclass(frozen=True)
class Start:
    """What a stage starts from. With none of the first three it is the stage before, paired if `decoder` is given."""

    model: str | None = None
    encoder: str | None = None
    preset: str | None = None
    decoder: str | None = None
    corpus: str | tuple[str, ...] | None = None
    device: str = "auto"
    backend: str = "auto"
    name: str = ""  # the stage's subfolder

    def __post_init__(self) -> None:
        if len(given := [name for name in SOURCES if getattr(self, name)]) > 1:
            raise HybridError(f"{' and '.join(given)} each say which model to start from. Give one of them.")
        if self.decoder and (self.model or self.preset):
            raise HybridError(f"decoder is for pairing, but {given[0]} is trained as it is. Give --encoder instead.")
        if not re.fullmatch(r"[\w-]*", self.name) or self.name == "model":
            raise HybridError(f"A stage can't be called '{self.name}'. Use another word, fit to name a folder.")

    @property
    def paths(self) -> list[Path] | None:
        """The corpus as paths, which can't be mistaken for texts."""
        names = [self.corpus] if isinstance(self.corpus, str) else self.corpus
        return None if names is None else [Path(name) for name in names]


@dataclass(frozen=True)
class Stage:
    start: Start
    settings: dict[str, Any]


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
    if len({stage.start.name for stage in stages} - {""}) < len(stages):
        raise HybridError(f"{where}: each stage needs a name of its own.")
    return stages


def layered(config: str | None, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a recipe that has no stages, under the flags."""
    return _layer(spelled(read_toml(config), config) if config else {}, flags)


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
    starting, training = ([field.name for field in fields(cls)] for cls in (Start, Settings))
    for name in values.keys() - {*starting, *training}:
        advice = "Give it as the flag --out." if name == "out" else suggest(name, [*starting, *training])
        raise HybridError(f"{where}: there is no setting '{name}'. {advice}")
    settings = {name: values[name] for name in training if name in values}
    build(Settings, settings, where)  # so that a slip in the last stage is refused before the first one runs
    return Stage(build(Start, {name: values[name] for name in starting if name in values}, where), settings)
