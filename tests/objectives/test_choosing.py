"""Asking for an objective: by name, with settings, from a file, or as code."""

import dataclasses

import pytest

import hybrid
from hybrid import HybridError
from hybrid.kinds.aligned.format import AlignedFormat
from hybrid.kinds.autoregressive.formats import PairedSentinels
from hybrid.objectives import Bart, Clm, Mixture, Mlm, Prefix, Span, build_objective, resolve_objective
from hybrid.objectives.choosing import FOR_NETWORKS, in_words
from hybrid.requests.toml_files import presets, read_toml


@pytest.mark.parametrize(
    ("model", "own", "others"),
    [
        ("bert", Mlm(), "mlm, rtd"),
        ("t5", Span(), "span, phrases, blanks, prefix, ul2"),
        ("bart", Bart(), "span, phrases, blanks, bart, prefix, ul2"),
        ("gpt2", Clm(), "clm"),
        ("roberta+aligned", AlignedFormat.objective, "span, phrases, blanks, prefix, ul2"),
        ("bert+cross", PairedSentinels.objective, "span, phrases, blanks, prefix, ul2"),
    ],
)
def test_a_model_has_its_own_objective_and_refuses_those_that_do_not_suit_it(format_of, model, own, others):
    assert resolve_objective(None, format_of(model), 64) == own
    for name in set(FOR_NETWORKS) - set(others.split(", ")):
        with pytest.raises(HybridError, match=f"{name} doesn't suit this model. Choose from {others}.$"):
            resolve_objective(name, format_of(model), 64)


@pytest.mark.parametrize("name", FOR_NETWORKS)
def test_a_preset_states_its_objectives_defaults(name):
    assert build_objective(read_toml(presets()[name])["objective"]) == build_objective(name)


def test_settings_come_inline_from_a_table_or_from_a_file(tmp_path):
    assert build_objective("mlm: density=0.3, unit=word") == Mlm(0.3, "word")
    assert build_objective({"name": "span", "mean-span": 8, "whole_words": True}) == Span(0.15, 8.0, True)
    (tmp_path / "own.toml").write_text('[objective]\nmix = [{name = "span", weight = 4}, "prefix:max_tokens=9"]')
    assert build_objective(str(tmp_path / "own.toml")) == Mixture((Span(), Prefix(9)), (4, 1))


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("spam", "Did you mean 'span'"),
        ("mlm:densty=0.3", "Did you mean 'density'"),
        ("mlm:density=15", "between 0 and 1"),
        ("mlm:density", "must be a number"),
        ("span:mean_span=nan", "must be a number"),
        ("mlm:unit=letter", "one of 'token'"),
        ("mlm:mean_span=5", "Set unit to 'span'"),
        ("mlm:masked=1", "add up to 1"),
        ("bart:density=0,shuffle=false", "leave the text as it is"),
        ("bart:deletion=1", "below 1"),
        ("rtd:generator=4", "share of the encoder's width"),
        ("ul2:density=0.2", "change its parts"),
        ("missing.toml", "neither a file nor a preset"),
        ({"mix": []}, "weights"),
        ({"mix": "span"}, "a list"),
        ({"mix": [{"name": "span", "weight": "much"}]}, "above 0"),
        ({"mix": ["mlm", "rtd"]}, "Use it alone"),
        (0.15, "Give a name"),
        (Mlm, r"Pass Mlm\(\)"),
        (lambda tokens: tokens, r"takes \(tokens, rng, format\)"),
    ],
)
def test_a_slip_is_refused_with_its_cure(spec, message):
    with pytest.raises(HybridError, match=message):
        build_objective(spec)


def test_an_objective_made_in_python_is_checked_and_keeps_the_repr_that_runs_record():
    assert repr(Span(0.3, 5)) == "Span(density=0.3, mean_span=5, whole_words=False)"
    assert repr(build_objective("span:mean_span=5")) == "Span(density=0.15, mean_span=5.0, whole_words=False)"
    with pytest.raises(HybridError, match=r"density is 15, but must be between 0 and 1. It is the share to hide"):
        Span(15)
    own = dataclasses.make_dataclass("Own", [("words", list[str], None)], bases=(Span,), frozen=True)
    assert own(words=["a"]).words == ["a"]


@pytest.mark.parametrize(("objective", "longest"), [("span", 2009), ("ul2", 602)])
def test_more_spans_than_sentinels_are_refused_before_the_run_begins(
    open_tiny, draw, texts, tmp_path, objective, longest
):
    model = open_tiny("t5")
    with pytest.raises(HybridError, match=f"100 sentinels. Lower max_length to {longest},"):
        hybrid.pretrain(model, texts, out=tmp_path / "run", objective=objective, max_length=longest + 1)
    assert not (tmp_path / "run").exists()
    last = model.bundle.tokenizer.sentinels[-1]
    assert any(last in source for source, _ in draw(objective, model.bundle.format, [[10] * longest] * 30))


def hide_one(tokens, rng, format):
    at = rng.randrange(len(tokens))
    return format.example([tokens[:at], tokens[at + 1 :]], [[tokens[at]]])


def test_a_users_function_trains_alone_or_mixed_and_its_run_knows_it_again(open_tiny, texts, tmp_path):
    def run(objective):
        settings = {"steps": 2, "batch_tokens": 64, "max_length": 16, "quiet": True}
        return hybrid.pretrain(open_tiny("t5"), texts[:20], out=tmp_path / "run", objective=objective, **settings)

    assert run({"mix": [hide_one, "prefix"]}).losses == run({"mix": [hide_one, "prefix"]}).losses
    with pytest.raises(HybridError, match=r"Custom\(hide_one\)"):
        run(hide_one)
    assert open_tiny("t5").collator(hide_one)(["The name is bound."])["target_lengths"].tolist() == [3]


@pytest.mark.parametrize(
    ("model", "made", "message"),
    [
        ("t5", None, "Return two lists"),
        ("t5", ("some", "text"), "'s' as a token"),
        ("t5", ([5], [10**6]), "1000000 as a token"),
        ("t5", ([5], []), "empty side"),
        ("gpt2", ([5], [5]), "a source to a causal model"),
        ("bert", ([5, 6], [5]), "2 tokens and 1 targets"),
        ("bart", ([5] * 300, [5]), "room for 256"),
    ],
)
def test_a_users_faulty_example_is_refused(format_of, draw, model, made, message):
    with pytest.raises(HybridError, match=message):
        draw(lambda tokens, rng, format: made, format_of(model), [[10, 11]])


def test_an_objective_in_words_has_its_shares_and_what_was_changed():
    def reverse(tokens, rng, format):
        return tokens, tokens[::-1]

    mix = [{"name": "span", "whole_words": True, "weight": 2}, "bart:shuffle=false,mean_span=2", reverse]
    assert in_words(build_objective("mlm")) == "mlm"
    assert in_words(build_objective({"mix": mix})) == (
        "a mixture of 50% span (whole words), 25% bart (mean span 2.0, shuffle false), 25% your own, reverse"
    )
