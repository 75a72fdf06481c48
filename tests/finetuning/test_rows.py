"""Labelled data as people save it, and its mistakes."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybrid import HybridError
from hybrid.finetuning import Answer, answer, finetuning
from hybrid.finetuning.reader import Reader
from hybrid.finetuning.rows import LabeledRow, split
from hybrid.requests.training import FinetuneRequest
from hybrid.training.trainer import Trainer

quick = settings(max_examples=60)
ASKED = {"id": "x1", "question": "Who?", "answers": [{"text": "Ada", "answer_start": 8}]}
SQUAD = {"data": [{"paragraphs": [{"context": " Adam & Ada", "qas": [ASKED]}]}]}


@pytest.fixture
def read(tmp_path):
    def read(task, name, content, given=None, **options):
        (tmp_path / name).write_text(content, encoding="utf-8")
        return [
            (row.input, row.wanted)
            for row in finetuning._read(tmp_path / name, FinetuneRequest(task=task, **options, **given or {}))
        ]

    return read


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.jsonl", '{"tokens": ["New", "York", "."], "tags": ["B-LOC", "I-LOC", "O"]}', {}),
        ("a.csv", "words;tags\nNew York .;B-LOC E-LOC O", {"tokens_column": "words"}),
        ("a.tsv", "Tokens\tTags\n['New', 'York', '.']\t['B-LOC', 'L-LOC', 'O']", {}),
        ("a.conll", "-DOCSTART- -X- O\n\nNew NNP B-LOC\nYork NNP I-LOC\n. . O\n\n\n", {}),
        ("a.tsv", "New\tB-LOC\r\nYork\tI-LOC\r\n.\tO", {}),
        ("a.tsv", '"-docstart-"\t"O"\n\n"New"\t"B-LOC"\n"York"\t"I-LOC"\n"."\t"O"', {}),
        ("a.conllu", "# id = 1\n1 New B-LOC _\n2 York I-LOC _\n3 . O _", {"tokens_column": "2", "tags_column": "3"}),
    ],
)
def test_tags_in_any_form_are_the_same(read, name, content, options):
    assert read("tag", name, content, **options) == [(("New York.",), ([0, 4, 8], ["B-LOC", "I-LOC", "O"]))]


@pytest.mark.parametrize("line", ['" O', '""""\t"O"', '"\\"" "O"'])
def test_a_quotation_mark_is_a_token(read, line):
    assert read("tag", "a.conll", line) == [(('"',), ([0], ["O"]))]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", json.dumps(SQUAD)),
        ("a.json", json.dumps(SQUAD, indent=1)),
        ("a.jsonl", json.dumps(ASKED | {"context": " Adam & Ada", "answers": {"text": ["Ada"], "answer_start": [8]}})),
        ("a.csv", "question,context,answers\nWho?, Adam & Ada,Ada"),
    ],
)
def test_answers_in_any_form_are_the_same(read, name, content):
    assert read("answer", name, content) == [(("Who?", " Adam & Ada"), [(8, "Ada")])]


def test_labels_are_names_however_they_were_typed_and_broken_rows_may_be_skipped(read, caplog):
    lines = "\n".join(json.dumps({"text": "a", "label": label}) for label in (1, "1", 1.0, " 1 ", None))
    assert read("classify", "a.jsonl", lines, {"skip_broken": True}) == [(("a",), "1")] * 4
    assert "line 5 has no label" in caplog.text


def test_a_respelled_column_is_read_and_a_respelled_label_is_refused(tune, tmp_path):
    def tuned_on(*labels):
        rows = (f"text {number},b,{label}" for number, label in enumerate(labels))
        (tmp_path / "a.csv").write_text("\n".join(["Text,Text Pair,Label", *rows]))
        return tune("classify", data=tmp_path / "a.csv")

    with pytest.raises(HybridError, match=r"line 2 has the label 'good' \(1 in all\), and other rows have 'Good\.'"):
        tuned_on("good", "Good.", "Good.", "bad")
    with pytest.raises(HybridError, match="line 4 has the label 'BAD'"):
        tuned_on("good", "bad", "BAD")
    assert tuned_on("good", "good", "bad", "bad").bundle.tuning.columns == ("text", "text_pair")


GOOD = '{"text": "a", "label": "x"}\n{"text": "b", "label": "y"}\n'


@pytest.mark.parametrize(
    ("task", "name", "content", "message"),
    [
        ("classify", "a.jsonl", GOOD + '{"text": "c"}', r"a\.jsonl, line 3 has no column 'label'.*label_column="),
        ("classify", "a.csv", "sentence,label\na,x", r"'sentence,label'.*text_column="),
        ("classify", "a.csv", "text,label\na,x\n,y", "line 3 has no text"),
        ("classify", "a.csv", "text,label\na,x\nb,x", "Every row has the label 'x'"),
        ("classify", "a.csv", "text,label\na,1.5\nb,n/a\nc,2", r"line 3 has the label 'n/a'.*regression=False"),
        ("classify", "a.csv", "text;label\na;1,5\nb;2", "line 2 has the label '1,5'"),
        ("classify", "a.jsonl", GOOD + '{"text": "c", "text_pair": "d", "label": "x"}', r"line 3 and .* differ"),
        ("classify", "a.csv", "text,label\n", "has no rows"),
        ("tag", "a.jsonl", '\n{"tokens": ["a", "b"], "tags": ["O"]}', "line 2 has 2 tokens and 1 tags"),
        ("tag", "a.jsonl", '{"tokens": ["a"], "tags": [0]}', "line 1 has numbers as its tags"),
        ("tag", "a.conll", "a O\n\nb O\nc\n", "line 4 has 1 of 2 columns"),
        ("tag", "a.conll", "Word Tag\nAda B-PER\n", "line 1 has the tag 'Tag'.*header"),
        ("answer", "a.csv", "question,context,answers\nWho?,Adam,Eve", "line 2 has the answer 'Eve', which is not in"),
        ("answer", "a.json", json.dumps(SQUAD).replace("8", "5"), r"question 1 \(x1\).*start at character 5"),
        ("answer", "a.json", '{"data": [{}]}', "not SQuAD's JSON"),
        ("seq2seq", "a.jsonl", '{"source": ["a"], "target": "b"}', "line 1 has a list as its source"),
        ("embed", "a.jsonl", '{"text": "a"}', "line 1 has no column 'text_pair'"),
    ],
)
def test_a_mistake_stops_before_training_and_names_its_line(tune, tmp_path, monkeypatch, task, name, content, message):
    monkeypatch.delattr(Trainer, "step")
    (tmp_path / name).write_text(content)
    with pytest.raises(HybridError, match=message):
        tune(task, data=tmp_path / name)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("task", "header"), [("classify", "text,label\na,list"), ("tag", "tokens,tags\na,O")])
def test_an_unknown_label_at_evaluation_names_its_line(tune, tmp_path, task, header):
    (tmp_path / "dev.csv").write_text(f"{header}\nb,B-NEW")
    with pytest.raises(HybridError, match=r"dev\.csv, line 3 has the label 'B-NEW', which the training data lacks"):
        tune(task, eval_data=tmp_path / "dev.csv")
    assert not (tmp_path / "run").exists()


@quick
@given(st.lists(st.sampled_from("abcdefgh"), min_size=1), st.integers(0, 9))
def test_a_split_loses_nothing_and_shares_no_text(texts, count):
    rows = [LabeledRow(str(number), (text,), None) for number, text in enumerate(texts)]
    kept, held = split(rows, count, lambda row: row.input)
    assert kept and sorted(kept + held) == sorted(rows)
    assert not {row.input for row in kept} & {row.input for row in held}
    assert len(held) >= count or len({row.input for row in kept}) == 1


@pytest.mark.parametrize(
    ("found", "answers", "f1", "exact"),
    [
        ("The Cat,", ["dog", "a cat"], 100, 100),
        ("cat cat sat", ["cat", "the cat sat down"], 200 / 3, 0),
        ("", [], 100, 100),
        ("cat", [], 0, 0),
        ("", ["cat"], 0, 0),
    ],
)
def test_exact_and_f1_are_squads(monkeypatch, found, answers, f1, exact):
    monkeypatch.setattr(answer, "predict", lambda *_: [Answer(found, 0, 0, 1.0)])
    assert answer.measure(None, [LabeledRow("", (), list(enumerate(answers)))]) == pytest.approx(
        {"f1": f1, "exact": exact}
    )


@pytest.mark.parametrize("family", ["roberta", "bert", "xlmr"])
def test_words_parts_and_cuts_account_for_a_text(open_tiny, family):
    reader = Reader(open_tiny(family).bundle)
    reader.max_length = 12

    @quick
    @given(st.text("ab. é\n😀中'", max_size=60))
    def check(text):
        tokens, words = reader.words(text)
        assert "".join(text[word.start : word.end] for word in words) == "".join(text.split())
        parts = [tokens[part] for part in reader.parts(tokens, words)]
        assert [token for part in parts for token in part] == tokens and max(map(len, parts)) <= 10
        for reader.keep, holds in ("start", text.startswith), ("end", text.endswith):
            short = reader.shortened(text, 6)
            assert holds(short) and len(reader.tokens(short)) <= 6 and (short == text) == (len(tokens) <= 6)

    check()
