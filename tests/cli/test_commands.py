import json

import numpy as np
import pytest

import hybrid


@pytest.fixture(scope="module")
def folder(open_tiny, tmp_path_factory):
    path = tmp_path_factory.mktemp("pairing")
    open_tiny("modernbert+aligned").save(path)
    return path


@pytest.fixture
def run(folder, command):
    return lambda *arguments, **streams: command(*arguments, "--model", folder, "--device", "cpu", **streams)


@pytest.fixture(scope="module")
def model(folder):
    return hybrid.load(folder, device="cpu")


def test_fill_takes_a_text_a_file_or_standard_input(run, model, tmp_path):
    texts = ["The ___ is bound to a rather long name.", "A ___."]
    expected = [fills[0].text + "\n" for fills in model.fill(texts, max_tokens=2)]
    (tmp_path / "texts.csv").write_text("id;Text\n1;{}\n2;{}\n".format(*texts))
    assert run("fill", texts[0], "--max-tokens", 2) == (0, expected[0], "")
    assert run("fill", "--max-tokens", 2, stdin="\r\n\r\n".join(texts)) == (0, "".join(expected), "")
    assert run("fill", "--max-tokens", 2, "--file", tmp_path / "texts.csv") == (0, "".join(expected), "")


def test_fill_ranks_choices_as_json(run, model):
    record = json.loads(run("fill", "It ___ here.", "--choices", "is|has been", "--json")[1])
    assert record["fills"] == [vars(fill) for fill in model.fill("It ___ here.", choices=["is", "has been"])]


def test_generate_score_and_embed(run, model, tmp_path):
    assert (
        run("generate", "The name", "--seed", 4, "--max-tokens", 9)[1]
        == model.generate("The name", seed=4, max_tokens=9) + "\n"
    )
    assert run("score", "The name")[1] == f"{model.score('The name').logprob:.3f}\tThe name\n"
    run("embed", "--out", tmp_path / "vectors.npy", stdin="One\nTwo words")
    np.testing.assert_array_equal(np.load(tmp_path / "vectors.npy"), model.embed(["One", "Two words"]))


def test_generate_takes_the_settings_of_a_beam_search(run, model):
    written = model.generate("The name", beams=2, early_stopping=True, max_tokens=5)
    assert run("generate", "The name", "--beams", 2, "--early-stopping", "--max-tokens", 5) == (0, written + "\n", "")


def test_a_mistake_is_one_message_and_status_2(run):
    assert run("fill", "No blank") == (2, "", "Error: The text has no blank. Put ___ where words should go.\n")
    status, out, error = run("fill", "--max-tokens", 1, stdin="A ___\nNo blank\n")
    assert (status, out.count("\n")) == (2, 1)
    assert error.startswith("Error: standard input, line 2: The text has no blank")


def test_cloze_scores_words(run, model, tmp_path):
    fill = model.fill("The ___ is bound.")[0].blanks[0]
    answers = {"right": fill.upper(), "half": fill + " zzz" * (2 * len(fill.split())), "wrong": "zzz"}
    rows = [
        {"before": "The ", "answer": answer, "after": " is bound.", "domain": name} for name, answer in answers.items()
    ]
    (tmp_path / "cloze.jsonl").write_text("\n".join(map(json.dumps, rows)))
    groups = json.loads(run("eval", "cloze", tmp_path / "cloze.jsonl", "--json")[1])["groups"]
    found = {group["group"]: (round(group["exact"], 1), round(group["f1"], 1)) for group in groups[:4]}
    assert found == {"all": (33.3, 50), "right": (100, 100), "half": (0, 50), "wrong": (0, 0)}
    assert (groups[3]["group"], groups[3]["in_top_5"], groups[2]["in_top_5"]) == ("wrong", 0, 100)
    assert groups[3]["nats"] == pytest.approx(-model.fill("The ___ is bound.", choices=["zzz"])[0].logprob, abs=1e-3)


def test_continuation_counts_bits_a_byte(run, model, tmp_path):
    (tmp_path / "cloze.csv").write_text(f"before,answer,after\n{'a ' * 19},b,{' é' * 25}\n", encoding="utf-8")
    nats = -model.score(" é" * 20, given="a " * 19 + "b").logprob
    record = json.loads(run("eval", "continuation", tmp_path / "cloze.csv", "--json")[1])
    assert record["bits_per_byte"] == pytest.approx(nats / np.log(2) / 60)
    assert record["samples"][0]["text"] == model.generate("a " * 19 + "b", min_tokens=200, max_tokens=200, seed=0)


def test_rouge_scores_models_beside_the_first_sentence(command, tiny, tmp_path):
    source = "Cats sleep. They also eat."
    answer = hybrid.load(tiny("t5"), device="cpu").generate(source, max_tokens=8)
    (tmp_path / "rows.jsonl").write_text(json.dumps({"body": source, "target": ["Cats sleep all day", answer]}))
    flags = "--source-column", "body", "--max-tokens", 8, "--json", "--model", tiny("t5")
    lead, model = map(json.loads, command("eval", "rouge", tmp_path / "rows.jsonl", *flags)[1].splitlines())
    assert (lead["rouge1"], lead["rouge2"], model["rougeL"]) == pytest.approx((200 / 3, 50, 100))
