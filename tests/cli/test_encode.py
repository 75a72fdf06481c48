import json
import sys

import numpy as np
import pytest
import transformers

from hybrid.cli import main
from hybrid.cli.jobs import CHUNK

TEXTS = [f"name {number} " + "is bound " * (number % 7) + "here" for number in range(2 * CHUNK + 3)]


@pytest.fixture(scope="module")
def model(open_tiny):
    return open_tiny("roberta")


@pytest.fixture
def run(tiny, tmp_path, capsys, monkeypatch):
    (tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    monkeypatch.chdir(tmp_path)

    def run(command, *more):
        arguments = [*command.split(), *map(str, more), "--model", str(tiny("roberta")), "--device", "cpu"]
        monkeypatch.setattr(sys, "argv", ["hybrid", *arguments])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, *capsys.readouterr()

    return run


def test_vectors_are_saved_in_order_and_whole_or_not_at_all(run, model, tmp_path):
    assert run("embed --file texts.txt --out v.npy --instruction Topic:")[0] == 0
    expected = model.embed(TEXTS, instruction="Topic:")
    np.testing.assert_allclose(np.load("v.npy"), expected, atol=1e-5)

    (tmp_path / "texts.txt").write_text("\n".join([*TEXTS, "long " * 300]))
    code, _, said = run("embed --file texts.txt --out v.npy")
    assert code == 2 and f"line {len(TEXTS) + 1}" in said
    np.testing.assert_allclose(np.load("v.npy"), expected, atol=1e-5)
    assert {path.name for path in tmp_path.iterdir()} == {"texts.txt", "v.npy"}
    assert "End its name with .npy" in run("embed --file texts.txt --out texts.txt")[2]


def test_search_and_cluster_print_what_the_model_gives(run, model):
    lines = [f"{hit.similarity:.3f}\t{hit.text}" for hit in model.search(TEXTS[-1], TEXTS, top=3)]
    assert run("search --file texts.txt --top 3", TEXTS[-1])[1].splitlines() == lines
    assert lines[0] == f"1.000\t{TEXTS[-1]}"
    labels = model.cluster(TEXTS, groups=2).labels
    _, printed, said = run("cluster --file texts.txt --groups 2")
    assert printed.splitlines() == [f"{label}\t{text}" for label, text in zip(labels, TEXTS, strict=True)]
    assert f"Group 1 has {sum(labels)}," in said


def test_score_lists_words(run, model):
    words = model.score("Unbelievable names").words
    assert run("score --by word", "Unbelievable names")[1].splitlines()[1:] == [
        f"\t{words[0].logprob:7.3f}\tUnbelievable",
        f"\t{words[1].logprob:7.3f}\tnames",
    ]


def test_pairs_are_judged_by_each_model_and_a_tie_is_wrong(run, model, tiny, open_tiny, tmp_path):
    def verdicts(score):
        wins = score("a name") > score("name a")
        return {"all": 100 * (2 * wins + (not wins)) / 4, "so": 100 * wins, "swapped": 100 * (not wins), "tie": 0}

    rows = ["good;bad;kind", "a name;name a;so", "a name;name a;so", "name a;a name;swapped", "same;same;tie"]
    (tmp_path / "pairs.csv").write_text("\n".join(rows))
    printed = run("eval pairs pairs.csv --json --model", tiny("gpt2"))[1]
    causal, masked = (
        {row["group"]: row["accuracy"] for row in json.loads(line)["groups"]} for line in printed.splitlines()
    )
    assert masked == verdicts(lambda text: model.score(text).logprob)
    assert causal == verdicts(lambda text: open_tiny("gpt2").score(text, given="").logprob)

    (tmp_path / "pairs.csv").write_text("\n".join([*rows, "alone;;"]))
    assert "line 6 lacks a good or a bad" in run("eval pairs pairs.csv")[2]


def test_a_column_is_read_from_json_lines_of_any_name_and_a_mistake_names_the_flag(command, tiny, tmp_path):
    (path := tmp_path / "items.jl").write_text('{"title": "A name", "abstract": "A class"}\n')
    status, output, _ = command("score", "--file", path, "--column", "title", "--model", tiny("bert"))
    assert status == 0 and output.endswith("\tA name\n")
    status, _, error = command("score", "--file", path.rename(tmp_path / "items.jsonl"), "--model", tiny("bert"))
    assert status == 2 and "Say which holds the text with --column" in error


def test_a_reranker_prints_its_score(command, tiny, tmp_path):
    stated = {"num_labels": 1, "sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}
    config = transformers.AutoConfig.from_pretrained(tiny("bert"))
    config.update(stated)
    theirs = transformers.AutoModelForSequenceClassification.from_config(config).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("bert"))
    for part in theirs, tokenizer:
        part.save_pretrained(tmp_path)
    _, output, _ = command("predict", "A name", "--pair", "A class", "--model", tmp_path)
    expected = theirs(**tokenizer("A name", "A class", return_tensors="pt")).logits.item()
    assert float(output) == pytest.approx(expected, abs=1e-5)
