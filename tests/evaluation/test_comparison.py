import json
import random
import sys
from pydoc_data.topics import topics

import pytest
import torch
import transformers
from torch.utils.flop_counter import FlopCounterMode

import hybrid
from hybrid import HybridError
from hybrid.cli import main
from hybrid.evaluation.comparison import Arm, cost
from hybrid.evaluation.comparison_report import difference
from hybrid.evaluation.probe import Probe, read_probe
from hybrid.kinds.electra import with_detector
from hybrid.objectives import Rtd

TEXTS = [" ".join(words[:30]) for part in topics["specialnames"].split("\n\n") if len(words := part.split()) > 9]
PRESET = """
vocabulary = 600
pretraining = {batch_tokens = 256, max_length = 128}
[architecture]
model_type = "modernbert"
hidden_size = 16
num_hidden_layers = 1
num_attention_heads = 2
intermediate_size = 16
"""


@pytest.fixture
def compare(tmp_path, monkeypatch, capsys):
    (tmp_path / "speck.toml").write_text(PRESET)
    (tmp_path / "corpus.txt").write_text("\n".join(TEXTS), encoding="utf-8")
    rows = [{"text": text, "label": "__" in text} for text in TEXTS[:60]]
    (tmp_path / "task.json").write_text(json.dumps(rows))
    monkeypatch.chdir(tmp_path)

    def compare(arguments):
        common = "hybrid compare corpus.txt --task task.json --out out --device cpu --dtype float32 --steps 8"
        monkeypatch.setattr(sys, "argv", f"{common} {arguments}".split())
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return compare


def test_objectives_get_equal_compute_and_a_second_start_trains_nothing(compare, tmp_path):
    asked = "--preset speck.toml --objective mlm:density=0.4 --objective rtd --objective clm --seeds 2"
    code, printed, _ = compare(f"{asked} --json")
    untrained, *arms = map(json.loads, printed.splitlines())
    assert code == 0 and untrained["steps"] == 0
    assert [arm["share"] for arm in arms] == pytest.approx([0.4, 1, 1], abs=0.02)
    assert len({arm["steps"] for arm in arms}) > 1
    for arm in arms:
        assert arm["flops"] == pytest.approx(arms[0]["flops"], rel=1 / arm["steps"]) and len(arm["accuracies"]) == 2
    metrics = tmp_path / "out/speck/clm/seed-1/metrics.jsonl"
    before = metrics.read_text()
    assert len(before.splitlines()) == arms[2]["steps"]
    assert hybrid.load(metrics.parent, device="cpu").bundle.kind == "causal"

    printed = compare(asked)[1]
    assert metrics.read_text() == before and printed == (tmp_path / "out/comparison.md").read_text(encoding="utf-8")
    for arm in arms:
        [row] = [line for line in printed.splitlines() if line.startswith(f"| {arm['objective']} ")]
        assert f"| {sum(arm['accuracies']) / 2:.1f} ± " in row
    assert (tmp_path / "out/comparison.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--objective mlm --objective mlm:densty=0.3", "density"),
        ("--preset speck.toml --objective mlm --objective span", "doesn't suit"),
        ("--preset gpt-tiny", "isn't an encoder"),
        ("--seeds 0", "above 0"),
        ("--label-column topic", "no column 'topic'"),
    ],
)
def test_a_slip_is_refused_before_any_training(compare, tmp_path, arguments, message):
    code, _, said = compare(arguments)
    assert code == 2 and message in said and not (tmp_path / "out").exists()


@pytest.mark.parametrize("objective", ["mlm", "mlm:density=0.4", "rtd", "clm"])
def test_the_cost_is_what_pytorch_counts_in_the_linear_maps(objective, tmp_path):
    (tmp_path / "speck.toml").write_text(PRESET)
    model = hybrid.create(tmp_path / "speck.toml", TEXTS, "cpu", architecture={"is_decoder": objective == "clm"})
    model.network.use_backend("reference")
    if objective == "rtd":
        model.bundle = with_detector(model.bundle, Rtd())
    with FlopCounterMode(display=False) as counter:
        model.network(**model.collator(objective, 128, seed=0)(TEXTS[:8])).loss.backward()
    counted = sum(flops for op, flops in counter.get_flop_counts()["Global"].items() if "bmm" not in str(op))
    tokens = sum(map(len, model.bundle.tokenizer.encode(TEXTS[:8])))
    assert cost(model.bundle, objective, TEXTS[:8], 128)[0] * tokens == pytest.approx(counted, rel=0.01)


def test_an_encoder_that_looks_back_is_transformers_causal_model(tiny, tmp_path):
    theirs = transformers.BertLMHeadModel.from_pretrained(tiny("bert"), is_decoder=True)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("bert"))
    theirs.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    ids = torch.tensor([tokenizer("The name is bound").input_ids[:-1]])
    expected = -theirs(ids, labels=ids).loss.item() * (ids.shape[1] - 1)
    assert hybrid.load(tmp_path, device="cpu").score("The name is bound", given="").logprob == pytest.approx(expected)


def test_a_probe_finds_a_real_label_and_not_a_random_one(open_tiny):
    bundle, draw = open_tiny("modernbert").bundle, random.Random(0)
    labels = draw.choices(["class", "loop"], k=200)
    texts = [f"{label} {label} {draw.choice(draw.choice(TEXTS).split())}" for label in labels]
    assert Probe(texts, labels).accuracy(bundle) > 95
    assert Probe(texts, draw.sample(labels, 200)).accuracy(bundle) < 62


@pytest.mark.parametrize(
    ("rows", "message"),
    [("a,x\n" * 5, "two or more"), ("a,x\n" * 5 + "b,y\n", "'y' only 1 times"), ("a,x\nb,\n", "line 3 has no label")],
)
def test_a_task_that_cannot_be_probed_is_refused(tmp_path, rows, message):
    (tmp_path / "task.csv").write_text("text,label\n" + rows)
    with pytest.raises(HybridError, match=message):
        read_probe(tmp_path / "task.csv")


def test_a_difference_within_the_seeds_spread_is_called_none():
    first, near, far = (Arm("", "", accuracies=[at - 1.0, at, at + 1.0]) for at in (70, 72, 67))
    assert difference(near, first) == "+2.0 ± 2.3, no clear difference"  # t(4) = 2.776, times the root of 2/3
    assert difference(far, first) == "-3.0 ± 2.3, worse"
