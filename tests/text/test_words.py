"""The one rule for words, in scoring, masking, tagging and ROUGE."""

import re
import unicodedata
from itertools import pairwise

import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

import hybrid
from hybrid.finetuning.reader import Reader
from hybrid.objectives import Mlm, Phrases, Sampler
from hybrid.objectives.formats import Rewrite
from hybrid.text.rouge import rouge
from hybrid.text.segmentation import segments, spaced_words, words
from hybrid.text.words import word_tokenizer

HINDI = "मछुआरों ने नौकाओं को किनारे लगाया"
SCRIPTS = {
    "Hindi": (HINDI, HINDI.split()),
    "Arabic": ("ذَهَبَ الوَلَدُ إلى المدرسة", ["ذَهَبَ", "الوَلَدُ", "إلى", "المدرسة"]),
    "Persian": ("من می\u200cخواهم بروم", ["من", "می\u200cخواهم", "بروم"]),
    "Thai": ("ฉันกินข้าว", ["ฉั", "น", "กิ", "น", "ข้", "า", "ว"]),
    "Chinese": ("我在2024年买了iPhone", ["我", "在", "2024", "年", "买", "了", "iPhone"]),
    "Japanese": ("私はコーヒーを飲む", ["私", "は", "コーヒー", "を", "飲", "む"]),
    "Korean": ("나는 학교에 간다", ["나는", "학교에", "간다"]),
}
every_script = pytest.mark.parametrize(("text", "expected"), SCRIPTS.values(), ids=SCRIPTS)
english = st.text(st.sampled_from("ab Z9_.,'-\n\t(%"))


@pytest.fixture(scope="module")
def model(tiny):
    """Its vocabulary is English, so any other character is two or three tokens of a byte each."""
    return hybrid.load(tiny("roberta"), device="cpu")


@every_script
def test_words_are_unicodes(text, expected):
    between_boundaries = [part for part in regex.split(r"(?V1w)\b", text) if part.strip()]
    assert words(text) == spaced_words(text) == between_boundaries == expected


@given(st.text())
def test_nothing_is_lost(text):
    assert "".join(segments(text)) == text
    assert "".join(spaced_words(text)) == "".join(text.split())


@given(english)
def test_english_words_are_runs_of_letters_and_digits(model, text):
    assert words(text) == re.findall(r"[^\W_]+", text)
    assert spaced_words(f"“é{text}”") == f"“é{text}”".split()
    tokenizer = model.bundle.tokenizer
    [tokens] = tokenizer.encode([text])
    pieces = [tokenizer.pieces[token] for token in tokens]
    inside = [(before[-1].isalnum() or before == " ") and piece[0].isalnum() for before, piece in pairwise(pieces)]
    assert tokenizer.word_starts(tokens).tolist() == [True, *(not each for each in inside)][: len(tokens)]


@every_script
def test_scoring_masking_and_tagging_agree(model, text, expected):
    tokenizer = model.bundle.tokenizer
    [tokens] = tokenizer.encode([text])
    units = np.split(tokens, np.flatnonzero(tokenizer.word_starts(tokens))[1:])
    assert [tokenizer.decode(unit.tolist()).strip() for unit in units] == expected
    assert [word.text.strip() for word in model.score(text, whole_words=True).words] == expected
    assert [text[word.start : word.end] for word in Reader(model.bundle).words(text)[1]] == expected
    own = word_tokenizer(text)
    assert [own.pieces[token].strip() for token in own.encode([text])[0]] == expected

    for _, target in Mlm(0.4, "word")([tokens] * 8, range(8), model.bundle.format, Sampler()):
        hidden = np.split(np.array(target[1:-1]) >= 0, np.cumsum([len(unit) for unit in units])[:-1])
        assert all(word.all() or not word.any() for word in hidden) and 0 < sum(map(all, hidden)) < len(expected)


@pytest.mark.parametrize("name", ["modernbert", "roberta", "bert"])
@pytest.mark.parametrize("text", ["José met André", "Zoë, señor: việt", "나는 학교에 간다"])
def test_decomposed_accents_stay_with_their_words(open_tiny, name, text):
    model, decomposed = open_tiny(name), unicodedata.normalize("NFD", text)
    expected = [unicodedata.normalize("NFD", word) for word in re.findall(r"\w+|\S", text)]
    assert [word.text.strip() for word in model.score(decomposed).words] == expected
    assert [decomposed[word.start : word.end] for word in Reader(model.bundle).words(decomposed)[1]] == expected


def test_phrases_are_hidden_anywhere_in_an_unspaced_text(model):
    format, text = Rewrite(model.bundle.tokenizer, 256, 2), "渔民们把船拖上岸然后回家吃饭休息"
    documents = format.tokenizer.encode([text] * 30)
    sources = [format.tokenizer.raw.decode(each.source) for each in Phrases()(documents, range(30), format, Sampler())]
    assert len({source.index("<mask>") for source in sources}) > 5 and "\ufffd" not in "".join(sources)


def test_rouge_counts_whole_words():
    unlike, half, thai = rouge(["दिल मिला काम", "दिल मिला", "กิน"], ["दाल माली कीमा", "दिल माली", "กัน"])
    assert (unlike["rouge1"], half["rouge1"], thai["rouge1"]) == (0, 50, 50)
