"""The defaults and presets that `--help` gives are the real ones."""

import inspect
import re

import pytest
import typer

from hybrid.cli import app
from hybrid.cli.pretrain import RECIPES, pretrain
from hybrid.objectives import NAMES
from hybrid.requests.recipe import PRESETS
from hybrid.requests.toml_files import presets
from hybrid.requests.training import OBJECTIVES, PretrainRequest
from hybrid.training.settings import choose


def test_it_lists_every_preset_recipe_and_objective():
    folders = {name: path.parent.name for name, path in presets().items() if not name.startswith("shipped")}
    assert set(PRESETS.split(", ")) == {name for name, folder in folders.items() if folder == "models"}
    assert set(RECIPES.split(", ")) == {name for name, folder in folders.items() if folder in ("configs", "presets")}
    assert sorted(re.split("[,;]? or |, ", OBJECTIVES.partition(", which")[0])) == sorted(NAMES)


def test_the_defaults_that_it_shows_are_those_of_the_settings():
    shown = {each.name: each.show_default for each in typer.main.get_command(app).commands["pretrain"].params}
    defaults = dict(PretrainRequest())
    for name in "seed", "lora_rank", "optimizer", "weight_decay", "clip", "decay", "unit", "micro_batch", "parallel":
        assert shown[name] == str(defaults[name])
    assert shown["betas"] == " ".join(map(str, defaults["betas"]))


@pytest.mark.parametrize("name", ["modernbert+aligned", "modernbert+llama", "bert", "t5", "bert+cross"])
def test_it_gives_each_kinds_learning_rate_and_batch(open_tiny, name):
    settings, text = choose(open_tiny(name).bundle, PretrainRequest(), fresh=False), inspect.getdoc(pretrain)
    assert f"{settings.lr:.0e}".replace("e-0", "e-") in text and str(settings.batch_tokens) in text
