"""How commands list their options."""

from typing import Any

from typer.core import TyperCommand, TyperGroup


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
