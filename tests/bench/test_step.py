import pickle
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.testing import CompileCounter
from transformers import T5Tokenizer

from hybrid.bench import main, random_models, step
from hybrid_kernels.bench import Record, harness

SMALL = ["--length", "24", "--rows", "2", "--documents", "2", "--steps", "2", "--rounds", "1", "--no-compile"]


@pytest.fixture(autouse=True)
def small_model(monkeypatch, tmp_path):
    monkeypatch.setitem(random_models.SIZES, "t5-tiny", (8, 1))
    monkeypatch.setitem(random_models.SIZES, "modernbert-tiny", (16, 2))
    monkeypatch.setattr(harness, "ROUND_MS", 1e-6)
    monkeypatch.chdir(tmp_path)


def bench(*options):
    main(["step", *SMALL, "--size", "tiny", "--dtype", "float32", "--out", "step.json", *options])
    return Record.load("step.json").rows


def test_every_contender_agrees_with_stock_t5_and_only_real_tokens_count(tmp_path):
    pieces = ["<pad>", "</s>", "<unk>", "▁", "▁one", "▁two"]
    T5Tokenizer([(piece, -1.0) for piece in pieces], extra_ids=0).save_pretrained("tokenizer")
    (tmp_path / "corpus.txt").write_text("one two " * 5 + "\n" + "two " * 40 + "\none\n")
    rows = bench("--text", "corpus.txt", "--tokenizer", "tokenizer", "--attention", "eager", "--device", "cpu")

    assert [row.problem for row in rows] == [None] * 9
    assert all(row.error < 3e-3 for row in rows)
    tokens = {(row.timed, row.contender): round(row.tokens_per_second * row.ms / 1e3) for row in rows}
    assert {count for (steps, _), count in tokens.items() if steps == "1 step"} == {2 * 24}
    assert {count for (steps, _), count in tokens.items() if steps == "2 steps"} == {2 * (10 + 24)}
    padding = {row.contender: row.note.split("%")[0] for row in rows if row.timed == "2 steps"}
    assert (padding["stock T5"], padding["length-grouped T5"]) == ("27", "0")  # 12 of 44 places, and none


def test_a_step_with_another_loss_is_not_timed(monkeypatch):
    monkeypatch.setattr("hybrid_kernels.denoising_loss", lambda h, w, t, backend: (h @ w.T).logsumexp(1).mean())
    [row] = bench("--cases", "mixed", "--only", "our loss", "--attention", "eager")
    assert row.ms is None and "wrong answer" in row.problem


def test_stock_t5_is_shown_under_both_attentions_and_sdpa_gets_a_bias_that_fused_kernels_take(monkeypatch):
    monkeypatch.setitem(random_models.SIZES, "t5-tiny", (128, 1))  # two heads
    strides, sdpa = [], F.scaled_dot_product_attention

    def spy(*args, attn_mask, **kwargs):
        strides.append(attn_mask.stride(-1))
        return sdpa(*args, attn_mask=attn_mask, **kwargs)

    monkeypatch.setattr(F, "scaled_dot_product_attention", spy)
    rows = bench("--attention", "sdpa", "eager", "--only", "stock", "--skip", "graph")
    assert [(row.contender, row.problem) for row in rows] == [("stock T5, sdpa", None), ("stock T5, eager", None)] * 2
    assert set(strides) == {1}


def test_a_stacks_blocks_share_one_compiled_graph_over_all_batches(monkeypatch):
    monkeypatch.setitem(random_models.SIZES, "t5-tiny", (8, 3))
    counter = CompileCounter()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=counter))
    [row] = bench("--cases", "mixed", "--only", "stock", "--attention", "eager", "--length", "200", "--compile")
    assert row.problem is None
    assert counter.frame_count == 4  # each stack's block, the final norm, and the head


def test_the_aligned_pairing_trains_on_both_backends():
    rows = bench("--cases", "aligned")
    assert [row.problem for row in rows] == [None, None]
    assert all(row.error < 3e-3 and "corrupting and packing take" in row.note for row in rows)


def test_a_guided_pairing_meets_peft_on_the_same_weights(open_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("hybrid.bench.step_pairings.native_bfloat16", lambda device: False)  # float32 on every CPU
    open_tiny("modernbert+llama").save(tmp_path / "pairing")
    rows = bench("--cases", "guided", "--model", str(tmp_path / "pairing"), "--steps", "1", "--device", "cpu")
    assert [(row.problem, row.error < 1e-4) for row in rows] == [(None, True)] * 3 and "PEFT" in rows[2].contender


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_steps_that_are_replayed_as_cuda_graphs_count_their_memory():
    rows = bench("--only", "stock", "graph", "--attention", "eager")
    assert [row.problem for row in rows] == [None] * 4
    plain, replayed = rows[:2]
    assert "graph" in replayed.contender and replayed.memory_mb > plain.memory_mb / 2


def test_compiling_ahead_has_one_job_for_each_kind_of_step_and_they_pickle(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    flags = ["--cases", "mixed", "--attention", "eager", "--skip", "patched", "loss", "--device", "cpu", "--compile"]
    jobs = step.Step.with_flags(*SMALL, *flags).rehearsals()
    assert len(jobs) == 3  # our step and its check, and one for stock and length-grouped T5
    for job in jobs:
        pickle.loads(pickle.dumps(job))()


def test_typical_batches_span_the_padded_sizes():
    documents = [[0] * int(length) for length in torch.randperm(100) + 1]
    assert [len(batch[0]) for batch in step.typical_batches(documents, 1, 5)] == [90, 70, 50, 30, 10]


@pytest.mark.parametrize(("option", "value"), [("--dtype", "float16"), ("--length", "2000"), ("--steps", "51")])
def test_wrong_options_are_named(option, value, capsys):
    with pytest.raises(SystemExit, match="2"):
        bench(option, value)
    assert option in capsys.readouterr().err
