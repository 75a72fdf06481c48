"""Every command, flag, recipe and link in the manual is a real one."""

import argparse
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer

from hybrid.cli import app
from hybrid.objectives.choosing import build_objective
from hybrid.requests.recipe import FinetuneRecipe, read_recipe
from hybrid.requests.toml_files import presets
from hybrid.settings import build
from hybrid.storage.creating import Preset

ROOT = Path(__file__).parents[2]
PROGRAM = typer.main.get_command(app)


def lines_of(page):
    for block in page.blocks("", "sh", "bash", "console"):
        for line in block.replace("\\\n", " ").splitlines():
            if found := re.search(r"(?:^|^\$ |\| |&& |-m )hybrid (.*)", line):
                yield arguments_of(found[1])


def arguments_of(line):
    words = shlex.split(line, comments=True)
    return words[: next((at for at, word in enumerate(words) if word in ("|", ">", "<", "&&")), None)]


def find(words):
    """The command that `words` start with, and the words after its name."""
    command = PROGRAM
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        command, words = command.commands[words[0]], words[1:]
    return command, words


@pytest.mark.pages(r"hybrid \w")
def test_command_lines_parse(page, monkeypatch):
    class Parsed(Exception):
        pass

    def parse_and_stop(parser, arguments):
        assert parser.parse_known_args(arguments)[1] == []
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    for words in lines_of(page):
        command, rest = find(words)
        if {"--help", "--version", "--install-completion"} & set(rest):
            continue
        context = command.make_context(command.name, rest)
        for name in filter(None, map(context.params.get, ("config", "preset"))):
            assert name.endswith(".toml") or name in presets()
        if command.name == "bench":  # it hands its arguments on to argparse
            with pytest.raises(Parsed):
                command.invoke(context)


def test_commands_in_the_prose_have_their_flags(page):
    for mention in re.findall(r"`hybrid ([^`]+)`", page.prose):
        command, rest = find(mention.split())
        if command.name != "bench":
            flags = {flag for param in command.params for flag in (*param.opts, *param.secondary_opts)}
            assert {word for word in rest if word.startswith("--")} <= {*flags, "--help"}, mention


def test_links_and_make_targets_exist(page):
    for link in re.findall(r"\]\((?!https?:)([^)#]+)", page.prose):
        assert (page.path.parent / link).exists(), link
    rules = "".join((ROOT / name).read_text(encoding="utf-8") for name in ("Makefile", "gpu.mk"))
    for target in re.findall(
        r"(?:^|`)make ([a-z-]+)", "\n".join([*page.blocks("sh"), *re.findall("`[^`]+", page.prose)]), re.M
    ):
        assert re.search(rf"\s{target}[\s:]", rules), target


@pytest.mark.pages("```toml")
def test_toml_is_a_preset_an_objective_or_a_recipe(page, tmp_path):
    for block in page.blocks("toml"):
        values = tomllib.loads(block)
        if "architecture" in values:
            build(Preset, values, page.path.name)
            continue
        if "objective" in values:
            build_objective(values["objective"])
        if "task" in values:
            build(FinetuneRecipe, values, page.path.name)
        else:
            (tmp_path / "recipe.toml").write_text(block, encoding="utf-8")
            read_recipe(str(tmp_path / "recipe.toml"), {})


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.pages(r"^\$ hybrid (fill|generate|score|corrupt) \"")
def test_the_output_shown_is_the_real_output(page):
    from typer.testing import CliRunner

    for block in page.blocks("console"):
        for line, shown in re.findall(
            r'^\$ hybrid ((?:fill|generate|score|corrupt) ".*)\n((?:(?!\$ ).*\n)+)', block, re.M
        ):
            if "runs/" not in line:
                result = CliRunner().invoke(app, arguments_of(line), catch_exceptions=False)
                assert result.stdout.split() == shown.split(), line
