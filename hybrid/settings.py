"""Turn what users write, in keywords or TOML, into frozen dataclasses."""

import dataclasses
import difflib
import functools
import numbers
import os
import re
import reprlib
import sys
import tomllib
import types
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from hybrid.charset import open_text, unfenced
from hybrid.errors import HybridError

T = TypeVar("T")

LONGEST_TOML = 1_000_000  # characters
_PASTED_SPACE = re.compile(r"^[\w\xa0 \t-]+=[\xa0 \t]*", re.MULTILINE)  # web pages put no-break spaces round a key
_SLIPS = {
    "“”‘’": "\nUse straight quotation marks.",
    "\\": "\nPut a Windows path in 'single quotes', or write it with /.",
    "\xa0": "\nIt holds a no-break space. Type that again.",
}

_DESCRIPTIONS = {
    bool: "true or false",
    int: "a whole number",
    float: "a number",
    str: "text",
    Path: "a path",
    list: "a list",
    tuple: "a list",
    Sequence: "a list",
    dict: "a table",
    Mapping: "a table",
}

_BOUNDS = {"gt": "above {}", "ge": "{} or more", "lt": "below {}", "le": "{} or less"}
_BOUNDS |= {"min_length": "of length {} or more", "max_length": "of length {} or less"}


class SettingError(HybridError):
    """A fault of the one setting `name`."""

    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


@dataclasses.dataclass(frozen=True)
class Flag:
    """How a setting is shown on the command line and in the manual."""

    panel: str | None = None  # its heading in --help
    default: str = ""  # in words, where it depends on the model or the input
    names: tuple[str, ...] | None = None  # None is the setting's own name, and () is no flag at all
    read: Callable[[list[str]], Any] | None = None  # makes the value from the texts of a flag that may be repeated
    help: str = ""  # what --help adds to the setting's own


def option(
    default: Any,
    help: str,
    panel: str | None = None,
    *,
    shown: str = "",
    flags: tuple[str, ...] | None = None,
    read: Callable[[list[str]], Any] | None = None,
    flag_help: str = "",
    **bounds: Any,
) -> Any:
    """A field of a `Request`. A default of `...` makes it required, and `bounds` are pydantic's, such as `ge=1`."""
    field = Field(default, description=help, **bounds)
    field.metadata.append(Flag(panel, shown, flags, read, flag_help))
    return field


class Request(BaseModel):
    """Settings, each with its type, default, bounds and help. A slip in them is a `SettingError`.

    None means that a setting isn't given. No value is converted to another type, so "3" is refused as a number.
    """

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def of(cls, /, **values: Any) -> Self:
        """The request for a user's keywords, whose types aren't known yet."""
        return cls.model_validate(values)

    @property
    def given_settings(self) -> dict[str, Any]:
        """Those that weren't left to their defaults."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def __eq__(self, other: object) -> bool:
        """A default that is given differs from one that isn't, which a checkpoint's own may replace."""
        return type(other) is type(self) and self.given_settings == other.given_settings

    def __hash__(self) -> int:
        return hash(tuple(self.given_settings.items()))

    @model_validator(mode="wrap")
    @classmethod
    def _refuse_slips(cls, values: Any, validate: Callable[[Any], Self]) -> Self:
        if isinstance(values, Mapping):
            fields = cls.model_fields
            values = {
                name: _plain(value) if name in fields and fields[name].annotation is not Any else value
                for name, value in values.items()
                if value is not None or name not in fields
            }
        try:
            return validate(values)
        except ValidationError as error:
            raise _refusal(cls, values, error) from None


def _plain(value: Any) -> Any:
    """Lists become tuples, so that a request can be hashed, and NumPy's integers become Python's."""
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return int(value) if isinstance(value, numbers.Integral) and not isinstance(value, bool) else value


def _refusal(model: type[Request], values: Any, error: ValidationError) -> SettingError:
    """Pydantic's first complaint in our words. An unknown name comes first, as it may be why another is missing."""
    faults = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    if not faults[0]["loc"]:
        return SettingError(f"The settings must be a table of names and values, not {reprlib.repr(values)}.")
    name = str(faults[0]["loc"][0])
    if name not in model.model_fields:
        return SettingError(f"There is no setting '{name}'. {suggest(name, model.model_fields)}", name)
    expected = _describe(model.model_fields[name].annotation)
    if name not in values:
        return SettingError(f"{name} is missing. Give {expected}.", name)
    value = reprlib.repr(list(values[name]) if isinstance(values[name], tuple) else values[name])
    for fault in (fault for fault in faults if fault["loc"][0] == name):  # a union has one for each of its types
        for key, limit in fault.get("ctx", {}).items():
            if key in _BOUNDS:
                bound = _BOUNDS[key].format(str(limit).removesuffix(".0"))
                return SettingError(f"{name} is {value}, but must be {bound}.", name)
    return SettingError(f"{name} must be {expected}, not {value}.", name)


def _expanded(name: Any) -> Any:
    if isinstance(name, str | os.PathLike) and name:  # an empty one would mean this folder
        return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    return name


UserPath = Annotated[Path, BeforeValidator(_expanded)]

_hints: Callable[[type], dict[str, Any]] = functools.cache(typing.get_type_hints)


def build(cls: type[T], values: Mapping[str, Any], where: str) -> T:
    """Make the dataclass `cls` from a user's values. `where` says in errors where they came from."""
    fields = {field.name: field for field in dataclasses.fields(cls) if field.init}  # type: ignore[arg-type]
    hints = _hints(cls)
    checked = {}
    for name, value in spelled(values, where).items():
        if name not in fields:
            raise HybridError(f"{where}: there is no setting '{name}'. {suggest(name, fields)}")
        try:
            checked[name] = _convert(value, hints[name], f"{where}, {name}")
        except TypeError:
            raise HybridError(f"{where}: {name} must be {_describe(hints[name])}, not {value!r}.") from None
    for name, field in fields.items():
        if name not in checked and field.default is field.default_factory is dataclasses.MISSING:
            raise HybridError(f"{where}: {name} is missing. Give {_describe(hints[name])}.")
    return cls(**checked)


def spelled(values: Mapping[str, Any], where: str) -> dict[str, Any]:
    """The same values under Python's names, so that a file may spell `save-every` as the flag does."""
    renamed = {}
    for key, value in values.items():
        name = str(key).replace("-", "_")
        if name in renamed:
            raise HybridError(f"{where}: {name} is given twice, with hyphens and with underscores. Keep one.")
        renamed[name] = value
    return renamed


def suggest(name: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest known name, or all of them when none is near."""
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"The choices are: {', '.join(known) or 'none'}."


def presets() -> dict[str, Path]:
    """The packaged TOML files, by name."""
    package = Path(__file__).parent
    folder = package / "presets"
    if not folder.is_dir():  # a checkout or an editable install
        folder = package.parent / "configs"
    return {path.stem: path for path in sorted(folder.rglob("*.toml"))}


def read_toml(name_or_path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read a TOML file, or the preset of that name."""
    path = Path(os.path.expanduser(name_or_path))  # noqa: PTH111
    if not os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises when a name is too long)
        known = presets()
        if str(name_or_path) not in known:
            raise HybridError(f"'{name_or_path}' is neither a file nor a preset. {suggest(path.stem, known)}")
        path = known[str(name_or_path)]
    with open_text(path) as file:
        text = file.read(LONGEST_TOML + 1)
    if len(text) > LONGEST_TOML:
        raise HybridError(f"{path} has over {LONGEST_TOML:,} characters, too many for a settings file. Check the name.")
    text = _PASTED_SPACE.sub(lambda found: found[0].replace("\xa0", " "), unfenced(text))
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise HybridError(f"{path} is not valid TOML: {error}.{_cure(text, str(error))}") from None
    except (RecursionError, ValueError):
        raise HybridError(f"{path} is nested too deeply, or has too long a number, to be a settings file.") from None


def _cure(text: str, error: str) -> str:
    """The line that the parser names, and what to do about the slips that its words don't explain."""
    number = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(number[1]) - 1] if number else ""
    cure = next((cure for marks, cure in _SLIPS.items() if set(marks) & set(line)), "")
    return f" The line is: {line.strip()[:120]}{cure}" if line.strip() else ""


def _convert(value: Any, hint: Any, where: str) -> Any:
    """`value` as the type `hint`, or TypeError."""
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind in (typing.Union, types.UnionType):
        for option in arguments:
            try:
                return _convert(value, option, where)
            except TypeError:
                continue
    elif kind is Literal:
        if any(type(value) is type(choice) and value == choice for choice in arguments):
            return value
    elif kind is int or kind is float:
        number: Any = numbers.Integral if kind is int else numbers.Real
        if isinstance(value, number) and not isinstance(value, bool) and abs(value) <= sys.float_info.max:
            return kind(value)
    elif kind is Path:
        if value:  # an empty one would mean this folder
            return Path(os.path.expanduser(value))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    elif kind in (list, tuple, Sequence):
        if isinstance(value, list | tuple):
            fixed = kind is tuple and arguments and arguments[-1] is not ...
            hints = arguments if fixed else [arguments[0] if arguments else Any] * len(value)
            if len(hints) == len(value):
                items = [_convert(item, item_hint, where) for item, item_hint in zip(value, hints, strict=True)]
                return items if kind is list else tuple(items)
    elif isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, Mapping):
        return build(kind, value, where)
    elif kind is Any or (callable(value) if getattr(kind, "_is_protocol", False) else isinstance(value, kind)):
        return value
    raise TypeError(hint)


def _describe(hint: Any) -> str:
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is Annotated:
        return _describe(arguments[0])
    if kind in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(_describe(option) for option in arguments if option is not type(None)))
    if kind is Literal:
        return "one of " + ", ".join(map(repr, arguments))
    if kind in (list, tuple, Sequence) and arguments and arguments[0] is not Any:
        size = f" of {len(arguments)}" if kind is tuple and arguments[-1] is not ... else ""
        return f"a list{size}, each item {_describe(arguments[0])}"
    return _DESCRIPTIONS.get(kind) or f"a {getattr(kind, '__name__', kind)}"
