import json
from types import SimpleNamespace

import pytest
import torch

import hybrid
from hybrid import HybridError
from hybrid.objectives import Span, pack
from hybrid.training import pace
from hybrid.training.checkpoint import State
from hybrid.training.optimizer import learning_rate, make_optimizer
from hybrid.training.settings import Settings
from hybrid.training.trainer import Trainer

TEXT = "The value of ___ is returned."


def weights(model):
    return {name: weight.detach().clone() for name, weight in model.network.named_parameters()}


def metrics(run):
    return [json.loads(line) for line in (run.folder / "metrics.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("name", ["t5", "bart", "modernbert+aligned", "bert+cross"])
def test_a_run_learns_and_its_folder_opens(train, open_tiny, corpus, name):
    model = open_tiny(name)
    before = model.fill(TEXT)[0]  # this also leaves packed copies of the weights, which must not go stale
    run = train(model, steps=12, lr=5e-3, eval_corpus=corpus, eval_tokens=1000)
    assert run.held_out[12] < run.held_out[0] - 0.1
    assert [(line["step"], line["loss"]) for line in metrics(run)] == list(enumerate(run.losses, 1))
    assert (run.folder / "loss.png").read_bytes().startswith(b"\x89PNG")
    assert not model.network.training

    trained, loaded = model.fill(TEXT)[0], hybrid.load(run.folder).fill(TEXT)[0]
    assert trained.text == loaded.text
    assert before.logprob != pytest.approx(trained.logprob) == pytest.approx(loaded.logprob, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "choice", "says", "trains"),
    [
        ("t5", None, "Training all", lambda name: True),
        ("t5", "decoder", "the decoder", lambda name: name.startswith("decoder.")),
        ("t5", "lora", "a LoRA of rank 8", lambda name: ".blocks." in name and "norm" not in name),
        ("bert+cross", "decoder", "the decoder", lambda name: not name.startswith("encoder.")),
        ("roberta+aligned", None, "adapter", lambda name: name.startswith("decoder.")),
        ("roberta+aligned", "all", "Training all", lambda name: True),
    ],
)
def test_a_run_trains_the_weights_that_it_names(train, open_tiny, capsys, name, choice, says, trains):
    model = open_tiny(name)
    before = weights(model)
    run = train(model, train=choice, steps=2, lr=1e-2)
    after = weights(model)
    assert after.keys() == before.keys()
    assert {name for name in before if not torch.equal(before[name], after[name])} == set(filter(trains, before))
    said = capsys.readouterr().err
    assert says in said and "On cpu in float32, with the sdpa backend" in said
    torch.testing.assert_close(weights(hybrid.load(run.folder)), after)


@pytest.mark.parametrize("name", ["t5", "roberta+aligned"])
def test_the_loss_is_per_token_however_a_step_is_divided(train, name):
    # Adam turns the rounding of a near-zero gradient into a whole step, so a larger rate would measure that.
    whole = train(name, "whole", dropout=0, lr=1e-3)
    parts = train(name, "parts", dropout=0, lr=1e-3, micro_batch=1, activation_checkpointing=True)
    assert parts.losses == pytest.approx(whole.losses, abs=1e-5)
    assert parts.held_out == pytest.approx(whole.held_out, abs=1e-5)


def test_a_step_is_a_plain_pytorch_step(train, open_tiny):
    seen = []

    def objective(documents, seeds, format, sampler):
        seen.append(Span()(documents, seeds, format, sampler))
        return seen[-1]

    run = train(objective=objective, steps=3, dropout=0, eval_tokens=0, lr=1e-2, warmup=0, decay=0, clip=0.5)
    network = open_tiny("t5").network
    optimizer = torch.optim.AdamW(network.parameters(), 1e-2, (0.9, 0.98), weight_decay=0)
    for examples, line in zip(seen, metrics(run), strict=True):
        optimizer.zero_grad()
        loss = network(**pack(examples)).loss
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        optimizer.step()
        assert (line["loss"], line["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-4)


def test_the_seed_decides_the_run_and_the_callers_randomness_is_left_alone(train, open_tiny):
    model = open_tiny("t5")
    state = torch.get_rng_state()
    first = train(model, "first", steps=2)
    assert torch.equal(torch.get_rng_state(), state)
    other = train("t5", "other", steps=2, seed=1)
    assert first.losses != other.losses
    assert first.held_out[0] == other.held_out[0]


def test_texts_of_any_length_train(train):
    run = train("roberta+aligned", corpus=iter(["", "a", "a b", "if", "the value " * 200]), epochs=1)
    assert all(0 < loss < 20 for loss in run.losses)


def test_epochs_pass_over_the_corpus_that_many_times(train):
    seen = []

    def objective(documents, seeds, format, sampler):
        seen.extend(map(tuple, documents))
        return Span()(documents, seeds, format, sampler)

    texts = [f"the value of {letter} is returned" for letter in "abcdefgh"]
    train(corpus=texts, objective=objective, epochs=3, batch_tokens=16, max_length=16)
    assert len(set(seen)) == 8
    assert 24 <= len(seen) <= 26


@pytest.fixture
def clock(monkeypatch):
    """Time stands still, except when a test moves `clock.now`."""
    clock = SimpleNamespace(now=0.0)
    clock.monotonic = clock.perf_counter = lambda: clock.now
    monkeypatch.setattr(pace, "time", clock)
    monkeypatch.setattr("hybrid.training.loop.time", clock)
    return clock


def test_minutes_become_a_stored_number_of_steps(train, before_step, clock):
    for step in range(1, 20):
        before_step(step, lambda _: setattr(clock, "now", clock.now + 6))
    run = train(minutes=1)
    assert len(run.losses) == 10
    assert train(minutes=1).losses == run.losses
    assert clock.now == 60


def test_evaluating_and_saving_come_out_of_the_minutes(clock):
    timing = pace.Pace(Settings(minutes=10, eval_every=10, save_every=10))
    timing.eval_seconds = timing.save_seconds = 5.0
    fits = []
    for step in range(1, 6):
        clock.now += 10
        fits.append(timing.fit(State(step, seconds=clock.now), 10.0))
    assert fits[:4] == [None] * 4
    assert fits[4] == 5 + (600 - 50 - 15) // 11  # less five steps, one evaluation and two saves


def test_the_learning_rate_rises_holds_and_falls():
    rates = [learning_rate(Settings(lr=1.0, warmup=2), step, 8) for step in range(1, 9)]
    assert rates == [0.5, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_scaled_adamw_moves_each_tensor_in_proportion_to_its_size():
    start = torch.randn(4, 4)
    plain, small, large = (torch.nn.Parameter(start * scale) for scale in (1, 1, 100))
    optimizers = [
        torch.optim.AdamW([plain], 0.01, (0.9, 0.98), weight_decay=0),
        make_optimizer([small, large], Settings(optimizer="scaled-adamw", lr=0.01)),
    ]
    for _ in range(3):
        plain.grad = small.grad = large.grad = torch.randn(4, 4)
        rms, old_plain, old_small = small.square().mean().sqrt(), plain.clone(), small.clone()
        for optimizer in optimizers:
            optimizer.step()
        torch.testing.assert_close(small - old_small, (plain - old_plain) * rms)
    torch.testing.assert_close(large, 100 * small)


@pytest.mark.parametrize(("name", "dtype"), [("t5", "bfloat16"), ("roberta+aligned", "float16")])
def test_mixed_precision_stays_near_float32(train, name, dtype):
    exact, mixed = (train(name, each, steps=2, dropout=0, dtype=each, batch_tokens=32) for each in ("float32", dtype))
    assert mixed.losses != exact.losses
    assert mixed.losses == pytest.approx(exact.losses, rel=0.03)


def test_out_of_memory_halves_the_micro_batch(train, open_tiny, capsys):
    def run(out, room):
        def check(_, arguments, batch):
            if len(batch["source"]) > room:
                raise torch.OutOfMemoryError

        model = open_tiny("t5")
        model.network.register_forward_pre_hook(check, with_kwargs=True)
        return train(model, out, dropout=0, batch_tokens=256)

    assert run("tight", 110).losses == pytest.approx(run("roomy", 10**6).losses, abs=1e-5)
    assert "halved the micro-batch to 64 tokens" in capsys.readouterr().err
    with pytest.raises(HybridError, match=r"Out of GPU memory.*max_length="):
        run("hopeless", 1)


def test_a_decoder_that_ignores_its_source_is_reported(train, tiny, caplog):
    run = train(hybrid.pair(tiny("bert"), tiny("gpt2")), steps=1, eval_tokens=200)
    assert run.held_out_shuffled[0] == pytest.approx(run.held_out[0], abs=1e-4)
    assert "doesn't use the encoder" in caplog.text


def test_a_decoder_that_uses_its_source_is_not(train, caplog):
    texts = [f"{word} {word} {word} {word}" for word in ("the", "is", "of", "a", "in", "to")]
    run = train(corpus=texts, eval_corpus=texts, steps=60, lr=1e-2, dropout=0, batch_tokens=64)
    assert run.held_out_shuffled[60] > run.held_out[60] + 0.2
    assert "doesn't use the encoder" not in caplog.text


def test_only_given_prompts_reach_the_logs(train, capsys):
    pytest.importorskip("tensorboard")
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    secret = [f"Patient Zebulon has the value {number}" for number in range(60)]
    run = train(corpus=secret, prompts=[TEXT], eval_every=2, tensorboard=True)
    samples = [json.loads(line) for line in (run.folder / "samples.jsonl").read_text().splitlines()]
    assert [sample["step"] for sample in samples] == list(run.held_out) == [0, 2, 4]
    said = capsys.readouterr().err
    assert repr(samples[-1]["text"]) in said
    assert "Zebulon" not in said
    assert not any(b"Zebulon" in file.read_bytes() for file in run.folder.rglob("*") if file.is_file())
    board = EventAccumulator(str(run.folder / "tensorboard")).Reload()
    assert [event.value for event in board.Scalars("loss")] == pytest.approx(run.losses)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("t5", {"objective": Span(0.5, 1.0), "max_length": 400}, "sentinels. Lower max_length"),
        ("t5", {"dtype": "float16"}, "overflow float16"),
        ("t5", {"max_length": 10**7}, "has room for documents of"),
        ("t5", {"steps": 2, "minutes": 1}, "steps and minutes each set the length"),
        ("t5", {"steps": 0}, "steps is 0, but must be above 0"),
        ("t5", {"save_evry": 1}, "Did you mean 'save_every'"),
        ("t5", {"corpus": "absent.txt"}, "no file or folder 'absent.txt'"),
        ("roberta+aligned", {"lora_rank": 2}, "has rank 8"),
        ("roberta+aligned", {"parallel": "fsdp"}, "Use ddp"),
    ],
)
def test_a_mistake_is_refused_before_the_first_step(train, monkeypatch, tmp_path, name, settings, message):
    monkeypatch.delattr(Trainer, "step")
    with pytest.raises(HybridError, match=message):
        train(name, **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_a_compiled_run_has_the_same_losses(train):
    plain, compiled = (train("t5", str(each), dropout=0, compile=each) for each in (False, True))
    assert compiled.losses == pytest.approx(plain.losses, abs=1e-4)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_run_on_a_gpu_is_near_the_cpus(train, tiny):
    cpu, gpu = (train(hybrid.load(tiny("t5"), device=each), each, dropout=0) for each in ("cpu", "cuda"))
    assert gpu.losses == pytest.approx(cpu.losses, rel=0.03)
