"""Each name, command, flag and route in a release's manual still exists. scripts/record_release.py stores the pages."""

import inspect
import pkgutil
import re
import tarfile
from functools import cache
from pathlib import Path

import pytest
from typer.testing import CliRunner

import hybrid
import hybrid_kernels
from hybrid.cli import app
from hybrid.objectives import build_objective
from hybrid.requests.toml_files import presets

ROOT = Path(__file__).parents[2]
FLAG = re.compile(r"(?<![\w-])--[a-z][a-z-]*")
OWNERS = {"Model": hybrid.Model, "model": hybrid.Model, "Denoiser": hybrid.Denoiser, "Mask": hybrid_kernels.Mask}
GROUPS = ("bench", "eval")  # commands of two words


@pytest.fixture(scope="module", params=sorted(ROOT.glob("tests/released/*/manual.tar.xz")), ids=lambda x: x.parent.name)
def pages(request):
    with tarfile.open(request.param) as archive:
        return {Path(member.name).stem: archive.extractfile(member).read().decode() for member in archive}


@pytest.fixture(scope="module")
def manual(pages):
    return "\n".join(pages.values()).replace("\\\n", " ")


def found(pattern, text):
    matches = re.findall(pattern, text, re.MULTILINE)
    assert matches, pattern
    return list(dict.fromkeys(matches))


def resolve(name):
    owner, _, member = name.partition(".")
    return getattr(OWNERS[owner], member) if owner in OWNERS else pkgutil.resolve_name(name)


def test_python_names(manual):
    names = found(r"(?<![\w./-])(?:hybrid|hybrid_kernels)(?:\.\w+)+", manual)
    names += found(r"(?<![\w./-])(?:Model|Denoiser|Mask)\.\w+|(?<![\w./-])model\.\w+(?=\()", manual)
    for module, imported in found(r"^from (hybrid[\w.]*) import (.+)", manual):
        names += [f"{module}:{name}" for name in imported.split(", ")]
    for name in set(names) - {"hybrid.json"}:  # a model's file
        resolve(name)


def test_calls_take_the_arguments_of_the_api_reference(pages):
    for name, shown in found(r"^```text\n([\w.]+)(\([^`]+\))\n```", pages["api"]):
        released = inspect.signature(eval(f"(lambda {shown[1:-1]}: None)")).parameters.values()
        today = {key: each for key, each in inspect.signature(resolve(name)).parameters.items() if key != "self"}
        by_place = [each.name for each in released if each.kind == each.POSITIONAL_OR_KEYWORD]
        assert list(today)[: len(by_place)] == by_place, name
        assert all(today[key].kind == today[key].POSITIONAL_OR_KEYWORD for key in by_place), name
        assert {each.name for each in released if each.kind == each.KEYWORD_ONLY} <= today.keys(), name
        assert required(today.values()) <= required(released), name


def required(parameters):
    return {each.name for each in parameters if each.default is each.empty and each.kind != each.VAR_KEYWORD}


def test_results_have_their_fields(pages):
    """The manual doesn't say where these classes are, so today's reference stands for them."""

    def fields(page):
        sections = page.partition("## Results")[2].split("\n### ")[1:]
        return {(each.split()[0], name) for each in sections for name in re.findall(r"^- `(\w+)", each, re.MULTILINE)}

    assert set() < fields(pages["api"]) <= fields((ROOT / "docs" / "api.md").read_text(encoding="utf-8"))


@cache
def flags_of(*command):
    result = CliRunner().invoke(app, [*command, "--help"], env={"COLUMNS": "400"}, catch_exceptions=False)
    assert result.exit_code == 0, command
    return set(FLAG.findall(re.sub(r"\x1b\[[\d;]*m", "", result.output)))


def test_commands_and_their_flags(manual):
    every_flag = set()
    for line in found(r"(?:^|^\$ |`|\| |-m )hybrid ([a-z][^`\n#|>]*)", manual):
        words = line.split()
        flags = flags_of(*words[: 2 if words[0] in GROUPS else 1])
        assert set(FLAG.findall(line)) <= flags, line
        every_flag |= flags
    assert set(found(r"`(--[a-z][a-z-]*)", manual)) <= every_flag | flags_of()


def test_pretraining_settings_are_flags(pages):
    table = pages["pretraining"].partition("## Settings")[2].partition("| model |")[0]
    names = {name for cell in found(r"^\| (`.+?) \|", table) for name in re.findall(r"`(\w+)`", cell)}
    assert {f"--{name.replace('_', '-')}" for name in names - {"callbacks", "prompts"}} <= flags_of("pretrain")


def test_presets_and_objectives(manual, pages):
    assert set(found(r"--(?:config|preset) ([a-z][\w-]*)(?![\w.-])", manual)) <= presets().keys()
    objective = None
    for name, settings in found(r"^\| (?:`(\w+)` )?\| (`.+?) \|", pages["objectives"].partition("## Settings")[2]):
        objective = build_objective(name) if name else objective
        assert all(hasattr(objective, each) for each in re.findall(r"`(\w+)`", settings)), settings


def test_make_targets(manual):
    rules = "".join((ROOT / name).read_text(encoding="utf-8") for name in ("Makefile", "gpu.mk"))
    for target in found(r"(?:^|`)make ([a-z-]+)", manual):
        assert re.search(rf"\s{target}[\s:]", rules), target


def routes(page):
    """From its tables, each route with the parameters that its second column names."""
    rows = found(r"^\| `(/[\w/]+)` \|([^|]*)\|", page)
    return {route: set(re.findall(r"(?<!\[)`([a-z_]+)`", cell)) for route, cell in rows}


def test_the_servers_routes(pages, tiny):
    from hybrid.serve import build_app

    api = build_app([str(tiny("t5"))], device="cpu").openapi()
    for route, parameters in (routes(pages["serving"]) | {"/health": set()}).items():
        assert route in api["paths"]
        if parameters:
            body = api["paths"][route]["post"]["requestBody"]["content"]["application/json"]["schema"]
            assert parameters <= api["components"]["schemas"][body["$ref"].split("/")[-1]]["properties"].keys(), route


def test_the_demos_endpoints(pages):
    from hybrid.demo import Shelf, build_page

    endpoints = build_page(Shelf()).get_api_info()["named_endpoints"]
    for route, parameters in routes(pages["demo"]).items():
        assert parameters <= {each["parameter_name"] for each in endpoints[route]["parameters"]}, route
