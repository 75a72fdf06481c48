from functools import cache

import pytest

from hybrid.objectives import Sampler, resolve_objective
from hybrid.training.corpus import python_docs


@pytest.fixture(scope="session")
def texts():
    return python_docs()[:200]


@pytest.fixture(scope="session")
def format_of(open_tiny):
    return cache(lambda name: open_tiny(name).bundle.format)


@pytest.fixture(scope="session")
def draw():
    """draw(objective, format, documents) corrupts each document with a seed of its own."""

    def draw(objective, format, documents, seed=0):
        objective = resolve_objective(objective, format, max(map(len, documents)))
        return objective(documents, range(seed, seed + len(documents)), format, Sampler())

    return draw
