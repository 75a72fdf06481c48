"""The labelled preview, and `hybrid corrupt`, which prints it."""

import json

import pytest
from typer.testing import CliRunner

from hybrid import HybridError
from hybrid.cli import app
from hybrid.objectives import NAMES, Sampler, format_for, resolve_objective
from hybrid.objectives.preview import preview
from hybrid.text.words import word_tokenizer

TEXT = "The name is bound to the object. It is not copied, and a class is a type. So the value is returned."
AWKWARD = " Café  2,5 mg\tof 😀 <mask> [MASK] ___ 日本語。\nThe end. "


@pytest.mark.parametrize("text", [TEXT, AWKWARD])
@pytest.mark.parametrize(
    ("model", "objective"),
    [("bert", "mlm"), ("t5", "ul2"), ("bart", "bart"), ("gpt2", "clm"), ("roberta+aligned", "span")],
)
def test_kept_and_hidden_join_into_the_text_byte_for_byte(format_of, model, objective, text):
    for seed in range(25):
        shown = preview(text, format_of(model), objective, seed)
        assert "".join(kept + hidden for kept, hidden in zip(shown.kept, [*shown.hidden, ""], strict=True)) == text
        assert all(hidden and hidden == hidden.strip() for hidden in shown.hidden) and all(shown.kept[1:-1])


@pytest.mark.parametrize("objective", ["span", "bart:shuffle=false", "mlm:density=0.5", "prefix", "clm"])
def test_the_pieces_spell_what_training_is_given(format_of, objective):
    format = format_for(objective, format_of("bart").tokenizer, 256)
    tokens = format.tokenizer.encode([TEXT])
    for seed in range(5):
        shown = preview(TEXT, format, objective, seed)
        example = resolve_objective(objective, format, 64)(tokens, [seed], format, Sampler())[0]
        for pieces, side in zip((shown.source, shown.target), example, strict=True):
            assert "".join(text for text, _ in pieces) == format.tokenizer.raw.decode([t for t in side if t >= 0])


def test_labels_follow_tokens_through_a_users_objective():
    def own(tokens, rng, format):
        a, b, c, d, e = tokens
        return [a, format.tokenizer.mask, int(a), d, e], [-100, b, c, -100, e]

    text = "one two three four five"
    shown = preview(text, format_for("mlm", word_tokenizer(text), 64), own)
    labels = ["kept", "blank", "replaced", "kept", "unchanged"]
    assert shown.source == list(zip(["one", "<mask>", "one", " four", " five"], labels, strict=True))
    assert shown.target == [(" two three", "hidden"), (" five", "unchanged")]
    assert (shown.blanked(), shown.hidden) == ("one ___ four five", ["two three"])


@pytest.mark.parametrize("model", ["t5", "bart", "roberta+aligned"])
def test_blanks_can_be_filled_and_a_continuation_has_none(open_tiny, model):
    model = open_tiny(model)
    shown = preview(TEXT, model.bundle.format, "span:whole_words=true")
    assert model.fill(shown.blanked(), choices=shown.hidden)[0].text == TEXT
    shown = preview(TEXT, model.bundle.format, "prefix:max_tokens=3")
    assert shown.continues and shown.blanked() is None and TEXT.startswith(shown.kept[0] + shown.hidden[0])


@pytest.mark.parametrize(
    ("text", "seed", "message"), [("", 0, "under 2"), ("a " * 300, 0, "Shorten it to 253"), (TEXT, -1, "seed is -1")]
)
def test_what_cannot_be_shown_is_refused(format_of, text, seed, message):
    with pytest.raises(HybridError, match=message):
        preview(text, format_of("bart"), seed=seed)


def corrupt(*arguments, **options):
    return CliRunner().invoke(app, ["corrupt", *map(str, arguments)], catch_exceptions=False, **options).stdout


@pytest.mark.parametrize("objective", NAMES)
def test_the_command_shows_every_objective_in_colour_with_no_model(objective):
    shown = json.loads(corrupt(TEXT, "--objective", objective, "--json"))
    hidden = next(piece["text"] for piece in shown["target"] if piece["label"] == "hidden").strip()
    assert hidden in TEXT and f"{hidden}\x1b[0m" in corrupt(TEXT, "--objective", objective, color=True)
    assert "\x1b" not in corrupt(TEXT, "--objective", objective)


def test_the_command_takes_a_models_own_objective_and_a_seed(tiny):
    first, second = (corrupt(TEXT, "--model", tiny("bert"), "--seed", seed) for seed in (0, 1))
    assert first.startswith("sees      [CLS]") and "[MASK]" in first and first != second


@pytest.mark.parametrize("model", ["bert", "t5", "bart", "roberta+aligned"])
def test_an_objective_that_tokenises_anew_has_only_its_damage_marked(format_of, model):
    def plain(text):
        return "".join(text.lower().split())

    for seed in range(10):
        slips, typing = (preview(TEXT, format_of(model), name, seed) for name in ("slips", "typing"))
        assert plain("".join(text for text, _ in slips.target)) == plain(TEXT)
        kept = [[text for text, label in side if label == "kept"] for side in (slips.source, slips.target)]
        assert kept[0] == kept[1] and slips.share_hidden < 0.5
        reworded = preview("It is a big house, and very old.", format_of(model), "rewording", seed)
        assert {label for _, label in reworded.source} - {"marker"} == {"kept", "replaced"} and not reworded.continues
        assert "replaced" not in {label for _, label in typing.source}
        assert plain(TEXT).startswith(plain(typing.kept[0] + "".join(typing.hidden)))


def test_with_no_model_a_misspelling_is_spelled_out():
    shown = json.loads(corrupt(TEXT, "--objective", "slips:times=100", "--json"))
    slips = [piece["text"] for piece in shown["source"] if piece["label"] == "replaced"]
    assert any(slip not in TEXT for slip in slips) and "<unk>" not in str(shown)
