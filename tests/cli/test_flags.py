"""A request's fields become flags, and come back as the request."""

from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
import typer
from typer.testing import CliRunner

from hybrid import HybridError
from hybrid.cli.commands import Flags, with_flags
from hybrid.requests.training import FinetuneRequest
from hybrid.requests.writing import FillRequest
from hybrid.settings import Request, UserPath, option


class Wider(FillRequest):
    new_setting: int = option(3, "A new one.", "Search", ge=1, le=9)


class Kinds(Request):
    text: str | None = option(None, "An argument.", flags=("TEXT",))
    off: bool = option(False, "A switch.")
    on: bool = option(True, "A switch that is on.")
    pair: tuple[float, float] = option((1.0, 2.0), "Two numbers.")
    many: tuple[int, ...] = option((), "Numbers.", flags=("--one", "--many"))
    stop: str | tuple[str, ...] = option((), "One or many.")
    file: UserPath | None = option(None, "A path.")
    end: Literal["start", "end"] = option("end", "A choice.")
    hidden: int = option(0, "No flag.", flags=())


def run(annotation, *words):
    """What a command's parameter is given, or else what is printed."""
    app, given = typer.Typer(), []

    def command(request: annotation) -> None:
        given.append(request)

    app.command()(with_flags(command))
    output = CliRunner().invoke(app, words, catch_exceptions=False, env={"COLUMNS": "200"}).output
    return given[0] if given else output


def test_a_new_field_is_a_flag_with_its_help_default_and_bounds():
    assert run(Wider, "--new-setting", "5", "--top", "2") == Wider(new_setting=5, top=2)
    [line] = (line for line in run(Wider, "--help").splitlines() if "--new-setting" in line)
    assert "A new one. [default: (3)]" in line
    with pytest.raises(HybridError, match=r"^--new-setting is 10, but must be from 1 to 9\.$"):
        run(Wider, "--new-setting", "10")


@pytest.mark.parametrize(
    ("words", "values"),
    [
        ("", {}),
        ("words --off --no-on", {"text": "words", "off": True, "on": False}),
        ("--on --pair 3 4", {"on": True, "pair": (3.0, 4.0)}),
        ("--one 1 --many 2", {"many": (1, 2)}),
        ("--stop a --one 0", {"stop": "a", "many": (0,)}),
        ("--stop a --stop b", {"stop": ("a", "b")}),
        ("--file ~/a --end start", {"file": Path.home() / "a", "end": "start"}),
    ],
)
def test_only_the_flags_that_are_given_are_set(words, values):
    assert run(Kinds, *words.split()).given_settings == values


def test_a_setting_may_go_without_a_flag():
    assert "No such option" in run(Kinds, "--hidden", "1")
    assert "No such option" in run(Annotated[Kinds, Flags(Kinds, ("on",))], "--off")


def test_flags_over_a_recipe_need_not_be_complete_but_must_be_right():
    flags = Annotated[dict[str, Any], Flags(FinetuneRequest, over_recipe=True)]
    assert run(flags, "--regression") == {"regression": True}
    with pytest.raises(HybridError, match=r"^--save-every is 0"):
        run(flags, "--save-every", "0")
    with pytest.raises(HybridError, match=r"^--keep must be one of 'start', 'end', not 'middle'"):
        run(flags, "--keep", "middle")
