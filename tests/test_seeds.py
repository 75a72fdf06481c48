import pytest
from typer.testing import CliRunner

import hybrid
from hybrid import HybridError
from hybrid.cli import app

TEXTS = ["A name is bound to an object.", "The class has a body."]


@pytest.fixture(scope="module")
def model(open_tiny):
    return open_tiny("modernbert+aligned")


@pytest.mark.parametrize(
    "call",
    [
        lambda model, out: model.generate("A name", seed=-1),
        lambda model, out: model.generate("A name", seed=-1, samples=3),
        lambda model, out: model.stream("A name", seed=-1),
        lambda model, out: model.fill("A ___.", seed=-1),
        lambda model, out: model.cluster(TEXTS, seed=-1),
        lambda model, out: model.collator(seed=-1),
        lambda model, out: model.collator().fixed(TEXTS, seed=-1),
        lambda model, out: hybrid.evaluate(model, TEXTS, seed=-1),
        lambda model, out: hybrid.pretrain(model, TEXTS, out=out, seed=-1),
        lambda model, out: hybrid.finetune(model, [{"text": x, "label": x} for x in TEXTS], out=out, seed=-1),
    ],
)
def test_a_negative_seed_is_refused(model, tmp_path, call):
    with pytest.raises(HybridError, match="seed is -1"):
        call(model, tmp_path)


@pytest.mark.parametrize("command", ["fill", "generate"])
def test_a_command_refuses_one_before_it_opens_a_model(command, tmp_path):
    result = CliRunner().invoke(app, [command, "A ___", "--seed", "-1", "--model", str(tmp_path / "none")])
    assert "seed is -1" in f"{result.output}{result.exception}"


def test_no_two_seeds_or_samples_share_their_draws(model):
    seeds, settings = [0, 1, 2, 2**32, 2**32 + 2], {"max_tokens": 8, "temperature": 2.0}
    samples = [model.generate("A name", seed=seed, samples=3, **settings) for seed in seeds]
    assert len({text for each in samples for text in each}) == 3 * len(seeds)
    assert [each[0] for each in samples] == [model.generate("A name", seed=seed, **settings) for seed in seeds]
