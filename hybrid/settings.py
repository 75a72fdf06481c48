"""Settings: how one is declared, and how what users write is checked against it."""

import dataclasses
import difflib
import functools
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, create_model, model_validator
from pydantic.fields import FieldInfo

from hybrid.errors import HybridError

T = TypeVar("T")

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
    Callable: "a function",
}

_BOUNDS = {
    "gt": "above {}",
    "ge": "{} or more",
    "lt": "below {}",
    "le": "{} or less",
    "min_length": "of length {} or more",
    "max_length": "of length {} or less",
}
_RANGES = {
    ("ge", "le"): "from {} to {}",
    ("ge", "lt"): "from {} to below {}",
    ("gt", "lt"): "between {} and {}",
    ("gt", "le"): "above {}, up to {}",
}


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
    names: tuple[str, ...] | None = None  # None is the setting's own, () is no flag, and one like TEXT is an argument
    read: Callable[[list[str]], Any] | None = None  # makes the value from the texts of a flag that may be repeated
    help: str = ""  # what --help adds to the setting's own

    @classmethod
    def of(cls, field: FieldInfo) -> Self:
        return next((each for each in field.metadata if isinstance(each, cls)), cls())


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

    @classmethod
    def taken_from(cls, other: "Request") -> Self:
        """The request for those of another's given settings that this one has too."""
        given = other.given_settings
        return cls.model_validate({name: value for name, value in given.items() if name in cls.model_fields})

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """The same request, with these values for the settings that it wasn't given."""
        return self.model_validate({**defaults, **self.given_settings})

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


def in_order(value: Any) -> Any:
    """A set as a list, for a setting whose order means nothing."""
    return tuple(sorted(value, key=str)) if isinstance(value, set | frozenset) else value


def _refusal(model: type[Request], values: Any, error: ValidationError) -> SettingError:
    """Pydantic's first complaint in our words. A missing setting comes last, as it may only be misspelt."""
    faults = sorted(error.errors(), key=lambda fault: fault["type"] == "missing")
    if not faults[0]["loc"]:
        return SettingError(f"The settings must be a table of names and values, not {reprlib.repr(values)}.")
    name = str(faults[0]["loc"][0])
    if name not in model.model_fields:
        return SettingError(f"There is no setting '{name}'. {suggest(name, model.model_fields)}", name)
    field = model.model_fields[name]
    if name not in values:
        return SettingError(f"{name} is missing. Give {describe_type(field.annotation)}.", name)
    value = reprlib.repr(list(values[name]) if isinstance(values[name], tuple) else values[name])
    for fault in faults:  # a union has one for each of its types
        broken = {key: limit for key, limit in fault.get("ctx", {}).items() if key in _BOUNDS}
        if broken and fault["loc"][0] == name:
            return SettingError(f"{name} is {value}, but must be {describe_bounds(field) or _in_words(broken)}.", name)
    return SettingError(f"{name} must be {describe_type(field.annotation)}, not {value}.", name)


def types_of(hint: Any) -> list[Any]:
    """The types that a setting may have, apart from None."""
    if typing.get_origin(hint) is Annotated:
        return types_of(typing.get_args(hint)[0])
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return [each for member in typing.get_args(hint) for each in types_of(member)]
    return [] if hint is type(None) else [hint]


def choices_of(field: FieldInfo) -> list[str]:
    literals = (each for each in types_of(field.annotation) if typing.get_origin(each) is Literal)
    return [choice for each in literals for choice in typing.get_args(each)]


def describe_type(hint: Any) -> str:
    if len(members := types_of(hint)) != 1:
        return " or ".join(dict.fromkeys(map(describe_type, members)))
    kind, arguments = typing.get_origin(members[0]) or members[0], typing.get_args(members[0])
    if kind is Literal:
        return "one of " + ", ".join(map(repr, arguments))
    if kind in (list, tuple, Sequence) and arguments and arguments[0] is not Any:
        size = f" of {len(arguments)}" if kind is tuple and arguments[-1] is not ... else ""
        return f"a list{size}, each item {describe_type(arguments[0])}"
    return _DESCRIPTIONS.get(kind) or f"a {getattr(kind, '__name__', kind)}"


def describe_bounds(field: FieldInfo) -> str:
    return _in_words({key: getattr(each, key) for key in _BOUNDS for each in field.metadata if hasattr(each, key)})


def _in_words(bounds: Mapping[str, float]) -> str:
    limits = {key: str(limit).removesuffix(".0") for key, limit in bounds.items()}
    if words := _RANGES.get(tuple(limits)):  # type: ignore[arg-type]
        return words.format(*limits.values())
    return " and ".join(_BOUNDS[key].format(limit) for key, limit in limits.items())


def describe_default(field: FieldInfo) -> str:
    """Nothing, if there is none to speak of."""
    if words := Flag.of(field).default:
        return words
    if field.is_required() or field.default in (None, (), "", {}):
        return ""
    if isinstance(field.default, bool):
        return "on" if field.default else "off"
    return " ".join(map(str, field.default)) if isinstance(field.default, tuple) else str(field.default)


def _expanded(name: Any) -> Any:
    if isinstance(name, str | os.PathLike) and name:  # an empty one would mean this folder
        return Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    return name


UserPath = Annotated[Path, BeforeValidator(_expanded)]


def build(cls: type[T], values: Mapping[str, Any], where: str) -> T:
    """Make a request or a dataclass from a file's table. `where` says in errors where it came from."""
    values = spelled(values, where)
    try:
        if issubclass(cls, Request):
            return cls.model_validate(values)
        return cls(**_checked(cls, values).given_settings)
    except SettingError as error:
        raise HybridError(f"{where}: {str(error)[0].lower()}{str(error)[1:]}") from None


def check_fields(cls: type, instance: object) -> None:
    """Refuse an instance whose values don't suit the annotations of the dataclass `cls`.

    The values stay as they are, so 3 doesn't become 3.0. The fields that a user's subclass adds are its own affair.
    """
    _checked(cls, {field.name: getattr(instance, field.name) for field in dataclasses.fields(cls)})


def _checked(cls: type, values: Mapping[str, Any]) -> Request:
    model = request_of(cls)
    try:
        return model.model_validate(values)
    except SettingError as error:
        field = model.model_fields.get(error.name)
        meaning = f" It is {field.description}." if field and field.description else ""
        raise SettingError(f"{error}{meaning}", error.name) from None


@functools.cache
def request_of(cls: type) -> type[Request]:
    """A request with the fields of a dataclass."""
    hints, fields = typing.get_type_hints(cls, include_extras=True), dict[str, Any]()
    for field in dataclasses.fields(cls):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        fields[field.name] = (hints[field.name], ... if default is dataclasses.MISSING else default)
    return create_model(cls.__name__, __base__=Request, **fields)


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
