"""Describe what is public in the `hybrid` on the path, and find what a later version has taken away.

A description maps each name to the ways to call it:

    {"hybrid.load": {"positional": ["name", "device"], "keywords": ["device", "name"], "required": []}}

Commands (`$ hybrid fill`), the demo's routes (`/fill`) and objectives have the same form. A bare name has `{}`.
"""

import argparse
import dataclasses
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest import mock

Entry = dict[str, list[str]]
Entries = Iterator[tuple[str, Entry]]

# Beyond the two packages' `__all__`: what the manual or app.py names.
NAMED = """
    hybrid.demo.Shelf hybrid.demo.build_page hybrid.demo.serve
    hybrid.objectives.Mlm hybrid.objectives.Objective hybrid.objectives.preview.preview
    hybrid.text.files.read_records hybrid.text.files.read_texts
    hybrid_kernels.backends.resolve hybrid_kernels.spans.span_counts hybrid_kernels.spans.corrupted_lengths
    hybrid_kernels.bench.Record hybrid_kernels.bench.table hybrid_kernels.bench.figure
"""
# The next two tables say where things are now. When one moves, change its path here and leave the lists as they are.
RESULTS = """
    hybrid.training.Run hybrid.inference.ScoredToken hybrid.inference.Hit hybrid.inference.Grouping
    hybrid.finetuning.Answer hybrid.finetuning.Label hybrid.finetuning.Span
"""
SETTINGS = {  # what each `**settings` is handed to
    "hybrid.Model.fill": ["hybrid.inference.fill_search.Filling"],
    "hybrid.Model.generate": ["hybrid.decoding.settings.Decoding"],
    "hybrid.Model.stream": ["hybrid.decoding.settings.Decoding"],
    "hybrid.Model.embed": ["hybrid.inference.embed"],
    "hybrid.Model.search": ["hybrid.inference.search"],
    "hybrid.Model.cluster": ["hybrid.inference.cluster"],
    "hybrid.Model.predict": ["hybrid.finetuning.Predictor", "hybrid.decoding.settings.Decoding"],
    "hybrid.text.files.read_texts": ["hybrid.text.files.placed_texts"],
    "hybrid.create": ["hybrid.storage.creating.Creation"],
    "hybrid.pretrain": ["hybrid.training.settings.Settings"],
    "hybrid.finetune": ["hybrid.training.settings.Settings", "hybrid.finetuning.settings.Options"],
}
PRETRAINING_ONLY = {"objective", "eval_tokens", "eval_corpus", "column", "unit", "cache", "prompts"}


def describe(root: Path) -> dict[str, Entry]:
    """`root` is the checkout that `hybrid` is imported from."""
    return dict(sorted([*_python(), *_commands(), *_routes(), *_presets(), *_make_targets(root)]))


def taken_away(released: dict[str, Entry], today: dict[str, Entry]) -> list[str]:
    """Each use that worked in the release, and no longer does."""
    faults = []
    for name, old in released.items():
        if name not in today:
            faults.append(f"{name} is gone")
        elif old:
            new = today[name] or _entry([], [], [])
            if new["positional"][: len(old["positional"])] != old["positional"]:
                faults.append(f"{name} took {old['positional']} in that order, and takes {new['positional']}")
            faults += [f"{name} no longer takes {each}" for each in old["keywords"] if each not in new["keywords"]]
            faults += [f"{name} now requires {each}" for each in new["required"] if each not in old["required"]]
    return faults


def _entry(positional: Iterable[str], keywords: Iterable[str], required: Iterable[str]) -> Entry:
    return {"positional": list(positional), "keywords": sorted(set(keywords)), "required": sorted(required)}


def _python() -> Entries:
    exported = [
        f"{package}.{name}"
        for package in ("hybrid", "hybrid_kernels")
        for name in pkgutil.resolve_name(package).__all__
    ]
    for path in *exported, *NAMED.split():
        value = _resolve(path)
        yield path, _signature(path, value)
        if inspect.isclass(value):
            yield from _members(path, value)
    for path in RESULTS.split():
        yield from _members(f"result {path.rpartition('.')[2]}", _resolve(path))


def _resolve(path: str) -> Any:
    module, _, name = path.rpartition(".")
    return pkgutil.resolve_name(f"{module}:{name}")


def _members(path: str, cls: type) -> Entries:
    """Our own public methods, properties and fields: not those inherited from Python or torch."""
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("hybrid"):
            members |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    for name, value in members.items():
        if name == "__call__" or not name.startswith("_"):
            is_method = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)
            yield f"{path}.{name}", _signature(f"{path}.{name}", getattr(cls, name)) if is_method else {}


def _signature(path: str, function: Any) -> Entry:
    try:
        parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    except (TypeError, ValueError):  # a constant, or an exception's class
        return {}
    if isinstance(function, type) and hasattr(function, "__members__"):  # an enum's signature is Python's own
        return {}
    named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    keywords = {each.name for each in named if each.kind != each.POSITIONAL_ONLY}
    if any(each.kind == each.VAR_KEYWORD for each in parameters):
        for receiver in map(_resolve, SETTINGS.get(path, [])):
            settings = inspect.signature(receiver).parameters.values()
            keywords |= {each.name for each in settings if each.default is not each.empty}
        keywords -= PRETRAINING_ONLY if path == "hybrid.finetune" else set()
    positional = [each.name for each in named if each.kind != each.KEYWORD_ONLY]
    return _entry(positional, keywords, (each.name for each in named if each.default is each.empty))


def _commands() -> Entries:
    import typer

    from hybrid.cli import app
    from hybrid.cli.bench import Benchmark
    from hybrid_kernels.attention import report
    from hybrid_kernels.bench import main

    program: Any = typer.main.get_command(app)
    yield from _typer_command("$ hybrid", program)
    bench = program.commands["bench"]
    for name in (each.value for each in Benchmark):
        parser = _parser_of(bench.invoke, bench.make_context("bench", [name]))
        yield from _argparse_command(f"$ hybrid bench {name}", _subparsers(parser).get(name, parser))
    yield from _argparse_command("$ python -m hybrid_kernels.bench", _parser_of(main, []))
    yield from _argparse_command("$ python -m hybrid_kernels.attention.report", _parser_of(report.main))


def _typer_command(path: str, command: Any) -> Entries:
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    flags: list[str] = []
    required = _required(arguments)
    for option in (each for each in command.params if each not in arguments):
        flags += [*option.opts, *option.secondary_opts]
        required += option.opts[:1] if option.required else []
    yield path, _entry(["argument"] * len(arguments), flags, required)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _typer_command(f"{path} {name}", subcommand)


def _argparse_command(path: str, parser: argparse.ArgumentParser) -> Entries:
    arguments = [action for action in parser._actions if not action.option_strings]
    flags: list[str] = []
    required = _required(arguments)
    for option in (action for action in parser._actions if action.option_strings):
        flags += option.option_strings
        flags += [f"{option.option_strings[0]} {choice}" for choice in option.choices or ()]
        required += option.option_strings[:1] if option.required else []
    yield path, _entry(["argument"] * len(arguments), flags, required)
    for name, subparser in _subparsers(parser).items():
        yield from _argparse_command(f"{path} {name}", subparser)


def _required(arguments: list[Any]) -> list[str]:
    return [f"argument {number}" for number, each in enumerate(arguments, 1) if each.required]


def _subparsers(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    return next((action.choices for action in parser._actions if isinstance(action, argparse._SubParsersAction)), {})


def _parser_of(main: Callable[..., object], *arguments: Any) -> argparse.ArgumentParser:
    """Start a program, and stop it as it is about to parse its arguments."""
    with (
        mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True, side_effect=InterruptedError) as parse,
        suppress(InterruptedError),
    ):
        main(*arguments)
    return parse.call_args.args[0]


def _routes() -> Entries:
    from hybrid.demo import Shelf, build_page

    for route, endpoint in build_page(Shelf()).get_api_info()["named_endpoints"].items():
        parameters = endpoint["parameters"]
        names = [each["parameter_name"] for each in parameters]
        yield (
            route,
            _entry(names, names, (each["parameter_name"] for each in parameters if not each["parameter_has_default"])),
        )


def _presets() -> Entries:
    from hybrid.objectives import NAMES, build_objective
    from hybrid.settings import presets

    for name in presets():
        yield f"preset {name}", {}
    for name in NAMES:
        objective: Any = build_objective(name)
        yield f"objective {name}", _entry([], (field.name for field in dataclasses.fields(objective)), [])


def _make_targets(root: Path) -> Entries:
    """Those that `make` has a line of help for."""
    for file in "Makefile", "gpu.mk":
        for target in re.findall(r"^([a-z-]+):.*##", (root / file).read_text(encoding="utf-8"), re.MULTILINE):
            yield f"$ make {target}", {}
