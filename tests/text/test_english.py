"""The lexicon, the slips that a word may have, and which words of a text are questioned."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import OSA

from hybrid.objectives.slips import Slips
from hybrid.text.english.lexicon import RARE, english
from hybrid.text.english.mistakes import listed
from hybrid.text.english.prose import english_sentences
from hybrid.writing.proofreading.candidates import candidates

LETTER = "They're sure that the children's letters arrived, and it doesn't matter whether we received their answers. "


def questioned(text):
    return [
        text[each.start + word.start : each.start + word.end] for each in english_sentences(text) for word in each.words
    ]


def offered(typed):
    return [each.word for each in candidates(typed)]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("then", "than"),
        ("it's", "its"),
        ("well", "we'll"),
        ("dogs", "dog's"),
        ("teachers", "teachers'"),
        ("banana's", "bananas"),
        ("carry", "carries"),
        ("giraffes", "giraffe"),
        ("stop", "stopped"),
        ("nashun", "nation"),
        ("hippopotomus", "hippopotamus"),
        ("neighbourhod", "neighbourhood"),
        ("withthe", "with the"),
    ],
)
def test_what_was_meant_is_a_candidate(typed, meant):
    assert meant in offered(typed)


@pytest.mark.parametrize(
    ("british", "american"),
    [
        ("colour", "color"),
        ("organised", "organized"),
        ("containerised", "containerized"),
        ("centre", "center"),
        ("travelled", "traveled"),
        ("defence", "defense"),
        ("catalogue", "catalog"),
        ("anaemia", "anemia"),
        ("grey", "gray"),
        ("tyres", "tires"),
        ("mould", "mold"),
        ("practise", "practice"),
        ("learnt", "learned"),
        ("aluminium", "aluminum"),
        ("mum", "mom"),
    ],
)
def test_neither_spelling_is_offered_for_the_other(british, american):
    assert english().frequency(british) >= RARE
    assert american not in offered(british)
    assert british not in offered(american)


def test_the_lists_mend_only_into_words():
    assert [word for meant in listed() for word in meant.split() if english().frequency(word) < RARE] == []


@pytest.mark.parametrize(
    "hidden",
    [
        "https://example.com/teh/recieve?a=wich",
        "www.definately.org",
        "jonh.smiht@example.com",
        "/usr/lcoal/bin",
        r"C:\Users\teh\dont",
        "notse.txt",
        "https://example.com/" + "a" * 79 + "/recieve",
        "`one. teh two`",
        "`git comit teh file`",
        "recieve_mail",
        "recieveMail",
        "recieve()",
        "--recieve",
        "#definately",
        "@definately",
        '<a title="teh page">',
        "Jonh Smiht",
        "NASA",
        "café",
        "cafe\u0301",
        "sooo",
        "goin'",
        "x2",
    ],
)
def test_names_code_and_addresses_are_not_questioned(hidden):
    assert questioned(f"Please look at {hidden} when you can.") == ["Please", "look", "at", "when", "you", "can"]


@pytest.mark.parametrize(
    "block",
    [
        "```\nteh value is\n\nwich one\n```",
        "~~~python\n# dont\n~~~",
        "$ git comit",
        "    git comit\n    git psuh",
        "import numpy as np",
        "totl = prise + tax",
        "for itme in range(n):",
        "Wir haben die Katze gestern im Garten gesehen.",
        "Je ne sais pas si elle vient demain.",
        "No tengo tiempo para ir al mercado.",
        "Huomenna menemme kauppaan ostamaan maitoa.",
        "Мы идём домой.",
    ],
)
def test_code_and_other_languages_are_not_questioned(block):
    assert questioned(f"Try this.\n\n{block}\n\nIt works.") == ["Try", "this", "It", "works"]


def test_words_are_found_beside_punctuation():
    text = "“Its fine,” she said—the dogs’ bowls (and 'teh' lids)...are *here*,too. Im sure Im in Febuary."
    words = "Its fine she said the dogs’ bowls and teh lids are here too Im sure Im in Febuary"
    assert questioned(text) == words.split()


def test_wrapped_lines_are_one_sentence_and_a_list_is_several():
    text = "The parcel that you\r\nsent has come.\n- Open it\n- Read it"
    assert [each.text for each in english_sentences(text)] == [
        "The parcel that you  sent has come.",
        "- Open it",
        "- Read it",
    ]


@given(st.text(st.sampled_from("ab I'’.,`\n -İßﬁ\x1c\r\u0301😀"), max_size=60))
def test_a_word_is_where_its_sentence_says(text):
    for sentence in english_sentences(text):
        for word in sentence.words:
            typed = text[sentence.start + word.start : sentence.start + word.end]
            assert typed.replace("’", "'").lower() == sentence.spelling(word).lower()


@given(st.integers(0, 2**32))
def test_mending_the_slips_that_were_made_gives_the_text_back(seed):
    text, made = Slips(times=30).spoil(LETTER + "Ask Priya at example.com.", random.Random(seed))
    assert " Priya " in text and text.endswith(" example.com.")
    for start, end, meant in reversed(made):
        assert text[start:end].lower() != meant
        text = text[:start] + meant + text[end:]
    assert text.lower() == (LETTER + "Ask Priya at example.com.").lower()


def test_slips_are_near_their_words_and_can_be_mended():
    text, made = Slips().spoil(LETTER * 100, random.Random(0))
    pairs = [(text[start:end].lower(), meant) for start, end, meant in made]
    assert max(OSA.distance(*pair) for pair in pairs) <= 5
    assert sum(meant in offered(typed) for typed, meant in pairs) > 0.95 * len(pairs)
    assert len(made) > 3 * len(Slips(times=1).spoil(LETTER * 100, random.Random(0))[1])
