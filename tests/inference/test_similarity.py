import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import cosine_similarity

import hybrid
from hybrid import HybridError
from hybrid.inference.similarity import CHUNK, group


@pytest.fixture(scope="module")
def model(open_tiny):
    return open_tiny("roberta")


def test_a_search_of_a_stream_ranks_as_all_the_cosines_do(model):
    texts = [f"name {number}" for number in range(2 * CHUNK + 5)]
    hits = model.search("name 515", iter(texts), top=5, instruction="Text: ", query_instruction="Find: ")
    vectors = model.embed(["name 515"], instruction="Find: "), model.embed(texts, instruction="Text: ")
    [cosines] = cosine_similarity(*vectors)
    assert [hit.similarity for hit in hits] == pytest.approx(np.sort(cosines)[::-1][:5], abs=1e-5)
    assert all(hit.text == texts[hit.index] and abs(hit.similarity - cosines[hit.index]) < 1e-5 for hit in hits)
    assert model.search("name 515", texts, instruction="Text: ")[0].index == 515
    assert model.search("name", []) == []


@pytest.mark.parametrize("groups", [None, 3])
def test_planted_groups_are_found_and_numbered_by_size(groups):
    draw = torch.Generator().manual_seed(0)
    labels = torch.tensor([2] * 5 + [0] * 20 + [1] * 10)
    noise = 0.2 * torch.randn(35, 16, generator=draw).index_fill(0, torch.tensor([3, 7, 30]), 0)
    found = group(list(map(str, range(35))), torch.randn(3, 16, generator=draw)[labels] + noise, groups, seed=0)
    assert (found.labels, found.typical) == (labels.tolist(), [7, 30, 3])


def test_repeated_texts_make_fewer_groups_and_say_so(model, caplog):
    assert model.cluster(["a name"] * 4).labels == [0] * 4
    assert model.cluster(["loop", "a name", "a name", "a name"], groups=3).labels == [1, 0, 0, 0]
    assert "only 2 of the 3 groups" in caplog.text


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda model: model.search(" ", ["a"]), "query is empty"),
        (lambda model: model.search("a", ["a"], top=0), "top is 0"),
        (lambda model: model.search("a", ["a", None]), "got NoneType"),
        (lambda model: model.cluster(["a", "b"], groups=3), "2 texts, too few"),
        (lambda model: model.cluster([]), "0 texts, too few"),
        (lambda model: model.cluster(["a", "b"], groups=1.5), "groups must be a whole number, not 1.5"),
    ],
)
def test_a_slip_is_named(model, call, message):
    with pytest.raises(HybridError, match=message):
        call(model)


@pytest.mark.hub
def test_a_sentence_model_goes_by_meaning_not_by_words():
    model = hybrid.load("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    texts = ["A puppy barks.", "Shares fell sharply.", "My dog chews bones.", "Stock markets crashed.", "Cats purr."]
    assert {hit.index for hit in model.search("bad news for investors", texts, top=2)} == {1, 3}
    assert model.cluster(texts, groups=2).labels == [0, 1, 0, 1, 0]
