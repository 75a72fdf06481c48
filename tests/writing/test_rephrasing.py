"""`rephrase` on every kind of model, with transformers as the oracle for what its causal half says."""

import json
import random

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

import hybrid
from hybrid import HybridError
from hybrid.evaluation import rephrasings
from hybrid.objectives import Sampler
from hybrid.objectives.rewording import Rewording
from hybrid.requests.reading import FileReading
from hybrid.requests.toml_files import presets
from hybrid.text.words import word_tokenizer
from hybrid.training.teachers import rephrasing as teacher
from hybrid.writing.prompting import Prompted, Unsteered, answers
from hybrid.writing.rephrasing import phrases, prompts, taught
from hybrid.writing.rephrasing.agreement import Agreement
from hybrid.writing.rephrasing.likeness import changed_share, varied, words_of
from hybrid.writing.rephrasing.matching import Matcher
from hybrid.writing.rephrasing.selection import Selection, locate, trimmed
from hybrid.writing.rephrasing.steering import Phrase, Prices, Progress

TEXT = "A class is made when its statement is run. The name of the class is then bound to it."


@pytest.fixture(scope="module")
def guided(open_tiny):
    return open_tiny("modernbert+llama")


@pytest.fixture
def ending_anywhere(monkeypatch):
    """A random model is never sure that an answer has ended."""
    monkeypatch.setattr("hybrid.writing.prompting.UNENDING", -50.0)


def agreement(marked):
    """Its vocabulary has each word as one token, so no first word is taken for a name."""
    text = marked.replace("|", "")
    return Agreement(Selection(*marked.split("|")), word_tokenizer(f"{text} {text.lower()} {text}"))


# What is selected


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("class", r"more than once.*\(2, 7\) or \(59, 64\)"),
        ("classes", "isn't in the text"),
        ("state", "only as a part of a longer word"),
        (" ", "no words"),
        ((2, 5), "cuts a word, at 'A cla|ss"),
        ((3, 7), "cuts a word"),
        ((7, 7), "selects nothing"),
        ((-3, -1), "selects nothing"),
        ((0, 999), "selects nothing"),
        ((41, 43), "no word to rephrase"),
        ((2.0, 7), "Give the words"),
        (None, "Give the words"),
    ],
)
def test_a_bad_selection_says_what_is_wrong(guided, words, message):
    with pytest.raises(HybridError, match=message):
        guided.rephrase(TEXT, words)


def test_only_whole_words_are_found():
    assert locate("Start the art.", "art") == (10, 13)
    assert locate("I can't, but you can.", "can") == (17, 20)
    assert locate("The world's end.", "world") == (4, 9)
    with pytest.raises(HybridError, match="cuts a word"):
        locate("It rose 3.5 points.", (3, 9))


def test_thirty_words_are_the_most():
    text = "word " * 31
    assert trimmed(text, 0, 150) == (0, 149)
    with pytest.raises(HybridError, match=r"31 words.*a clause at a time"):
        trimmed(text, 0, 154)
    with pytest.raises(HybridError, match="one paragraph into the next"):
        trimmed("It rained.\n\nWe left.", 3, 14)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text("ab .,\"'(\n-5%é", max_size=16), st.integers(0, 16), st.integers(0, 16))
def test_trimming_loses_no_letter(text, start, end):
    try:
        first, last = trimmed(text, *locate(text, (start, end)))
    except HybridError:
        return
    assert start <= first < last <= end and text[first:last] == text[first:last].strip()
    assert not any(map(str.isalnum, text[start:first] + text[last:end]))


def test_a_model_reads_only_the_selections_sentence():
    selection = Selection("It rained. Dr. Lee\nwas ", "very late", ", as usual. We left.")
    assert selection.near(12, 8) == Selection("Dr. Lee was ", "very late", ", as usual.")
    assert selection.near(1, 1) == Selection("was ", "very late", ",")


# What an offer must agree with


@pytest.mark.parametrize(
    ("marked", "offer", "fitted"),
    [
        ("|However|, it rained.", "still", "Still"),
        ("So |the plan failed|, and we left.", "The scheme flopped.", "the scheme flopped"),
        ("So |the plan failed|, and we left.", "it flopped. It was over", None),
        ("It is |VERY BAD| news.", "quite awful", "QUITE AWFUL"),
        ("# A |Quick| Guide to Bread", "short", "Short"),
        ("It was an |excellent| meal.", "superb", None),
        ("It was an |excellent| meal.", "honest", "honest"),
        ("It was a |rare| bird.", "unusual", None),
        ("It was a |rare| bird.", "unique", "unique"),
        ("We saw |what was a| huge wave.", "what seemed an", None),
        ("She sat on the |old chair|.", "the worn seat", None),
        ("She |said| so.", "says", None),
        ("The |results| came.", "result", None),
        ("It was |well known|.", "Well-known!", None),
        ("They are |happy|.", "unhappy", None),
        ("It is |useful|.", "useless", None),
        ("They are |not happy|.", "unhappy", "unhappy"),
        ("They are |not happy|.", "not unhappy", None),
        ("He |didn’t come|.", "showed up", None),
        ("He |didn’t come|.", "failed to appear", "failed to appear"),
        ("He |didn’t come|.", "wasn't there", "wasn’t there"),
        ("He |came late|.", "never came", None),
        ("We |met Anna twice|.", "saw her twice", None),
        ("We |met Anna twice|.", "saw Anna twice", "saw Anna twice"),
        ("We |met Ann today|.", "saw Ann's aunt today", "saw Ann's aunt today"),
        ("We |met Ann today|.", "saw Anna today", None),
        ("We |met a friend|.", "saw Anna", None),
        ("We |met a friend|.", "Anna came", None),
        ("Sales |rose by 12%|.", "grew 21%", None),
        ("Sales |rose by 12%|.", "grew by 12", None),
        ("Sales |rose by 12%|.", "grew 12%", "grew 12%"),
        ("It took |two long days|.", "2 whole days", "2 whole days"),
        ("It took |two long days|.", "three whole days", None),
        ("Please |write to ann@example.org|.", "email bob@example.org", None),
        ("She |lost her keys|.", "mislaid his keys", None),
        ("It is |a (very) small| step.", "a (tiny", None),
    ],
)
def test_an_offer_fits_its_place_or_is_dropped(marked, offer, fitted):
    assert agreement(marked).fitted(offer) == fitted


@pytest.mark.parametrize("words", ["`git status`", "status", "git status"])
def test_code_is_refused(guided, words):
    with pytest.raises(HybridError, match="is code"):
        guided.rephrase("Use `ls` or\nrun `git status` now.", words)


@pytest.mark.parametrize("words", ["Leeds", "12", "New York", "ann@example.org"])
def test_a_name_or_a_number_alone_is_refused(guided, words):
    with pytest.raises(HybridError, match="Select other words with it"):
        guided.rephrase(f"We went for {words} today.", words)


def test_offers_differ_by_more_than_punctuation_and_a_contraction_is_no_change():
    scores = {"we did not go": 0.0, "We didn't go!": -0.1, "we did not go out": -0.2, "we stayed in": -0.5}
    assert list(varied("we did not leave", scores, 9, 1.0)) == ["we did not go", "we stayed in", "we did not go out"]
    assert changed_share("we could not go", "We couldn’t leave") == 0.25


# The search


def test_answers_have_transformers_probabilities(tiny, guided, ending_anywhere):
    causal, stock = guided.bundle.causal_half(), transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"))
    tokenizer, examples, prompt = causal.tokenizer, ["a: b, c\n\n"], "the name:"
    prompted = Prompted(causal, prompts.WORD._replace(examples=examples))
    read = [causal.network.first, *tokenizer.encode(examples)[0], *tokenizer.encode([prompt])[0]]
    ends = [token for token, piece in enumerate(tokenizer.pieces) if piece.startswith((",", "\n"))]
    found = answers(prompted, prompt, [Unsteered()], 4, 1)
    assert len(found) == 4
    with torch.inference_mode():
        scored = prompted.logprobs([(prompt, each.text) for each in found])
        for answer, own in zip(found, scored, strict=True):
            [token] = tokenizer.encode_piece(f" {answer.text}")
            logprobs = stock(torch.tensor([[*read, token]])).logits[0, -2:].log_softmax(1)
            expected = [logprobs[0, token].item(), logprobs[1, ends].logsumexp(0).item()]
            assert own.tolist() == pytest.approx(expected, abs=1e-3)
            assert (answer.logprob, answer.ending) == pytest.approx((sum(expected), expected[1]), abs=1e-3)


def test_steering_decides_what_the_search_finds(guided, ending_anywhere):
    class Paying:
        """For one token."""

        def __init__(self, piece, worth=0.0):
            self.piece, self.worth = piece, worth

        def following(self, pieces):
            return [Paying(self.piece, self.worth + 6.0 * (piece == self.piece)) for piece in pieces]

    prompted = Prompted(guided.bundle.causal_half(), prompts.WORD._replace(examples=[]))
    best, _, third = answers(prompted, "the name:", [Unsteered()], 3, 1)
    assert best != third
    both = answers(prompted, "the name:", [Paying(f" {best.text}"), Paying(f" {third.text}")], 1, 1)
    assert [each.text for each in both] == [best.text, third.text]
    assert both[1].logprob == pytest.approx(third.logprob, abs=1e-4)


def test_steering_charges_for_copying_skipping_and_echoing(guided):
    agreed = agreement("The teacher |opened the heavy door| slowly.")
    matcher = Matcher(guided.bundle, agreed.selection)
    synonyms = {"unlocked": "opened", "big": "heavy", "gate": "door"}
    matcher.matches = lambda words: torch.tensor(
        [[float(synonyms.get(word, word) == own) for own in matcher.content] for word in words]
    )
    start = Progress.start(Phrase(agreed, matcher), Prices(behind=3.0, skipped=2.0, added=1.0, copied=2.0, free=0.0))

    def worth(*pieces):
        progress = start
        for piece in pieces:
            [progress] = progress.following([piece])
        return progress.worth

    assert worth(" unlocked", " a", " big", " gate") == worth(" un", "locked", " a", " big", " g", "ate") == 0
    assert worth(" opened", " the", " big", " gate") == -3
    assert worth(" unlocked", " a", " gate") == -2
    assert worth(" unlocked", " a", " red") == -4
    assert worth(" unlocked", " a", " teacher") < -4


# Whole requests


@pytest.mark.parametrize("name", ["modernbert+llama", "bert+gpt2", "bert+aligned", "roberta+cross", "t5", "bart"])
def test_every_model_that_fills_makes_offers(open_tiny, name, ending_anywhere):
    model, text = open_tiny(name), f"{TEXT} " * 30 + "So, the name is bound. " + TEXT * 30
    start = text.index("So,") + 3
    for end in start + 4, start + 10:  # " the" and " the name "
        fills = model.rephrase(text, (start, end), top=3)
        assert 1 <= len(fills) <= 3 and fills == model.rephrase(text, (start, end), top=3)
        assert [fill.score for fill in fills] == sorted((fill.score for fill in fills), reverse=True)
        wordings = [words_of(each) for each in (text[start:end], *(fill.blanks[0] for fill in fills))]
        assert len(set(map(tuple, wordings))) == len(wordings)
        for fill in fills:
            [blank] = fill.blanks
            assert fill.text == text[:start] + blank + text[end:]
            assert blank.startswith(" ") and blank.endswith(" ") == text[start:end].endswith(" ")


def test_other_models_do_what_they_can_or_say_why_not(open_tiny):
    encoder = open_tiny("bert")
    assert len(encoder.rephrase(TEXT, "made", top=2)) == 2
    with pytest.raises(HybridError, match="only one word at a time"):
        encoder.rephrase(TEXT, "is made")
    with pytest.raises(HybridError, match="left to right"):
        open_tiny("gpt2").rephrase(TEXT, "made")
    with pytest.raises(HybridError, match="without a language-model head"):
        open_tiny("t5-encoder").rephrase(TEXT, "made")


@pytest.mark.hub
@pytest.mark.slow
def test_the_default_model_keeps_the_meaning():
    model = hybrid.load()
    offers = [fill.blanks[0] for fill in model.rephrase("The instructions are confusing.", "confusing")]
    assert "unclear" in offers[:2] and "clear" not in offers
    clause = "Sarah was not able to finish the 3 reports"
    fills = model.rephrase(f"Sadly, {clause}, so we waited.", clause, top=3)
    assert len(fills) == 3 and changed_share(clause, fills[0].blanks[0]) >= phrases.ENOUGH
    assert all("Sarah" in fill.text and "." not in fill.blanks[0] for fill in fills)


# Teaching and measuring


def test_the_objective_swaps_a_word_for_one_of_its_substitutes(guided):
    format = guided.bundle.format
    [document] = format.tokenizer.encode(["So it was a huge one."])
    [(source, target)] = Rewording()([document], [0], format, Sampler())
    before, _, word = format.tokenizer.decode(source).removesuffix(" one.").rpartition(" ")
    examples = (presets()["rephrase"].parents[1] / "examples" / "substitutes.jsonl").read_text(encoding="utf-8")
    assert target == document and before == "So it was a" and word != "huge"
    assert any(f'"{word}"' in line and '"huge"' in line for line in examples.splitlines())


def test_a_users_pairs_are_offered_after_a_run(open_tiny, tmp_path, ending_anywhere):
    model, text = open_tiny("bert+aligned"), "Then the class is made."
    rows = [
        {"before": "A ", "words": "class", "after": f" is {word}.", "answer": fill.blanks[0]}
        for word in ("made", "run", "bound")
        for fill in model.rephrase(f"A class is {word}.", "class", top=3)[2:]
    ]
    rows.append({"before": "It is ", "words": "made", "after": ".", "answer": "knocked up"})
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert "knocked up" not in [fill.blanks[0] for fill in model.rephrase(text, "made", top=20)]
    hybrid.pretrain(model, tmp_path / "pairs.jsonl", objective="rewording", epochs=1, out=tmp_path / "run")
    taught_model = hybrid.load(tmp_path / "run", device="cpu")
    assert "knocked up" in [fill.blanks[0] for fill in taught_model.rephrase(text, "made", top=2)]


def test_taught_pairs_replace_whole_words_together_and_alone(open_tiny):
    bundle = open_tiny("bert").bundle
    bundle.heads = taught.with_pairs(bundle, [("a lot", "much"), ("A lot of", "many"), ("didn't", "failed to")])
    own = taught.Taught(bundle, "didn’t see a lot of us")
    together, *alone = own.offers("didn’t see a lot of us")
    assert together == "failed to see many us"
    assert alone == ["didn’t see many us", "failed to see a lot of us"]
    assert own.used("didn’t see much of us") == [("a lot", "much")]
    assert own.offers("a lottery") == []


def test_a_labelled_phrase_teaches_the_ranking_to_prefer_a_bold_good_offer(guided):
    row = {"before": "So ", "words": "it is made by hand", "after": ".", "bad": ["it is bound"]}
    row["good"] = ["people build it", "it is built by hand"]
    [asked] = teacher.questions(guided.bundle, Rewording(labelled=True), row, random.Random(0))
    assert asked.head == phrases.RANKING and asked.labels == [1.0, teacher.TIMID, 0.0]
    assert all(row.keys() == asked.head.start.keys() - {"taught_whole"} for row in asked.rows)
    assert teacher.remembered(guided.bundle, [row]) == {}


def test_the_packaged_examples_can_be_rephrased():
    for name in "substitutes", "paraphrases":
        lines = (presets()["rephrase"].parents[1] / "examples" / f"{name}.jsonl").read_text(encoding="utf-8")
        for row in map(json.loads, lines.splitlines()):
            assert teacher.Place.of(row).selection.is_word == (name == "substitutes")
            assert row["good"] and not set(row["good"]) & set(row["bad"])


def test_offers_are_measured_by_votes_or_by_an_answer(tmp_path):
    place = {"before": "He ", "words": "said so", "after": "."}
    rows = [place | {"votes": {"state": 0.7, "repli": 0.5, "make known": 0.6}}, place | {"answer": "told us"}]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    voted, answered = rephrasings.read(tmp_path / "rows.jsonl", FileReading())
    assert list(rephrasings.figures(voted, ["Stated", "replied"]).values()) == [1, 1]
    assert list(rephrasings.figures(voted, ["replied", "making known"]).values()) == [0, 1]
    assert list(rephrasings.figures(voted, []).values()) == [0, 0]
    assert list(rephrasings.figures(answered, ["so said", "Told us!"]).values()) == [1, 1, 0]
    assert list(rephrasings.figures(answered, ["told them"]).values()) == [0, 0.5, 1]


def test_a_row_that_is_refused_is_named_and_counts_as_a_miss(guided, tmp_path, caplog):
    row = {"before": "We ", "words": "do", "after": "n't.", "answer": "will"}
    (tmp_path / "rows.jsonl").write_text(json.dumps(row) + "\n")
    [figures] = rephrasings.measure(guided.bundle, rephrasings.read(tmp_path / "rows.jsonl", FileReading()))
    assert not any(figures.values()) and "line 1 counts as a miss" in caplog.text
    assert teacher.questions(guided.bundle, Rewording(), row, random.Random(0)) == [] and "fits no head" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "neither votes nor an answer"),
        ({"votes": {"state": 7}}, "shares from 0 to 1"),
        ({"answer": " "}, "has no answer"),
        ({"answer": "spoke", "after": ["."]}, "a list as its after"),
    ],
)
def test_a_broken_row_is_named(tmp_path, change, message):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"before": "He ", "words": "said", "after": "."} | change) + "\n")
    with pytest.raises(HybridError, match=f"rows.jsonl.*{message}"):
        rephrasings.read(tmp_path / "rows.jsonl", FileReading())
