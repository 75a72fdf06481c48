import itertools
import math

import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st

from hybrid import HybridError
from hybrid.objectives import pack
from hybrid.requests.writing import FillRequest
from hybrid.writing import evidence, pipeline, propose, rank

WRITERS = ["modernbert+aligned", "bert+aligned", "roberta+cross", "t5", "bart"]
TEXT = "The ___ is bound to ___ in the class."


@pytest.fixture(scope="module", params=WRITERS)
def model(request, open_tiny):
    return open_tiny(request.param)


@pytest.fixture(scope="module")
def pairing(open_tiny):
    return open_tiny("modernbert+aligned")


def test_the_best_five_differ_and_come_in_order(model):
    fills = model.fill(TEXT, top=5)
    assert len({tuple(fill.blanks) for fill in fills}) == 5
    assert [fill.score for fill in fills] == sorted((fill.score for fill in fills), reverse=True)
    for fill in fills:
        assert fill.text == "The {} is bound to {} in the class.".format(*fill.blanks)
        assert all(blank and blank == blank.strip() and "<extra_id" not in blank for blank in fill.blanks)


def test_a_text_gets_the_same_fills_alone_and_in_a_batch(model):
    texts = [TEXT, "___", "A name ___ a value, when the function that the block defines is called ___ or ___"]
    for text, together in zip(texts, model.fill(texts, top=2, max_tokens=4), strict=True):
        alone = model.fill(text, top=2, max_tokens=4)
        assert [fill.text for fill in together] == [fill.text for fill in alone]
        assert [fill.logprob for fill in together] == pytest.approx([fill.logprob for fill in alone], abs=1e-3)


def test_choices_are_ranked_by_the_joint_teacher_forced_probability(model):
    choices = [["name", "value of a list"], ["the object", "it", "a function call"]]
    tokenizer, format = model.bundle.tokenizer, model.bundle.format
    kept = [*tokenizer.encode(["The"]), *map(tokenizer.encode_piece, [" is bound to", " in the class."])]

    @torch.no_grad()
    def forced(pair):
        example = format.example(kept, [tokenizer.encode_piece(f" {choice}") for choice in pair])
        last = [example.target[-1], format.other_ending(2)]
        endings = [example._replace(target=[*example.target[:-1], token]) for token in last if token is not None]
        totals = [model.network.logprobs(**pack([each]))[len(format.literals(kept)[0]) :].sum() for each in endings]
        return torch.stack(totals).logsumexp(0).item()

    expected = {pair: forced(pair) for pair in itertools.product(*choices)}
    found = {tuple(fill.blanks): fill.logprob for fill in model.fill(TEXT, choices=choices, top=6)}
    assert found == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("name", ["modernbert+llama", "bert+aligned", "t5"])
def test_a_fills_logprob_is_what_it_gets_as_a_choice_however_it_was_found(open_tiny, name):
    model, far = open_tiny(name), " the class" * 60
    requests = [
        ("The name ___ in it.", {}),
        (TEXT, {}),
        ("The ___ is bound.", {"length": "word"}),
        ("The ___ is bound.", {"temperature": 1.0, "seed": 0}),
        ("The ___ is bound.", {"temperature": 1.0, "seed": 0, "choices": ["name", "value", "list"]}),
        ("A cl___s is it.", {}),
        ("A cl___s is it.", {"max_tokens": None}),
        (f"A{far * 2} ___ is{' the' * 40} ___{far * 2}", {}),
    ]
    for text, options in requests:
        for fill in model.fill(text, top=3, **{"max_tokens": 3} | options):
            [chosen] = model.fill(text, choices=[[blank] for blank in fill.blanks])
            assert fill.logprob == pytest.approx(chosen.logprob, abs=1e-3), (text[:30], options)
            assert chosen.score == pytest.approx(chosen.logprob, abs=1e-3)


def test_only_returned_fills_are_scored_again_and_only_if_the_search_could_not(pairing, monkeypatch):
    again, real = [], pipeline.choice_logprobs
    monkeypatch.setattr(pipeline, "choice_logprobs", lambda *given: again.extend(given[2]) or real(*given))
    pairing.fill("The ___ is bound.", choices=["name", "value"])
    pairing.fill("A cl___s is it.", top=2)
    pipeline.best_fills(pairing.bundle, ["The ___ is bound."], FillRequest(length="word", top=2))
    assert not again
    told = pairing.fill("The ___ is bound.", length="word", top=2)
    assert again == [tuple(fill.blanks) for fill in told]


def test_one_blank_is_pinned_and_the_other_free(pairing):
    fills = pairing.fill(TEXT, choices=[["name"], None], top=3)
    assert [fill.blanks[0] for fill in fills] == ["name"] * 3
    assert {fill.blanks[0] for fill in pairing.fill("It ___ here.", choices=["is", "was", "has been"])} == {
        "is",
        "was",
        "has been",
    }


def test_a_length_range_holds(pairing):
    pieces = set(pairing.bundle.tokenizer.pieces)
    assert all(f" {fill.blanks[0]}" in pieces for fill in pairing.fill("The ___.", top=4, max_tokens=1))
    for fill in pairing.fill("The ___.", top=4, min_tokens=6, max_tokens=7):
        assert len(fill.blanks[0]) >= 5 and f" {fill.blanks[0]}" not in pieces


@pytest.mark.parametrize("text", ["un___able", '"___"', "___ first", "last ___", "a ___, b", "a\n___", "___ ___"])
def test_no_space_is_added_or_lost(model, text):
    fill = model.fill(text, max_tokens=3)[0]
    assert fill.text == text.replace("___", "{}").format(*fill.blanks)
    assert all(blank == blank.strip() for blank in fill.blanks)


def test_a_fill_starts_with_a_space_only_where_the_text_has_one(pairing):
    pieces = set(pairing.bundle.tokenizer.pieces)
    assert all(fill.blanks[0] in pieces for fill in pairing.fill("un___able", top=30, max_tokens=1))
    assert all(" " + fill.blanks[0] in pieces for fill in pairing.fill("un ___able", top=30, max_tokens=1))


AWKWARD = st.lists(
    st.sampled_from([" ", "  ", "\t", "\r\n", "é", "🙂", "שלום", "\0", "</s>", "{}", "word", ","]), max_size=4
)


@settings(max_examples=20)
@given(st.lists(AWKWARD.map("".join), min_size=2, max_size=4), st.sampled_from(["[MASK]", "<mask>", "<extra_id_7>"]))
def test_the_rest_of_the_text_comes_back_byte_for_byte(pairing, pieces, marker):
    fill = pairing.fill(marker.join(pieces), max_tokens=2, beams=2)[0]
    assert fill.text == "".join(piece + blank for piece, blank in zip(pieces, [*fill.blanks, ""], strict=True))


def test_fills_that_spell_the_same_string_merge(pairing):
    """Three letters have several spellings. All else is barred, and the beam is wide enough for them all."""
    tokenizer, format = pairing.bundle.tokenizer, pairing.bundle.format
    ids = [tokenizer.pieces.index(piece) for piece in (" t", "he", " th", "e", " the")]
    original = tokenizer.writable.copy()
    tokenizer.writable[:] = False
    tokenizer.writable[ids] = True
    try:
        found = {fill.blanks[0]: fill.score for fill in pairing.fill("In ___", top=30, max_tokens=2, rescore=False)}
    finally:
        tokenizer.writable[:] = original
    spellings = [format.example([tokenizer.encode(["In"])[0], []], [run]) for run in (ids[:2], ids[2:4], ids[4:])]
    with torch.no_grad():
        parts = [math.exp(pairing.network.logprobs(**pack([example])).sum()) for example in spellings]
    assert found["the"] == pytest.approx(math.log(sum(parts)), abs=1e-4)
    assert found["the"] > math.log(max(parts)) + 1e-4


def test_rescoring_shares_out_the_decoders_probability_by_transformers_encoder(pairing, tiny, monkeypatch):
    monkeypatch.setattr(propose, "BEHIND", math.inf)
    monkeypatch.setattr(rank, "SEARCHED", rank.SEARCHED._replace(rescored=8, margin=math.inf))
    of_fill, of_neighbours, of_token = 0.3, 0.6, 0.9
    weights = {"fill": of_fill, "neighbours": of_neighbours, "tokens": of_token}
    trained = {rank.SEARCHED.rescoring.key(f"encoder {name}"): torch.tensor(it) for name, it in weights.items()}
    monkeypatch.setattr(pairing.bundle, "heads", trained)
    theirs = transformers.AutoModelForMaskedLM.from_pretrained(tiny("modernbert")).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("modernbert"))

    @torch.no_grad()
    def gain(fill):
        runs = tokenizer(["The name", f" {fill}", " in it."], add_special_tokens=False).input_ids
        true = torch.tensor([tokenizer.bos_token_id, *itertools.chain(*runs), tokenizer.eos_token_id])
        start = 1 + len(runs[0])
        total, end = of_token * len(runs[1]), start + len(runs[1])
        for weight, at in (of_fill, [*range(start, end)]), (of_neighbours, [start - 1, end]):
            logits = theirs(true.index_fill(0, torch.tensor(at), tokenizer.mask_token_id)[None]).logits[0]
            total += weight * logits.log_softmax(1)[at, true[at]].clamp(min=evidence.ENCODER_FLOOR).sum().item()
        return total

    plain, ranked = (
        {fill.blanks[0]: fill.score for fill in pairing.fill("The name ___ in it.", top=8, rescore=rescore)}
        for rescore in (False, True)
    )
    scores = torch.tensor([logprob + gain(fill) for fill, logprob in plain.items()])
    expected = scores.log_softmax(0) + torch.tensor([*plain.values()]).logsumexp(0)
    assert ranked == pytest.approx(dict(zip(plain, expected.tolist(), strict=True)), abs=1e-3)
    assert ranked != pytest.approx(plain, abs=1e-2)
    assert pairing.fill("The name ___ in it.")[0].blanks[0] == max(ranked, key=ranked.get)


def test_a_blank_inside_a_word_is_ranked_as_that_word(model):
    whole = {fill.blanks[0]: fill.logprob for fill in model.fill("A ___ is it.", choices=["class", "claims"])}
    inside = {f"cl{fill.blanks[0]}s": fill.logprob for fill in model.fill("A cl___s is it.", choices=["as", "aim"])}
    assert inside == pytest.approx(whole, abs=1e-4)


def test_the_vocabularys_words_are_among_those_ranked(open_tiny):
    fills = open_tiny("bert+aligned").fill("The ___ of a cl___s, or a___b___c", top=16)
    assert len(fills) == 16 and "as" in {fill.blanks[1] for fill in fills}


def test_a_marker_of_ones_own_makes_underscores_text(pairing):
    fill = pairing.fill("Sign ____ with <?>.", blank="<?>")[0]
    assert fill.text == f"Sign ____ with {fill.blanks[0]}."


def test_fifty_blanks(pairing):
    assert len(pairing.fill("a ___ " * 50, max_tokens=2, beams=1)[0].blanks) == 50


@pytest.mark.parametrize("model", [name for name in WRITERS if name != "t5"], indirect=True)
def test_a_text_past_the_models_length_is_filled_from_each_blanks_surroundings(model, caplog):
    far, near = " the class" * 400, " is bound to a name in the class." * 12
    text = f"A{far}{near} ___{near}{far} ___ or ___{far}"
    fills = model.fill([text, TEXT], top=4, max_tokens=3)
    assert [each[0].windowed for each in fills] == [True, False] and "too long" in caplog.text
    assert len({tuple(fill.blanks) for fill in fills[0]}) == 4
    assert [fill.score for fill in fills[0]] == sorted((fill.score for fill in fills[0]), reverse=True)
    assert all(fill.text == text.replace("___", "{}").format(*fill.blanks) for fill in fills[0])

    def logprob(text):
        return model.fill(text, choices=[["it"], ["a"], ["the"]])[0].logprob

    assert logprob("Far off" + text) == logprob(text) != logprob(text.replace(". ___", ", ___"))


def test_a_bare_encoder_fills_one_token_a_blank_and_will_not_write(open_tiny):
    encoder = open_tiny("roberta")
    pieces = set(encoder.bundle.tokenizer.pieces)
    assert all(f" {blank}" in pieces for fill in encoder.fill(TEXT, top=3) for blank in fill.blanks)
    with pytest.raises(HybridError, match="Pair it"):
        encoder.generate("The name")
    with pytest.raises(HybridError, match="one token a blank"):
        encoder.fill(TEXT, min_tokens=2)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("No blank here.", {}, "has no blank. Put ___"),
        ("", {}, "has no blank"),
        (TEXT, {"max_tokens": 300}, "reads at most 258 tokens"),
        ("x" * 10_000_000 + "___", {}, "limit is 2,000,000"),
        ("___ " * 101, {}, "limit is 100"),
        ("\ud800 ___", {}, "lone surrogate"),
        (None, {}, "Expected a text"),
        (TEXT, {"top": 0}, "top is 0"),
        (TEXT, {"tops": 2}, "Did you mean 'top'"),
        (TEXT, {"min_tokens": 5, "max_tokens": 2}, "Raise max_tokens"),
        (TEXT, {"choices": ["a", "b"]}, "a list, or None, for each blank"),
        ("It ___.", {"choices": ["a", " "]}, "none of them empty"),
        ("It ___.", {"choices": "went"}, "choices must be a list"),
    ],
    ids=lambda value: str(value)[:20].encode("ascii", "replace").decode(),
)
def test_mistakes_are_named(pairing, text, options, message):
    with pytest.raises(HybridError, match=message):
        pairing.fill(text, **options)
