import math

import pytest
import torch
import transformers

import hybrid
from hybrid.evaluation.cloze import Passage, with_blanks
from hybrid.evaluation.continuation import bits, repeated
from hybrid.text.blanks import Blanked

WORDS = [f"w{index}" for index in range(40)]


@pytest.mark.parametrize("at", range(0, 40, 3))
def test_added_blanks_keep_the_text_and_stand_apart(at):
    text = Blanked.parse(" ".join([*WORDS[:at], "___", *WORDS[at + 1 :]]))
    passage = with_blanks(Passage(text, (WORDS[at],), "", "line 1"), 3)
    assert passage.text.join(passage.answers) == " ".join(WORDS)
    assert WORDS[at] in passage.answers and [1 <= len(each.split()) <= 4 for each in passage.answers] == [True] * 3
    assert all(len(piece.split()) >= 4 for piece in passage.text.pieces[1:-1])


def test_a_passage_with_no_room_for_more_blanks_is_named():
    with pytest.raises(hybrid.HybridError, match="line 7 is too short"):
        with_blanks(Passage(Blanked(("A ", " c.")), ("b",), "", "line 7"), 3)


def test_repeated_runs_of_four_words():
    assert [repeated(text) for text in ("a b c", "a b c d e", "a b c d a b c d")] == pytest.approx([0, 0, 1 / 5])


def test_a_causal_models_bits_are_transformers_loss(tiny):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(tiny("gpt2")).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("gpt2"))
    first, rest = tokenizer(["The name is", " bound to it."]).input_ids
    tokens, labels = torch.tensor([[first + rest], [[-100] * len(first) + rest]])
    expected = theirs(tokens, labels=labels).loss.item() * len(rest) / math.log(2)
    found = bits(hybrid.load(tiny("gpt2"), device="cpu").bundle, [("The name is", " bound to it.")])
    assert list(found) == pytest.approx([expected], abs=1e-3)
