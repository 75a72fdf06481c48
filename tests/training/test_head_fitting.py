import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from hybrid.training.head_fitting import fit, fit_each
from hybrid.writing.heads import Head, Question


class Holder:
    def __init__(self, heads):
        self.heads = heads


def test_a_yes_or_no_head_agrees_with_scikit_learn():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 4)) * [1, 50, 1, 1]
    y = rng.random(3000) < 1 / (1 + np.exp(-(x @ [2, -0.02, 0.5, -1] + 0.3)))
    head = Head("test.sure", {"a": -1.0})
    rows = [{"bias": 1.0, "a": a, "b": b, "vector": torch.tensor(rest)} for a, b, *rest in x.tolist()]
    trained = fit([Question(head, [row], [float(label)]) for row, label in zip(rows, y, strict=True)], {})
    theirs = LogisticRegression(C=1e6, max_iter=1000).fit(x, y).predict_proba(x)[:, 1]
    assert np.abs(head.logits(Holder(trained), rows).sigmoid().numpy() - theirs).max() < 0.03


def test_a_ranking_head_finds_the_weights_that_chose():
    generator, head, true = torch.Generator().manual_seed(0), Head("test.rank", {}, ranks=True), torch.tensor([1.5, -1])
    questions = []
    for size in [2, 3, 7] * 500:
        x = torch.randn(size, 2, generator=generator)
        chosen = torch.multinomial((x @ true).softmax(0), 1, generator=generator).item()
        rows = [{"a": a, "b": b + 100} for a, b in x.tolist()]
        questions.append(Question(head, rows, [float(row == chosen) for row in range(size)]))
    trained = fit(questions, {"other.weight": torch.tensor(1.0)})
    assert torch.allclose(torch.stack([trained["test.rank.a"], trained["test.rank.b"]]), true, atol=0.15)
    assert "other.weight" in trained


def test_a_head_that_does_no_better_on_held_out_questions_is_left_as_it_was():
    head = Head("test.sure", {"a": 1.0})
    questions = [Question(head, [{"a": 1.0}], [label]) for label in [0.0] * 8 + [1.0] * 2]
    [fitted] = fit_each(questions, {}).values()
    assert fitted.weights == {}
    assert fitted.after == fitted.before


def test_untrained_weights_stand_in_for_those_that_a_model_lacks():
    head = Head("test.rank", {"a": 2.0, "b": 3.0})
    rows = [{"a": 1.0, "b": 1.0, "vector": torch.ones(3)}, {"b": 2.0}]
    assert head.logits(Holder({}), rows).tolist() == [5.0, 6.0]
    trained = {"test.rank.a": torch.tensor(-1.0), "test.rank.vector": torch.tensor([1.0, 2.0, 4.0])}
    assert head.logits(Holder(trained), rows).tolist() == [9.0, 6.0]
