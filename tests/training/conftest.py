import pytest

import hybrid
from hybrid.training.corpus import python_docs


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "docs.txt"
    path.write_text("\n".join(python_docs()[:40]), encoding="utf-8")
    return path


@pytest.fixture
def train(open_tiny, corpus, tmp_path):
    """train(model or its name, folder's name, **settings) is a short run on short documents."""

    def train(model="t5", out="run", corpus=corpus, **settings):
        model = open_tiny(model) if isinstance(model, str) else model
        length = {} if settings.keys() & {"minutes", "epochs"} else {"steps": 4}
        settings = {**length, "batch_tokens": 128, "max_length": 32, "eval_tokens": 64, **settings}
        return hybrid.pretrain(model, corpus, out=tmp_path / out, **settings)

    return train


@pytest.fixture
def before_step(monkeypatch):
    """before_step(n, action) calls action(trainer) once, as step n begins."""
    from hybrid.training.trainer import Trainer

    actions, real = {}, Trainer.step

    def step(trainer, batch, number, lr):
        actions.pop(number, lambda _: None)(trainer)
        return real(trainer, batch, number, lr)

    monkeypatch.setattr(Trainer, "step", step)
    return actions.__setitem__


@pytest.fixture
def no_plot(monkeypatch):
    """Drawing it would take most of a short run's time."""
    monkeypatch.setattr("hybrid.training.loop.plot", lambda *_: None)
