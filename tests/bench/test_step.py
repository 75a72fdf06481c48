import pytest
import torch
from transformers import T5Tokenizer

from hybrid.bench import step, step_contenders
from hybrid_kernels.bench import Record, harness

SMALL = ["--length", "24", "--rows", "2", "--documents", "2", "--steps", "2", "--rounds", "1", "--no-compile"]


@pytest.fixture(autouse=True)
def small_model(monkeypatch, tmp_path):
    monkeypatch.setitem(step_contenders.SIZES, "tiny", (8, 1))
    monkeypatch.setattr(harness, "ROUND_MS", 1e-6)
    monkeypatch.setattr("hybrid_kernels.bench.command.peak_tflops", lambda device, dtype: 1.0)
    monkeypatch.chdir(tmp_path)


def bench(*options):
    step.main([*SMALL, "--size", "tiny", "--dtype", "float32", "--out", "step.json", *options])
    return Record.load("step.json").rows


def test_every_contender_agrees_with_stock_t5_and_only_real_tokens_count(tmp_path):
    pieces = ["<pad>", "</s>", "<unk>", "▁", "▁one", "▁two"]
    T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0).save_pretrained("tokenizer")
    (tmp_path / "corpus.txt").write_text("one two " * 5 + "\n" + "two " * 40 + "\none\n")
    rows = bench("--text", "corpus.txt", "--tokenizer", "tokenizer")

    assert [row.problem for row in rows] == [None] * 9
    assert all(row.error < 3e-3 for row in rows)
    tokens = {(row.timed, row.contender): round(row.tokens_per_second * row.ms / 1e3) for row in rows}
    assert {count for (steps, _), count in tokens.items() if steps == "1 step"} == {2 * 24}
    assert {count for (steps, _), count in tokens.items() if steps == "2 steps"} == {2 * (10 + 24)}
    padding = {row.contender: row.note.split("%")[0] for row in rows if row.timed == "2 steps"}
    assert (padding["stock T5"], padding["length-grouped T5"]) == ("27", "0")  # 12 of 44 places, and none


def test_a_step_with_another_loss_is_not_timed(monkeypatch):
    monkeypatch.setattr("hybrid_kernels.denoising_loss", lambda h, w, t, backend: (h @ w.T).logsumexp(1).mean())
    [row] = bench("--cases", "mixed", "--only", "our loss")
    assert row.ms is None and "wrong answer" in row.problem


def test_typical_batches_span_the_padded_sizes():
    documents = [[0] * int(length) for length in torch.randperm(100) + 1]
    assert [len(batch[0]) for batch in step.typical_batches(documents, 1, 5)] == [90, 70, 50, 30, 10]


@pytest.mark.parametrize(("option", "value"), [("--dtype", "float16"), ("--length", "2000"), ("--steps", "51")])
def test_wrong_options_are_named(option, value, capsys):
    with pytest.raises(SystemExit, match="2"):
        bench(option, value)
    assert option in capsys.readouterr().err
