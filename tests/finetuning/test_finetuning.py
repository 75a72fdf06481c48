import json
import shutil
import signal

import pytest
import torch
import transformers as t
from scipy import stats

import hybrid
from hybrid import HybridError
from hybrid.finetuning import classify, embed
from hybrid.finetuning.reader import Reader
from hybrid.finetuning.rows import LabeledRow
from hybrid.objectives import pack
from hybrid.training.trainer import Trainer

TEXT = "the a  name, of to"


def weights(model):
    return {name: weight.clone() for name, weight in model.network.state_dict().items()}


@pytest.mark.parametrize(
    ("name", "train"), [("modernbert+aligned", "lora"), ("bert+cross", "all"), ("t5", "all"), ("distilbert", "lora")]
)
def test_any_encoder_learns_to_classify_and_the_original_is_left_alone(tune, open_tiny, rows, tmp_path, name, train):
    model = open_tiny(name)
    before, config = weights(model), dict(model.bundle.config)
    tuned = tune("classify", model, rows("classify", 400), train=train, steps=60)
    tests = rows("classify", 20, seed=1)
    found = tuned.predict([row["text"] for row in tests])
    assert [each.label for each in found] == [row["label"] for row in tests]
    assert tuned.metrics["accuracy"] > 95
    assert hybrid.load(tmp_path / "run").predict(tests) == found
    torch.testing.assert_close(weights(model), before, rtol=0, atol=0)
    assert model.bundle.config == config
    assert torch.equal(tuned.network.encoder.tokens.weight, before["encoder.tokens.weight"]) == (train == "lora")


def test_numbers_of_any_size_are_a_regression_in_transformers_too(tune, rows, tmp_path):
    tests = rows("regress", 12, seed=1)
    tuned = tune("classify", data=rows("regress"), eval_data=tests, steps=40)
    found, wanted = tuned.predict(tests), [row["label"] for row in tests]
    assert found == pytest.approx(wanted, abs=150)
    assert tuned.metrics["pearson"] == pytest.approx(100 * stats.pearsonr(found, wanted).statistic, abs=1e-3)
    theirs = t.pipeline("text-classification", str(tmp_path / "run/model"))(tests[0]["text"])
    assert theirs[0]["score"] == pytest.approx(found[0], abs=0.1)


def test_a_pair_is_classified_by_its_second_text(tune, rows):
    pairs = [{"premise": "if", "hypothesis": row["text"], "y": row["label"]} for row in rows("classify")]
    tuned = tune(
        "classify", "bert", pairs, text_column="premise", text_pair_column="hypothesis", label_column="y", steps=40
    )
    assert tuned.predict(("if", pairs[0]["hypothesis"])) == tuned.predict(pairs[0])
    assert [each.label for each in tuned.predict(pairs)] == [row["y"] for row in pairs]
    with pytest.raises(HybridError, match="predicts from premise and hypothesis, and got 1"):
        tuned.predict("if")


@pytest.mark.parametrize("family", ["roberta", "bert", "xlmr"])
def test_tags_carry_offsets_in_a_text_of_any_length(tune, family, caplog):
    tuned = tune("tag", family, steps=40)
    assert tuned.metrics["f1"] == 100
    text = "the a name of to " * 4
    spans = tuned.predict(text, max_length=16)
    assert [(span.text, span.label, span.start) for span in spans] == [("name", "KEY", at) for at in range(6, 68, 17)]
    assert tuned.predict(["", " "]) == [[], []] and "cut to" not in caplog.text


def test_answers_are_found_in_any_window_or_said_to_be_absent(tune, rows, capsys):
    data = rows("answer", 120)
    for row in data[::4]:
        row.update(context=row["context"].replace(row["answers"][0], "the"), answers=[])
    for row in data[1::4]:
        row["context"] = "the is of a " * 3 + row["context"]
    tuned = tune("answer", data=data, steps=80, max_length=20)
    assert "are read in parts" in capsys.readouterr().err
    assert tuned.metrics["exact"] == 100
    context = "the is of a " * 9 + "object in to"
    found, absent = tuned.predict([("if", context), ("if", "the is of a in")])
    assert (found.text, found.start, found.end, absent.text) == ("object", 108, 114, "")


@pytest.mark.parametrize("name", ["roberta", "modernbert+aligned", "bert+cross", "bert+gpt2", "flan", "bart"])
def test_every_writer_learns_to_answer(tune, rows, tiny, tmp_path, name):
    model = hybrid.pair(tiny("bert"), str(tiny("gpt2")), device="cpu") if name == "bert+gpt2" else name
    tuned = tune("seq2seq", model, steps=60, train="all", batch_tokens=160)
    sources, targets = zip(*(row.values() for row in rows("seq2seq", 6, seed=1)), strict=True)
    assert tuned.predict(list(sources)) == hybrid.load(tmp_path / "run").generate(sources) == list(targets)
    assert tuned.metrics["rougeL"] == 100
    assert tuned.score(targets[0], given=sources[0]).logprob > -0.5


def test_an_aligned_answer_runs_past_the_horizon(tune):
    target = " ".join(["the is of a in to"] * 6 + ["class"])
    tuned = tune("seq2seq", "roberta+aligned", [{"source": "if", "target": target}], steps=120, train="all")
    assert tuned.predict("if") == target and tuned.metrics == {}


@pytest.mark.parametrize(("name", "count"), [("bert+aligned", 2), ("bert+cross", 1)])
def test_a_pair_too_long_for_its_positions_is_counted(tune, caplog, name, count):
    data = [{"source": "the " * size, "target": "a " * 50} for size in (200, 220, 300)]
    with pytest.raises(HybridError, match=f'{count} of 3 training rows .* are over the 258 tokens.*keep="start"'):
        tune("seq2seq", name, data, quiet=True)
    tuned = tune("seq2seq", name, data, quiet=True, keep="start")
    assert f"{count} of 3 training rows (first: Row {4 - count}) were cut to fit 258 tokens" in caplog.text
    tuned.predict("the " * 300, max_tokens=2)
    assert "The text was cut to fit 258 tokens, keeping the start" in caplog.text


def test_predict_cuts_a_text_only_on_request(tune, caplog):
    tuned, long = tune("classify", "bert"), "the " * 300
    with pytest.raises(HybridError, match=r'The text is over the 258 tokens.*keep="end"'):
        tuned.predict(long)
    assert "cut to fit" not in caplog.text
    assert tuned.predict(long, keep="start") == tuned.predict("the " * 256)


@pytest.mark.parametrize("task", ["classify", "seq2seq", "embed"])
def test_the_end_that_training_kept_is_the_one_that_predict_reads(tune, task):
    tuned = tune(task, "bert+cross", keep="end", max_length=12)
    read = []
    tuned.network.encoder.tokens.register_forward_pre_hook(lambda _, given: read.append(given[0][0].tolist()))
    for keep in None, "start":
        tuned.predict("name " * 10 + "class " * 10, keep=keep)
    assert list(map(tuned.bundle.tokenizer.decode, read)) == [" ".join([word] * 10) for word in ("class", "name")]


def test_an_embedder_learns_with_the_loss_of_sentence_transformers_and_opens_there(tune, open_tiny, rows, tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.losses import MultipleNegativesRankingLoss

    assert tune("embed", steps=30, out="long").metrics["recall_at_1"] == 100
    tuned = tune("embed", "bert+aligned", train="lora")
    theirs = SentenceTransformer(str(tmp_path / "run/model"), device="cpu").eval()
    torch.testing.assert_close(tuned.predict(TEXT), theirs.encode(TEXT, convert_to_tensor=True), atol=1e-5, rtol=0)

    pairs = [LabeledRow("", (row["text"],), row["text_pair"]) for row in rows("embed", 5)]
    bundle = embed.adapt(tuned.bundle, pairs, [], None)
    loss = bundle.network(**pack([embed.examples(Reader(bundle), row)[0] for row in pairs])).loss
    sides = [theirs.preprocess([row.input[0] for row in pairs]), theirs.preprocess([row.wanted for row in pairs])]
    torch.testing.assert_close(loss, MultipleNegativesRankingLoss(theirs)(sides, None), atol=1e-4, rtol=0)


def test_a_finished_run_needs_only_its_model_or_its_checkpoint(tune, tmp_path, caplog):
    tuned = tune("classify")
    shutil.rmtree(tmp_path / "run" / "model")
    assert tune("classify").metrics == tuned.metrics
    assert "may have been from an earlier step" in caplog.text
    shutil.rmtree(tmp_path / "run" / "checkpoint-1")
    assert tune("classify").predict("the class") == tuned.predict("the class")


def test_the_best_checkpoint_is_kept_through_a_stop_and_a_resume(tune, tmp_path, monkeypatch):
    scores, seen, step = iter([99.0, 10.0, 50.0, 20.0, 30.0]), [], Trainer.step

    def measure(reader, rows):
        seen.append(classify.predict(reader, [(TEXT,)])[0])
        return {"accuracy": next(scores)}

    def stopping(trainer, batch, number, lr):
        if number == 2:
            signal.raise_signal(signal.SIGINT)
        return step(trainer, batch, number, lr)

    monkeypatch.setattr(classify, "measure", measure)
    monkeypatch.setattr(Trainer, "step", stopping)
    with pytest.raises(KeyboardInterrupt):
        tune("classify", steps=4, eval_every=1)
    tuned = tune("classify", steps=4, eval_every=1)
    assert (tuned.metrics["step"], tuned.metrics["accuracy"]) == (2, 50)
    assert tuned.predict(TEXT).scores == pytest.approx(seen[2].scores) != seen[4].scores
    lines = (tmp_path / "run/metrics.jsonl").read_text().splitlines()
    assert [json.loads(line)["accuracy"] for line in lines] == [10, 50, 20, 30]
    assert tune("classify", steps=4).metrics == tuned.metrics
    with pytest.raises(HybridError, match="data was"):
        tune("classify", steps=4, held_out=0.5)


def test_a_tuned_model_keeps_its_head_for_labels_that_it_knows(tune, rows):
    first = tune("classify")
    fewer = [row for row in rows("classify") if row["label"] == "list"]
    again = tune("classify", first, fewer, out="again", lr=1e-9)
    assert again.predict(TEXT).scores == pytest.approx(first.predict(TEXT).scores)
    other = tune("classify", first, [*fewer, {"text": "if", "label": "new"}], out="other")
    assert other.predict(TEXT).scores.keys() == {"list", "new"}


def test_an_rtd_model_scores_each_word_and_can_be_tuned(tune, open_tiny, tmp_path):
    model = open_tiny("bert")
    hybrid.pretrain(model, ["the name of a class"] * 9, out=tmp_path / "rtd", objective="rtd", steps=1)
    words = hybrid.load(tmp_path / "rtd").predict(TEXT)
    assert [word.text for word in words] == ["the", "a", "name", ",", "of", "to"]
    batch = t.AutoTokenizer.from_pretrained(tmp_path / "rtd/model")(TEXT, return_tensors="pt")
    logits = t.ElectraForPreTraining.from_pretrained(tmp_path / "rtd/model")(**batch).logits
    assert [word.score for word in words] == pytest.approx(logits[0, 1:-1].sigmoid().tolist(), abs=1e-5)
    assert tune("classify", model).bundle.config["architectures"] == ["ElectraForSequenceClassification"]


@pytest.mark.parametrize(
    ("task", "name", "settings", "message"),
    [
        ("classify", "gpt2", {}, "no encoder that stands alone"),
        ("tag", "bart", {}, "no encoder that stands alone"),
        ("seq2seq", "gpt2", {}, "no encoder to read a source"),
        ("classify", "bert", {"train": "decoder"}, "no decoder to train"),
        ("classify", "bert", {"max_length": 999}, "For this model use 11 to 258"),
        ("classify", "bert", {"objective": "mlm"}, "no setting 'objective'"),
        ("classify", "bert", {"tags_column": "x"}, "classify reads no tags"),
        ("classify", "bert", {"held_out": 1}, "from 0 to below 1"),
    ],
)
def test_a_mistake_is_refused_and_leaves_nothing(tune, tmp_path, task, name, settings, message):
    with pytest.raises(HybridError, match=message):
        tune(task, name, **settings)
    assert not (tmp_path / "run").exists()


def test_an_untuned_model_has_nothing_to_predict(open_tiny):
    with pytest.raises(HybridError, match="no task that"):
        open_tiny("roberta+aligned").predict(TEXT)
