import random

import pytest

import hybrid

COLOURS, THINGS, FILLER = ["class", "name", "object"], ["value", "list", "type"], ["the", "is", "of", "a", "in", "to"]


@pytest.fixture(scope="session")
def rows():
    """rows(task) is a generated data set in which one word of each text decides what is wanted."""

    def rows(task, count=60, seed=0):
        rng, made, size = random.Random(seed), [], 5 if task in ("tag", "answer") else 3
        for _ in range(count):
            words, kind, at = rng.choices(FILLER, k=size), rng.randrange(3), rng.randrange(size)
            words[at] = COLOURS[kind]
            text, tags = " ".join(words), ["B-KEY" if word in COLOURS else "O" for word in words]
            by_task = {
                "classify": {"text": text, "label": THINGS[kind]},
                "regress": {"text": text, "label": 1000.5 * kind},
                "tag": {"tokens": words, "tags": tags},
                "answer": {"question": "if", "context": text, "answers": [COLOURS[kind]]},
                "seq2seq": {"source": text, "target": THINGS[kind]},
                "embed": {"text": text, "text_pair": THINGS[kind]},
            }
            made.append(by_task[task])
        return made

    return rows


@pytest.fixture
def tune(open_tiny, rows, tmp_path, monkeypatch):
    """tune(task, model or its name, data, **settings) is a short run, by default on the generated rows."""
    monkeypatch.setattr("hybrid.training.loop.plot", lambda *_: None)  # it would take most of the time

    def tune(task, model="roberta", data=None, out="run", **settings):
        model = open_tiny(model) if isinstance(model, str) else model
        settings = {"steps": 1, "lr": 1e-2, "dropout": 0.0, **settings}
        return hybrid.finetune(model, rows(task) if data is None else data, task, out=tmp_path / out, **settings)

    return tune
