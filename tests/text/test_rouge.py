import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from hybrid import HybridError
from hybrid.text.rouge import KINDS, rouge

texts = st.lists(st.sampled_from(["run", "Running", "cats", "cat", "a_b", "3.5", "-", "the", ""])).map(" ".join)


@settings(max_examples=50)
@given(texts, texts)
def test_english_scores_are_the_packages_own(written, wanted):
    theirs = RougeScorer(KINDS, use_stemmer=True).score(wanted, written)
    assert rouge([written], [wanted]) == [pytest.approx({kind: 100 * theirs[kind].fmeasure for kind in KINDS})]


def test_other_scripts_count_and_the_best_reference_wins():
    greek, chinese, best = rouge(["καλή μέρα", "你好", "a b"], ["καλή νύχτα", "你们", ["c", "a b"]])
    assert (greek["rouge1"], chinese["rougeL"], best["rouge2"]) == (50, 50, 100)
    with pytest.raises(HybridError, match="1 predictions and 0 references"):
        rouge(["a"], [])
