"""`complete` on every kind of model, with transformers as the oracle for a word's probability."""

import random
import re

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import hybrid
from hybrid import HybridError
from hybrid.evaluation import completions
from hybrid.inference.healing import NextTokens
from hybrid.objectives import Sampler
from hybrid.objectives.typing import Typing
from hybrid.requests.completing import SHOW_AT, CompleteRequest
from hybrid.requests.reading import FileReading
from hybrid.runtime.prefix_tree import PrefixTrees
from hybrid.training.teachers import completing as teacher
from hybrid.writing.completing import Completion, complete, posing, suggesting, word_by_word
from hybrid.writing.completing.caret import Caret, repeats
from hybrid.writing.completing.rank import Ranked, rows
from hybrid.writing.completing.suggesting import Completer

TEXT = "A class is made when its statement is run. The name of the class is then bound to it.\n\nIt can be called."
KINDS = ["modernbert+llama", "bert+aligned", "roberta+cross", "t5", "bart", "bert", "gpt2"]


@pytest.fixture(scope="module")
def guided(open_tiny):
    return open_tiny("modernbert+llama").bundle


def at(bundle, text, **settings):
    before, after = text.split("|")
    return complete(bundle, before, after, CompleteRequest(**settings))


@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_model_gives_its_best(open_tiny, name):
    bundle = open_tiny(name).bundle
    for text in "|", "The na|", "The na| of it", "The |name", f"{TEXT * 40} It is ca| {TEXT * 40}":
        found = at(bundle, text)
        assert found.text.strip() and 0 < found.confidence <= 1
        assert "  " not in text.replace("|", found.text)
        assert not (text.endswith("|name") and found.text[-1].isalnum())
    assert " " not in at(bundle, "It isn|'t run.").text


def test_a_model_with_no_head_and_a_broken_text_are_refused_at_once(open_tiny, guided):
    with pytest.raises(HybridError, match="without a language-model head"):
        word_by_word(open_tiny("t5-encoder").bundle, "A cl", "", CompleteRequest())
    for before, after, message in ("A \ud800", "", "surrogate"), ("A", None, "Expected a text"):
        with pytest.raises(HybridError, match=message):
            word_by_word(guided, before, after, CompleteRequest())


def test_a_words_probability_and_what_follows_it_are_transformers(tiny, open_tiny):
    bundle, stock = open_tiny("gpt2").bundle, transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2"))
    tokenizer, caret = bundle.tokenizer, Caret.at("The name of the c", " is bound")
    prompt, proposal = posing.pose(bundle, caret).example.target, Completer(bundle).evidence(caret).proposal
    lengthens = torch.tensor([piece[:1].isalnum() or piece.startswith(("'", "\ufffd")) for piece in tokenizer.pieces])
    usual = [word for word in proposal.words if word.tokens == len(tokenizer.encode_piece(f" {word.text}")) == 1]
    assert len(usual) > 1 and all(word.text.startswith("c") for word in proposal.words)
    for word in usual:
        tokens = tokenizer.encode_piece(f" {word.text} is bound")[:2]
        with torch.no_grad():
            expected = stock(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 :].softmax(1)
        own, following = expected[range(2), tokens].tolist()
        ends = 1 - expected[1, lengthens].sum().item()
        assert (word.probability, word.followed) == pytest.approx((own * ends, following / ends), rel=0.02)


def test_the_encoders_reading_is_transformers(tiny, guided):
    stock = transformers.pipeline("fill-mask", tiny("modernbert"), device="cpu")
    reading = posing.encoder_reading(guided, Caret.at("The name of the cl", " is bound"))
    tokens = stock.tokenizer("The name of the")["input_ids"][:-1]
    tokens += [stock.tokenizer.mask_token_id, *stock.tokenizer(" is bound")["input_ids"][1:]]
    expected = stock.model(torch.tensor([tokens])).logits[0, tokens.index(stock.tokenizer.mask_token_id)].softmax(0)
    assert reading.of("class") == pytest.approx(expected[guided.tokenizer.encode_piece(" class")].item(), rel=1e-3)


def test_a_result_never_depends_on_earlier_requests(open_tiny):
    bundle, rng = open_tiny("modernbert+llama").bundle.place("cpu", quantize="int8"), random.Random(0)
    carets = [*range(60, 72), *range(71, 64, -1), *rng.sample(range(len(TEXT)), 6)]
    texts = [TEXT[:caret] + "|" + rng.choice(["", TEXT[caret + 4 :]]) for caret in carets]
    in_turn = [at(bundle, text) for text in texts]
    for text, expected in zip(texts, in_turn, strict=True):
        bundle.runtime(writing=True).prompts.clear()
        posing._readers.clear()
        assert at(bundle, text) == expected


def test_typing_a_word_reads_the_draft_and_asks_the_encoder_only_once(guided, monkeypatch):
    draft, masks, run = TEXT * 30, [], []
    read_mask, next_rows = posing._read_mask, PrefixTrees._next_rows
    posing._readers.clear()
    monkeypatch.setattr(posing, "_read_mask", lambda *given: masks.append(given) or read_mask(*given))
    Completer(guided).evidence(Caret.at(f"{draft} The ", " is run."))

    def counted(self, texts, rows):
        run.append(self.trees[0].done)
        return next_rows(self, texts, rows)

    monkeypatch.setattr(PrefixTrees, "_next_rows", counted)
    for typed in "s", "st", "sta", "st":
        caret = Caret.at(f"{draft} The {typed}", " is run.")
        Completer(guided).evidence(caret)
    assert len(masks) == 1 and min(run) == len(posing.pose(guided.causal_half(), caret).example.target) > 64


def test_an_unsure_guess_at_a_word_of_the_draft_takes_no_pass_of_its_own(guided, monkeypatch):
    tokenizer, asked = guided.causal_half().tokenizer, []
    expected = torch.full((tokenizer.size,), 1e-3).numpy()
    expected[tokenizer.encode_piece(" class")] = 0.05
    monkeypatch.setattr(NextTokens, "after", lambda _, __, paths: asked.append(paths) or [expected] * len(paths))
    for before, passes in ("A class. The ", 1), ("A name. The ", 2):
        asked.clear()
        assert Completer(guided).evidence(Caret.at(before, "")).proposal.words[0].text == "class"
        assert len(asked) == passes


def test_a_new_weight_is_read_at_once(open_tiny):
    bundle = open_tiny("modernbert+aligned").bundle
    first = posing.encoder_reading(bundle, Caret.at("The ", " is run.")).probabilities
    with torch.no_grad():
        bundle.network.encoder.tokens.weight.mul_(1.5)
    assert (posing.encoder_reading(bundle, Caret.at("The ", " is run.")).probabilities != first).any()


@settings(max_examples=40)
@given(*[st.text(st.sampled_from("ab cl\n.,'\"(é字😀"), max_size=8)] * 2)
def test_a_suggestion_joins_cleanly_and_repeats_nothing(guided, before, after):
    found = complete(guided, before, after, CompleteRequest())
    caret = Caret.at(before, after)
    assert 0 <= found.confidence <= 1 and "\n" not in found.text and "\ufffd" not in found.text
    assert found.text or caret.inside_word()
    assert not (before[-1:].isspace() and found.text.startswith(" ")) and "  " not in found.text + after[:1]
    assert caret.inside_word() or not re.fullmatch("[a-z]{2}", found.text[-1] + after[:1])
    assert caret.inside_word() or not repeats(caret.stem + found.text, after)


def test_the_word_that_follows_is_never_offered(guided):
    def proposed(after):
        return [word.text for word in Completer(guided).evidence(Caret.at("A class. The cl", after)).proposal.words]

    assert "class" in proposed(" is") and "class" not in proposed(" Class is")


def test_a_word_of_the_draft_is_proposed_from_either_side(guided):
    for text in "Ask Kleppmann. Then Kl|", "Then Kl| wrote to Kleppmann.":
        assert "Kleppmann" in [
            word.text for word in Completer(guided).evidence(Caret.at(*text.split("|"))).proposal.words
        ]


@pytest.fixture
def scripted(monkeypatch):
    """scripted({a text: the words after it}) stands in for the model."""

    def script(words):
        monkeypatch.setattr(
            Completer, "words", lambda self, caret: (caret, [Ranked(*each) for each in words[caret.context]])
        )

    return script


def test_it_goes_on_while_it_is_sure_and_multiplies_its_confidences(guided, scripted):
    scripted(
        {
            "To ": [("hear", 0.95, 0)],
            "To hear": [(" from", 0.95, 0)],
            "To hear from": [(" you", suggesting.SURE - 0.01, 0)],
        }
    )
    steps = [Completion("ar", 0.95), Completion("ar from", 0.95 * 0.95)]
    assert list(word_by_word(guided, "To he", "", CompleteRequest())) == steps
    assert (at(guided, "To he|"), at(guided, "To he|", max_words=1)) == (steps[1], steps[0])


def test_it_stops_where_the_following_text_joins_on(guided, scripted):
    scripted({"To ": [("hear", 0.95, 0.9)]})
    assert at(guided, 'To he|"it"') == Completion("ar ", 0.95)


def test_a_whole_word_is_followed_by_the_next_unless_a_longer_one_is_likelier(guided, scripted):
    for chance, expected in (0.5, Completion(" go", 0.4)), (0.1, Completion("day", 0.2)):
        scripted({"": [("To", 0.8, 0), ("Today", 0.2, 0)], "To": [(" go", chance, 0)]})
        assert at(guided, "To|") == expected


@pytest.mark.parametrize("name", ["modernbert+llama", "bert", "gpt2", "bart"])
def test_typing_makes_an_example_in_each_format(open_tiny, name):
    format = open_tiny(name).bundle.format
    [document] = format.tokenizer.encode([TEXT])
    examples = Typing()([document] * 20, range(20), format, Sampler())
    assert all(example.target for example in examples) and len({str(example) for example in examples}) > 5


@given(st.integers(0, 10**6))
def test_a_keystroke_leaves_out_only_what_it_calls_missing(seed):
    for before, missing, after in Typing().keystrokes(TEXT, random.Random(seed), 3):
        assert TEXT.startswith(before + missing) and TEXT[len(before + missing) :].lstrip() == after.lstrip()


@pytest.mark.parametrize(
    ("after", "missing", "case"),
    [
        (" is", "ass", ("class", True)),
        (" is", "ass name", ("class", False)),
        ("", "ass.", ("class", False)),
        (" is", "assifier", (None, True)),
        (" is", "ass's name", (None, False)),
    ],
)
def test_the_teacher_marks_the_one_case_that_is_true(guided, after, missing, case):
    evidence = Completer(guided).evidence(Caret.at("A class. The cl", after))
    labels = teacher.question(evidence, missing).labels
    assert [each for each, label in zip(rows(evidence), labels, strict=True) if label] == [case]


def test_the_measure_counts_offers_and_right_ones(guided, monkeypatch, tmp_path):
    (tmp_path / "plain.txt").write_text("I class it.\n")
    (tmp_path / "cloze.jsonl").write_text('{"before": "I ", "answer": "class", "after": " it."}\n')
    [row] = completions.read(tmp_path / "plain.txt", FileReading())
    assert [row] == completions.read(tmp_path / "cloze.jsonl", FileReading())
    answers = {
        ("I cl", ""): Completion("as", SHOW_AT),
        ("I cl", " it."): Completion("ass", SHOW_AT - 0.01),
        ("I class it", ""): Completion(".", 1.0),
        ("I class it", "."): Completion("em", 1.0),
    }
    monkeypatch.setattr(completions, "complete", lambda bundle, before, after, request: answers[before, after])
    assert completions.measure(guided, [row]) == [
        {"at the end: right": 0, "at the end: offered": 1, "at the end: right when offered": 0}
        | {"in mid-text: right": 1, "in mid-text: offered": 0}
        | {"at the end: wrong offer on a short word": 0, "in mid-text: wrong offer on a short word": 1}
    ]


@pytest.mark.hub
def test_the_default_model_finishes_words():
    model = hybrid.load(device="cpu")
    for text, expected in [
        ("It was a beauti| day.", "ful"),
        ("The server is configured to scr| metrics every minute.", "ape"),
        ("Mr Kleppmann wrote it. I asked Mr Kle| about it.", "ppmann"),
        ("I don|'t know.", ""),
    ]:
        assert at(model.bundle, text).text == expected
    assert model.generate("It was a beauti", max_tokens=4, seed=0).startswith("ful ")
    assert model.score("ful", given="It was a beauti").logprob > -0.3
