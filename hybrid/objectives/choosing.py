"""From what a user asked for to an objective that suits the model."""

import inspect
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from hybrid.errors import HybridError
from hybrid.objectives.blanks import Blanks
from hybrid.objectives.causal import Clm
from hybrid.objectives.custom import Custom
from hybrid.objectives.examples import Objective
from hybrid.objectives.formats import BlankFormat, OneMask, Plain, Rewrite, Sentinels
from hybrid.objectives.gaps import Gaps
from hybrid.objectives.masking import Mlm, Rtd
from hybrid.objectives.mixture import Mixture
from hybrid.objectives.phrases import Phrases
from hybrid.objectives.rewording import Rewording
from hybrid.objectives.rewriting import Bart
from hybrid.objectives.slips import Slips
from hybrid.objectives.span import Prefix, Span
from hybrid.objectives.typing import Typing
from hybrid.requests.toml_files import presets, read_toml
from hybrid.settings import build, suggest
from hybrid.text.tokenizer import Tokenizer

Spec = str | Mapping[str, Any] | Objective

OBJECTIVES: dict[str, Any] = {
    kind.__name__.lower(): kind
    for kind in (Mlm, Span, Phrases, Blanks, Bart, Prefix, Clm, Rtd, Gaps, Typing, Rewording, Slips)
}
NAMES = (*OBJECTIVES, "ul2")  # the last is a mixture, which its preset spells out
FOR_NETWORKS = tuple(name for name in NAMES if not hasattr(OBJECTIVES.get(name), "teaches"))  # the others train heads


def resolve_objective(spec: Spec | None, format: BlankFormat, max_length: int) -> Objective:
    """The objective, or with no `spec` the model's own, checked for documents of up to `max_length` tokens."""
    objective = build_objective(format.objective if spec is None else spec)
    if not suits(objective, format):
        raise _unsuitable(spec, "model", [format])
    for part in _parts(objective):
        if hasattr(part, "check"):
            part.check(format, max_length)
    return objective


def format_for(spec: Spec, tokenizer: Tokenizer, max_length: int) -> BlankFormat:
    """How the objective is spelled when there is a tokenizer but no model."""
    objective = build_objective(spec)
    end: Any = next(iter(tokenizer.closing), tokenizer.eos)
    kinds: list[type[BlankFormat]] = [Sentinels] if tokenizer.sentinels else []
    kinds += [Rewrite, OneMask] if tokenizer.mask is not None else []
    formats = [kind(tokenizer, max_length, end) for kind in (*kinds, Plain) if end is not None or kind is OneMask]
    for format in formats:
        if suits(objective, format):
            return format
    raise _unsuitable(spec, "tokenizer", formats)


def suits(objective: Objective, format: BlankFormat) -> bool:
    """An objective that lists no `formats` suits them all."""
    return all(format.name in getattr(part, "formats", [format.name]) for part in _parts(objective))


def build_objective(spec: Spec) -> Objective:
    """`spec` is any of these:

    - a name, a name with settings ("mlm:density=0.3,unit=word"), or a TOML file with an [objective] table;
    - a table of a `name` and settings, or one whose `mix` lists such tables, each with a `weight`;
    - an objective, or a function of one document as `Custom` takes.
    """
    if callable(spec):
        return _own_code(spec)
    if not isinstance(spec, str | Mapping):
        raise HybridError(f"The objective is {spec!r}. Give a name, a table of settings or a function.")
    table = _read(spec) if isinstance(spec, str) else dict(spec)
    if "mix" in table:
        return _mixture(table)
    name = str(table.pop("name", ""))
    if name not in NAMES:
        raise HybridError(f"There is no objective {name!r}. {suggest(name, NAMES)}")
    if name not in OBJECTIVES:
        if table:
            raise HybridError(f"{name} is a mixture, and has no settings. Copy {presets()[name]} and change its parts.")
        return build_objective(str(presets()[name]))
    objective: Objective = build(OBJECTIVES[name], table, f"the {name} objective")
    return objective


def in_words(objective: Objective) -> str:
    """For a person: its name, and the settings that aren't its defaults."""
    if isinstance(objective, Mixture):
        shares = (weight / sum(objective.weights) for weight in objective.weights)
        parts = (f"{share:.0%} {in_words(part)}" for share, part in zip(shares, objective.parts, strict=True))
        return f"a mixture of {', '.join(parts)}"
    kind = type(objective)
    if kind not in OBJECTIVES.values():
        own = objective.function if isinstance(objective, Custom) else objective
        return f"your own, {getattr(own, '__name__', type(own).__name__)}"
    changed = {name: value for name, value in vars(objective).items() if value != getattr(kind(), name)}
    settings = (name if value is True else f"{name} {str(value).lower()}" for name, value in changed.items())
    return kind.__name__.lower() + (f" ({', '.join(settings).replace('_', ' ')})" if changed else "")


def _read(spec: str) -> dict[str, Any]:
    if spec.endswith(".toml"):
        if not isinstance(table := read_toml(spec).get("objective"), dict):
            raise HybridError(f"{spec} has no [objective] table. Add one, with a name or a mix.")
        return table
    name, _, settings = spec.partition(":")
    pairs = (setting.partition("=") for setting in settings.split(",") if setting.strip())
    return {key.strip(): _value(value.strip()) for key, _, value in pairs} | {"name": name}


def _value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text  # a word needs no quotes


def _mixture(table: dict[str, Any]) -> Mixture:
    mix = table.pop("mix")
    if table or not isinstance(mix, list | tuple):
        raise HybridError("A mixture has only the setting mix, a list of objectives. Put other settings in its parts.")
    parts = [dict(part) if isinstance(part, Mapping) else part for part in mix]
    weights = tuple(part.pop("weight", 1.0) if isinstance(part, dict) else 1.0 for part in parts)
    built = tuple(map(build_objective, parts))
    for part in filter(lambda part: hasattr(part, "teaches"), built):
        raise HybridError(f"{in_words(part)} trains an operation's heads, and can't be mixed. Give it its own stage.")
    return Mixture(built, weights)


def _own_code(function: Any) -> Objective:
    if isinstance(function, type):
        raise HybridError(f"The objective is the class {function.__name__}. Pass {function.__name__}() instead.")
    for arguments, objective in (3, Custom(function)), (4, function):
        with suppress(TypeError):
            inspect.signature(function).bind(*[None] * arguments)
            return objective
    raise HybridError("An objective's function takes (tokens, rng, format), or (documents, seeds, format, sampler).")


def _parts(objective: Objective) -> list[Objective]:
    if isinstance(objective, Mixture):
        return [leaf for part in objective.parts for leaf in _parts(part)]
    return [objective]


def _unsuitable(spec: Spec | None, what: str, formats: Sequence[BlankFormat]) -> HybridError:
    names = [name for name in FOR_NETWORKS if any(suits(build_objective(name), format) for format in formats)]
    advice = f"Choose from {', '.join(names)}." if names else "It needs a mask token, sentinels or an end token."
    return HybridError(f"The objective {spec} doesn't suit this {what}. {advice}")
