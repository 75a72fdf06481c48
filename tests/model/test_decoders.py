import random

import pytest
import torch

from hybrid.kinds.aligned.decoder import HORIZON
from hybrid.objectives import Example, pack
from hybrid.runtime import workspace

DECODERS = ["modernbert+aligned", "roberta+aligned", "bert+cross", "modernbert+cross", "bert+gpt2", "t5", "bart"]


def draw_example(model, rng, blanks=3):
    def run(low, high):
        return [rng.randrange(10, 400) for _ in range(rng.randint(low, high))]

    kept, hidden = [run(0, 9) for _ in range(blanks + 1)], [run(1, 12) for _ in range(blanks)]
    return model.bundle.format.example(kept, hidden, [rng.choice([None, len(each)]) for each in hidden])


@torch.no_grad()
def forced(model, examples):
    batch = {name: tensor.to(model.network.device) for name, tensor in pack(examples).items()}
    return model.network.logprobs(**batch).split([len(example.target) for example in examples])


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize("beams", [1, 3])
def test_cached_steps_equal_the_teacher_forced_pass(name, beams, open_tiny):
    assert_steps_equal_forcing(open_tiny(name), beams)


@pytest.mark.parametrize("name", DECODERS)
@pytest.mark.parametrize("beams", [1, 2])
def test_replayed_steps_equal_the_teacher_forced_pass(name, beams, open_tiny, graphs):
    model = open_tiny(name, backend="reference")
    for _ in range(3):
        assert_steps_equal_forcing(model, beams)
    assert len(graphs) == (2 if "aligned" in name else 1)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
@pytest.mark.parametrize("name", DECODERS)
def test_cuda_graphs_equal_the_teacher_forced_pass(name, open_tiny):
    model = open_tiny(name, backend="auto")
    model.network.cuda()
    assert workspace.replays(model.network.stacks[0])
    for _ in range(3):
        assert_steps_equal_forcing(model, beams=3)
    (kept,) = model.bundle.runtime().workspaces.values()
    assert kept.graphs and all(kept.graphs.values())


def assert_steps_equal_forcing(model, beams):
    """Beams hold different targets and change places at every step, and sources drop out as they end."""
    rng = random.Random(beams)
    groups = []
    for blanks in (3, 1, 2):
        source, target = draw_example(model, rng, blanks)
        others = [
            [rng.randrange(10, 400) if 10 <= token < 400 else token for token in target] for _ in range(beams - 1)
        ]
        groups.append([Example(source, each) for each in (target, *others)])
    rows = [(example, forced(model, [example])[0]) for group in groups for example in group]
    steps = max(len(example.target) for example, _ in rows)

    bundle = model.bundle
    with torch.inference_mode():
        session, tokens = (
            bundle.start(bundle.runtime(), [group[0].source for group in groups], [[]] * 3, beams, steps),
            None,
        )
        for step in range(steps):
            for logprobs, (example, expected) in zip(session.step(tokens).log_softmax(1), rows, strict=True):
                assert logprobs[example.target[step]].item() == pytest.approx(expected[step].item(), abs=2e-4)
            live = [first for first in range(0, len(rows), beams) if step + 1 < len(rows[first][0].target)]
            if order := [first + beam for first in live for beam in rng.sample(range(beams), beams)]:
                session.select(order)
                rows = [rows[row] for row in order]
                tokens = torch.tensor([example.target[step] for example, _ in rows], device=model.network.device)


def test_a_cached_continuation_equals_the_teacher_forced_pass(open_tiny):
    model = open_tiny("modernbert+aligned")
    example = model.bundle.format.continuation([11, 12, 13], range(20, 25 + HORIZON))
    expected, tokens = forced(model, [example])[0], None
    with torch.inference_mode():
        session = model.bundle.start(model.bundle.runtime(), [example.source], [[]], 1, len(example.target))
        for token, logprob in zip(example.target, expected.tolist(), strict=True):
            assert session.step(tokens).log_softmax(1)[0, token].item() == pytest.approx(logprob, abs=2e-4)
            tokens = torch.tensor([token])


@pytest.mark.parametrize("name", DECODERS)
def test_a_token_changes_only_later_predictions(name, open_tiny):
    model = open_tiny(name)
    source, target = draw_example(model, random.Random(0))
    with torch.no_grad():
        before = model.network.predict(**pack([Example(source, target)]))
        for at in (at for at, token in enumerate(target[:-1]) if 10 <= token < 400):
            after = model.network.predict(**pack([Example(source, [*target[:at], 401, *target[at + 1 :]])]))
            assert torch.equal(after[: at + 1], before[: at + 1])
            assert not torch.allclose(after[at + 1], before[at + 1], atol=1e-5)


@pytest.mark.parametrize("name", DECODERS)
def test_packed_documents_do_not_see_each_other(name, open_tiny):
    model, rng = open_tiny(name), random.Random(1)
    examples = [draw_example(model, rng, blanks) for blanks in (2, 1, 4)]
    examples.insert(1, model.bundle.format.continuation([11, 12], range(20, 50)))
    for together, example in zip(forced(model, examples), examples, strict=True):
        torch.testing.assert_close(together, forced(model, [example])[0], atol=2e-4, rtol=0)


@pytest.mark.parametrize("name", DECODERS)
def test_the_decoder_reads_the_source(name, open_tiny):
    model, format = open_tiny(name), open_tiny(name).bundle.format
    one, other = (
        Example(format.source([[word] * 4, [30]]), format.example([[], []], [[40, 41]]).target) for word in (50, 60)
    )
    assert not torch.allclose(*forced(model, [one, other]), atol=1e-3)


def test_an_aligned_pairing_trains_its_adapter_and_keeps_the_encoder(open_tiny):
    model, bare = open_tiny("modernbert+aligned"), open_tiny("modernbert")
    model.network(
        **model.collator("span", seed=0)(["The name is bound to the object, and it is not copied."])
    ).loss.backward()
    moved = {name for name, weight in model.network.named_parameters() if weight.grad is not None and weight.grad.any()}
    assert moved == set(model.network.weights_under("decoder."))
    assert model.score("A class.") == bare.score("A class.")
    assert torch.equal(model.embed(["A class."]), bare.embed(["A class."]))
