"""How a function becomes a command.

A parameter that is annotated with a request stands for the flags of that request's settings, and is given the request:

    def fill(texts: Texts, request: FillRequest, model: OneModel) -> None:

Any other parameter is one of Typer's own, for a flag that only its command has.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import typer
from pydantic.fields import FieldInfo
from typer.core import TyperCommand, TyperGroup

from hybrid.errors import HybridError
from hybrid.settings import Flag, Request, SettingError, choices_of, describe_default, types_of

# The headings of --help, in their order.
PANELS = (None, "Task", "Model", "Input", "Columns", "Search", "Sampling", "Training", "Server", "Hardware", "Reports")


@dataclass(frozen=True)
class Flags:
    """In `Annotated`, it gives a parameter the flags of a request, or of `only` some of its settings."""

    request: type[Request]
    only: tuple[str, ...] = ()
    over_recipe: bool = False  # a file may have the other settings, so the parameter gets a dict of those given

    @property
    def fields(self) -> dict[str, FieldInfo]:
        fields = self.request.model_fields
        return {name: fields[name] for name in self.only or fields if Flag.of(fields[name]).names != ()}

    def argument(self, parsed: dict[str, Any]) -> Request | dict[str, Any]:
        """What the parameter is given, from all that Typer has parsed."""
        given = {name: _value(field, parsed[name]) for name, field in self.fields.items() if parsed[name] is not None}
        try:
            request = self.request.model_validate(given)
        except HybridError as error:
            if isinstance(error, SettingError) and error.name in given:
                flag = _names(error.name, self.fields[error.name])[0]
                raise HybridError(str(error).replace(error.name, flag, 1)) from None
            if not self.over_recipe:
                raise
        return given if self.over_recipe else request


def with_flags(function: Callable[..., None]) -> Callable[..., None]:
    """The function as Typer needs it, with a parameter for each flag. Requests that share a setting share its flag."""
    hints = get_type_hints(function, include_extras=True)
    requests = {name: flags for name, hint in hints.items() if (flags := _flags_in(hint))}
    own = [name for name in inspect.signature(function).parameters if name not in requests]
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=hints[name])
        for name, parameter in inspect.signature(function).parameters.items()
        if name in own
    ]
    fields = {name: field for flags in requests.values() for name, field in flags.fields.items()}
    over_recipe = any(flags.over_recipe for flags in requests.values())
    for name in sorted(fields, key=lambda name: PANELS.index(Flag.of(fields[name]).panel)):
        parameters.append(_parameter(name, fields[name], required=fields[name].is_required() and not over_recipe))

    def command(**parsed: Any) -> None:
        built = {name: flags.argument(parsed) for name, flags in requests.items()}
        function(**built, **{name: parsed[name] for name in own})

    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def _flags_in(hint: Any) -> Flags | None:
    if inspect.isclass(hint) and issubclass(hint, Request):
        return Flags(hint)
    return next((each for each in get_args(hint) if isinstance(each, Flags)), None)


def _parameter(name: str, field: FieldInfo, required: bool) -> inspect.Parameter:
    """Its default is None, so that a setting that isn't given is left to the request."""
    flag, names, kind = Flag.of(field), _names(name, field), _parsed_type(field)
    sentences = [field.description, flag.help]
    if choices := choices_of(field):
        sentences.append(f"One of: {', '.join(choices)}.")
    if get_origin(kind) is list and names[0].startswith("-") and not flag.read:
        sentences.append("May be repeated.")
    help = " ".join(filter(None, sentences))

    if not names[0].startswith("-"):
        declared = typer.Argument(help=help, show_default=False)
    else:
        if kind is bool and field.default is not False:
            names = (f"{names[0]}/--no-{names[0].removeprefix('--')}",)
        shown = field.default is not False and describe_default(field)
        declared = typer.Option(*names, help=help, rich_help_panel=flag.panel, show_default=shown or False)
    default = inspect.Parameter.empty if required else None
    annotation = Annotated[kind | None, declared]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _names(name: str, field: FieldInfo) -> tuple[str, ...]:
    return Flag.of(field).names or (f"--{name.replace('_', '-')}",)


def _parsed_type(field: FieldInfo) -> Any:
    """What Typer makes of a flag's text. The request then checks the value."""
    if Flag.of(field).read:
        return list[str]
    kinds = types_of(field.annotation)
    for items in (get_args(kind) for kind in kinds if get_origin(kind) is tuple):
        return list[_scalar(items[0])] if items[-1] is ... else tuple[*map(_scalar, items)]  # type: ignore[misc]
    return _scalar(kinds[0])


def _scalar(hint: Any) -> Any:
    kind = types_of(hint)[0]
    return kind if kind in (bool, int, float, Path) else str


def _value(field: FieldInfo, parsed: Any) -> Any:
    if read := Flag.of(field).read:
        return read(parsed)
    takes_one_or_many = isinstance(parsed, list) and str in types_of(field.annotation)
    return parsed[0] if takes_one_or_many and len(parsed) == 1 else parsed


class _BareSwitches:
    """Typer prints <bool> beside a switch, as if it took a value."""

    def get_params(self, context: Any) -> Any:
        parameters = super().get_params(context)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


class Command(_BareSwitches, TyperCommand):
    pass


class Group(_BareSwitches, TyperGroup):
    pass
