"""Proofreading's promises, on tiny models, and then the default model's own results."""

import json
import random

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM, AutoModelForSeq2SeqLM, AutoTokenizer

import hybrid
from hybrid.decoding.pausing import between_steps
from hybrid.errors import HybridError
from hybrid.evaluation import slips as evaluation
from hybrid.objectives.slips import Slips
from hybrid.requests.proofreading import ProofreadRequest
from hybrid.requests.reading import FileReading
from hybrid.training.teachers.proofreading import questions
from hybrid.writing.proofreading import Slip, proofread, reading
from hybrid.writing.proofreading.features import MEND, SUSPECT
from hybrid.writing.proofreading.vocabulary import own_words


def mends(bundle, text, **settings):
    slips = proofread(bundle, text, ProofreadRequest(**settings))
    return [(text[slip.start : slip.end], slip.replacement) for slip in slips]


@pytest.fixture(scope="module")
def speller(open_tiny):
    """A model whose heads mend unknown words by the odds of their slips alone, since a tiny one knows no English."""
    bundle = open_tiny("modernbert").bundle
    for head in SUSPECT, MEND:
        weights = dict.fromkeys(head.start, 0.0) | {"odds": 1.0, "unknown": 12.0, "known": -30.0}
        bundle.heads = bundle.heads | {head.key(name): torch.tensor(weight) for name, weight in weights.items()}
    return bundle


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Definately go, and recieve it.", [("Definately", "Definitely"), ("recieve", "receive")]),
        ("WE DONT GO THERE", [("DONT", "DON'T")]),
        ("It’s late and we dont care.", [("dont", "don’t")]),
        ("😀 We like it alot in Febuary.", [("alot", "a lot"), ("Febuary", "February")]),
        ("", []),
        (" \n\n ", []),
    ],
)
def test_a_replacement_has_the_writers_case_and_apostrophe(speller, text, expected):
    assert mends(speller, text) == expected


def test_ignored_words_are_left_in_any_case(speller):
    text = "Definately go, and recieve it."
    assert mends(speller, text, ignore=["definately"]) == [("recieve", "receive")]
    assert mends(speller, text, ignore="RECIEVE") == [("Definately", "Definitely")]


def test_a_long_text_costs_in_line_with_its_length(speller, monkeypatch):
    read, sizes = reading.Rows.joined, []
    monkeypatch.setattr(
        reading.Rows, "joined", lambda texts, device: sizes.extend(map(len, texts)) or read(texts, device)
    )

    def tokens(sentences):
        sizes.clear()
        assert len(mends(speller, " ".join(f"We recieve {100 + at} letters." for at in range(sentences)))) == sentences
        return sum(sizes)

    assert tokens(80) < 8.5 * tokens(10)


def test_a_sentence_longer_than_the_model_reads_is_read_in_parts(speller):
    assert mends(speller, "we go and " * 100 + "🎉" * 300 + " we recieve it") == [("recieve", "receive")]


@pytest.mark.parametrize("name", ["bert", "roberta+aligned", "modernbert+llama", "t5", "bart"])
def test_any_model_that_fills_reads_each_sentence_alone(open_tiny, name):
    bundle, request = open_tiny(name).bundle, ProofreadRequest(min_confidence=0.01)
    bundle.heads = {head.key("unknown"): torch.tensor(18.0) for head in (SUSPECT, MEND)}
    text = "We definately dont recieve it."
    alone = proofread(bundle, text, request)
    among = proofread(bundle, f"{text}\n\nTheir is anouther paragraph.", request)[: len(alone)]
    assert alone
    assert [(each.start, each.replacement) for each in among] == [(each.start, each.replacement) for each in alone]
    assert [each.confidence for each in among] == pytest.approx([each.confidence for each in alone], abs=1e-4)


def test_a_causal_model_is_refused(open_tiny):
    with pytest.raises(HybridError, match="can't fill blanks"):
        mends(open_tiny("gpt2").bundle, "Some text.")


def test_a_server_can_stop_it(speller):
    def stop():
        raise TimeoutError

    with between_steps(stop), pytest.raises(TimeoutError):
        mends(speller, "We recieve it.")


def test_a_masked_reading_is_transformers(tiny, open_tiny):
    tokenizer, model = (
        AutoTokenizer.from_pretrained(tiny("roberta")),
        AutoModelForMaskedLM.from_pretrained(tiny("roberta")),
    )
    hidden = tokenizer.encode(" big", add_special_tokens=False)
    before, after = tokenizer.encode("It is a")[:-1], tokenizer.encode(" list.")[1:]
    logits = model(torch.tensor([before + [tokenizer.mask_token_id] * len(hidden) + after])).logits[0, len(before) :]
    [[found]] = reading.read_hidden(open_tiny("roberta").bundle, [reading.Choice("It is a new list.", 8, 11, ["big"])])
    assert found.candidate == pytest.approx(logits.log_softmax(1)[range(len(hidden)), hidden].tolist(), abs=1e-4)


def test_a_rewriting_models_gain_is_transformers(tiny, open_tiny):
    tokenizer, model = AutoTokenizer.from_pretrained(tiny("bart")), AutoModelForSeq2SeqLM.from_pretrained(tiny("bart"))

    def logprob(text):
        labels = torch.tensor([tokenizer.encode(text)])
        source = [*tokenizer.encode("It is a")[:-1], tokenizer.mask_token_id, *tokenizer.encode(" list.")[1:]]
        return -model(torch.tensor([source]), labels=labels).loss.item() * labels.numel()

    [[found]] = reading.read_hidden(open_tiny("bart").bundle, [reading.Choice("It is a new list.", 8, 11, ["big"])])
    assert sum(found.candidate) - sum(found.word) == pytest.approx(
        logprob("It is a big list.") - logprob("It is a new list."), abs=1e-3
    )


def test_a_causal_halfs_gain_is_transformers(tiny, open_tiny):
    tokenizer, model = AutoTokenizer.from_pretrained(tiny("llama")), AutoModelForCausalLM.from_pretrained(tiny("llama"))

    def logprob(text):
        tokens = torch.tensor([[*tokenizer.encode("\n"), tokenizer.bos_token_id, *tokenizer.encode(text)]])
        return -model(tokens, labels=tokens).loss.item() * (tokens.numel() - 1)

    choice = reading.Choice("It is more then it.", 11, 15, ["than", "they're"])
    [found] = reading.read_onward(open_tiny("modernbert+llama").bundle.causal_half(), [choice])
    expected = [logprob(f"It is more {word} it.") - logprob(choice.sentence) for word in choice.others]
    assert [each.candidate - each.word + sum(each.gains) for each in found] == pytest.approx(expected, abs=1e-3)


def test_the_teacher_marks_what_was_meant_and_passes_over_a_careless_text(speller):
    text = "They're sure that the letters arrived, and it doesn't matter whether we received their answers."
    asked = [each for each in questions(speller, Slips(30), {"text": text}, random.Random(0)) if each.head is SUSPECT]
    _, made = Slips(30).spoil(text, random.Random(0))
    assert all(sum(each.labels) == 1 for each in asked)
    assert sum(not each.labels[0] for each in asked) == len(made) > 0
    assert list(questions(speller, Slips(), {"text": text + " We dont mind."}, random.Random(0))) == []


def test_a_run_learns_the_writers_own_words(open_tiny, speller, tmp_path):
    texts = [f"We send {count} letters to the receivr, and recieve{' it' * count}." for count in range(3)]
    texts += [f"They're sure that {count} of their letters didn't arrive before the morning." for count in range(9)]
    hybrid.pretrain(open_tiny("modernbert"), texts, objective="slips", epochs=1, out=tmp_path, quiet=True)
    trained = hybrid.load(tmp_path).bundle
    assert own_words(trained) == {"receivr"}
    assert any(name.startswith(SUSPECT.name) for name in trained.heads)

    text = "Send it to the receivr, and not the receivrr."
    assert mends(speller, text)[0] == ("receivr", "receiver")
    trained.heads = {name: each for name, each in trained.heads.items() if each.ndim} | speller.heads
    assert mends(trained, text, min_confidence=0.3) == [("receivrr", "receivr")]


def test_a_file_of_slips_is_measured(speller, tmp_path):
    rows = [
        {"text": "We Dont mind.", "wrong": "Dont", "right": "don’t"},
        {"text": "We recieve it.", "wrong": "recieve", "right": "relieve"},
        {"text": "It is more then that.", "wrong": "then", "right": "than"},
        {"text": "We definately mind."},
        {"text": "We mind.", "wrong": None, "right": ""},
    ]
    (path := tmp_path / "slips.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = [list(each.values()) for each in evaluation.measure(speller, evaluation.read(path, FileReading()))]
    assert found == [[1, 1], [1, 0], [0, 0], [1], [0]]


def test_a_slip_in_another_word_mends_nothing():
    row = evaluation.Row("We go to too.", "to", "too")
    assert evaluation.figures(row, [Slip(0, 2, "too", 1.0)])["slips mended"] == 0


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": "We go.", "wrong": "went", "right": "go"}, "no 'went'"),
        ({"text": "We go.", "wrong": "go"}, "only one"),
    ],
)
def test_a_row_that_cannot_be_measured_is_refused(tmp_path, row, cause):
    (path := tmp_path / "slips.jsonl").write_text(json.dumps(row))
    with pytest.raises(HybridError, match=cause):
        evaluation.read(path, FileReading())


@pytest.mark.hub
@pytest.mark.slow
def test_the_default_model_mends_slips_and_leaves_the_rest():
    bundle = hybrid.load().bundle
    expected = {
        "We took the train to Leeds.": [],
        "He is taller then me.": [("then", "than")],
        "The dog wagged it's tail at the postman.": [("it's", "its")],
        "These prices is fair, and I dont mind the wait.": [("is", "are"), ("dont", "don't")],
        "We saw a hippopotomus at the zoo.": [("hippopotomus", "hippopotamus")],
        "Siobhan's favourite colour is grey, and she keeps axolotls.": [],
        "ok gonna head out, ping me if kubectl acts up lol": [],
    }
    assert {text: mends(bundle, text) for text in expected} == expected
    assert mends(bundle, "The prices is fair.") in ([("is", "are")], [("prices", "price")])  # either mends it, alone
