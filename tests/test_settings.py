from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from hybrid.errors import HybridError
from hybrid.requests.toml_files import presets, read_toml
from hybrid.settings import Request, UserPath, build, option


@dataclass(frozen=True)
class Options:
    save_every: int | None = None
    lr: float = 0.1
    train: Literal["all", "lora"] = "all"
    betas: tuple[float, float] = (0.9, 0.98)
    prompts: tuple[str, ...] = ()
    cache: UserPath | None = None
    quiet: bool = False
    objective: str | Mapping[str, Any] | None = None
    decay: Annotated[float, Field(ge=0, lt=1)] = 0.5


def test_values_take_their_fields_types():
    values = {"save-every": 3, "lr": 1, "betas": [0, 0.5], "prompts": ["a"], "cache": "c"}
    options = build(Options, values, "here")
    assert options == Options(3, 1.0, "all", (0.0, 0.5), ("a",), Path("c"))
    assert type(options.lr) is float


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"save_evry": 3}, "recipe.toml: there is no setting 'save_evry'. Did you mean 'save_every'?"),
        ({"LR": 3}, "Did you mean 'lr'?"),
        ({"zzz": 3}, "The choices are: save_every, lr, train"),
        ({"save_every": "3"}, "save_every must be a whole number, not '3'"),
        ({"save_every": 2.5}, "must be a whole number"),
        ({"save_every": True}, "must be a whole number"),
        ({"lr": float("nan")}, "lr must be a number"),
        ({"lr": 10**400}, "lr must be a number"),
        ({"quiet": 1}, "must be true or false"),
        ({"train": "some"}, "must be one of 'all', 'lora'"),
        ({"betas": [0.9]}, "betas must be a list of 2"),
        ({"prompts": "one"}, "prompts must be a list"),
        ({"cache": ""}, "cache must be a path"),
        ({"objective": 3}, "must be text or a table"),
        ({"decay": 1}, "recipe.toml: decay is 1, but must be from 0 to below 1."),
        ({"save_every": 1, "save-every": 2}, "given twice"),
    ],
)
def test_a_slip_is_refused_by_name(values, message):
    with pytest.raises(HybridError) as refusal:
        build(Options, values, "recipe.toml")
    assert message in str(refusal.value)


class Depth(Request):
    depth: int = option(..., "How deep.")
    rate: float = option(0.5, "How fast.")


def test_a_missing_setting_is_named_unless_a_misspelt_one_explains_it():
    with pytest.raises(HybridError, match=r"here: depth is missing. Give a whole number"):
        build(Depth, {}, "here")
    with pytest.raises(HybridError, match="Did you mean 'depth'"):
        Depth(dept=1)


def test_numpys_numbers_are_numbers_and_none_is_not_given():
    request = Depth(depth=np.int64(2), rate=np.float32(0.25))
    assert [(value, type(value)) for _, value in request] == [(2, int), (0.25, float)]
    assert Depth(depth=2, rate=None) == Depth(depth=2) != Depth(depth=2, rate=0.5)
    assert Depth(depth=2).with_defaults({"depth": 3, "rate": 1}) == Depth(depth=2, rate=1)


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4)
anything = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=4), inner), max_leaves=4
)


@given(st.sampled_from(list(Options.__annotations__)), anything)
def test_any_value_is_taken_as_it_is_or_refused(name, value):
    try:
        taken = getattr(build(Options, {name: value}, "here"), name)
    except HybridError as error:
        assert name in str(error)
    else:
        assert value is None or isinstance(taken, type(value) | float | tuple | Path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_toml_reads_however_it_was_saved(tmp_path, encoding, end):
    path = tmp_path / "my recipe.TOML"
    path.write_bytes(end.join(['column = "résumé"', "", "steps = 4"]).encode(encoding))
    assert read_toml(path) == {"column": "résumé", "steps": 4}


def test_every_preset_opens_by_name():
    assert {"domain", "story"} <= presets().keys()
    for name in presets():
        assert read_toml(name)


def test_a_wrong_name_or_broken_toml_is_refused(tmp_path):
    with pytest.raises(HybridError, match=r"neither a file nor a preset. Did you mean 'domain'"):
        read_toml("domian")
    (tmp_path / "bad.toml").write_text("steps = 1\nlr = = 2\n")
    with pytest.raises(HybridError, match=r"bad.toml is not valid TOML.*line 2"):
        read_toml(tmp_path / "bad.toml")


def test_toml_reads_when_it_was_copied_from_a_page(tmp_path):
    (tmp_path / "a.toml").write_text('```toml\nsteps\xa0=\xa04\nprompts = ["a\xa0___"]\n```\n', encoding="utf-8")
    assert read_toml(tmp_path / "a.toml") == {"steps": 4, "prompts": ["a\xa0___"]}


@pytest.mark.parametrize(
    ("line", "cure"),
    [('corpus = "C:\\Users\\me"', "single quotes"), ("model = “t5”", "straight quotation"), ("#" * 10**6, "too many")],
    ids=["windows path", "curly quotes", "huge"],
)
def test_a_common_slip_in_toml_comes_with_its_cure(tmp_path, line, cure):
    (tmp_path / "a.toml").write_text(f"steps = 1\n{line}\n", encoding="utf-8")
    with pytest.raises(HybridError, match=cure):
        read_toml(tmp_path / "a.toml")


@given(st.lists(st.sampled_from([*"a=1\"'[]{}.,\\#\n\r \xa0é", "```", "9" * 5000])).map("".join))
def test_any_toml_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.toml"
    path.write_bytes(text.encode())
    try:
        assert isinstance(read_toml(path), dict)
    except HybridError as error:
        assert "any.toml" in str(error)
