"""A server stops a model's work at its next token, or has the model do other work there."""

import pytest

from hybrid.decoding.pausing import between_steps

WORK = {
    "fill": lambda model: model.fill("The name ___ in it.", min_tokens=4, max_tokens=4),
    "sample": lambda model: model.generate("The name", min_tokens=4, max_tokens=4, seed=0),
    "beams": lambda model: model.generate("The name", min_tokens=4, max_tokens=4, beams=2),
    "score": lambda model: model.score("The name is bound to it. " * 20),
}


@pytest.fixture(scope="module")
def model(open_tiny):
    return open_tiny("modernbert+llama")


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_other_work_between_the_steps_changes_no_result(model, work):
    expected, others = work(model), []

    def other_work():
        with between_steps(lambda: None):
            others.append(model.fill("A ___ is it.", max_tokens=1))

    with between_steps(other_work):
        assert work(model) == expected
    assert len(others) >= 4 and all(each == others[0] for each in others)


@pytest.mark.parametrize("work", WORK.values(), ids=WORK)
def test_a_callback_that_raises_stops_the_work_and_leaves_the_model_usable(model, work):
    expected, allowed = work(model), [None] * 2
    with between_steps(allowed.pop), pytest.raises(IndexError):
        work(model)
    assert work(model) == expected
