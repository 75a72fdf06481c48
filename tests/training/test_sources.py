"""A corpus gives the same documents however it comes: as text, as a saved data set, or already tokenised."""

import json

import datasets
import pandas as pd
import pyarrow
import pyarrow.feather
import pytest
import torch

from hybrid import HybridError
from hybrid.training.corpus import python_docs, tokenise
from hybrid.training.settings import Settings

TEXTS = python_docs()[:12]


@pytest.fixture(scope="module")
def tokenizer(open_tiny):
    return open_tiny("roberta").bundle.tokenizer


@pytest.fixture
def documents(tokenizer, tmp_path):
    def read(corpus, tokenizer=tokenizer, **settings):
        cached = tokenise(corpus, tokenizer, Settings(max_length=32, cache=tmp_path / "cache", **settings), print)
        return [cached[index] for index in range(len(cached))]

    return read


def test_a_saved_data_set_and_arrow_files_are_read_in_order(documents, tmp_path):
    rows = datasets.Dataset.from_dict({"id": [f"row {n}" for n in range(len(TEXTS))], "text": TEXTS})
    rows.save_to_disk(tmp_path / "all/saved", num_shards=3)
    pyarrow.feather.write_feather(pyarrow.table({"Abstract": TEXTS}), tmp_path / "a.feather", chunksize=5)
    shards = sorted((tmp_path / "all/saved").glob("*.arrow"))
    for corpus in tmp_path / "all/saved", tmp_path / "all", shards, tmp_path / "a.feather", rows:
        assert documents(corpus) == documents(TEXTS), corpus

    datasets.DatasetDict(test=rows, train=rows).save_to_disk(tmp_path / "two")
    with pytest.raises(HybridError, match=r"splits test, train of a data set\. Name one, such as .*train"):
        documents(tmp_path / "two")
    shards[1].write_bytes(shards[1].read_bytes()[:600])
    with pytest.raises(HybridError, match=r"00001-of-00003\.arrow as an Arrow"):
        documents(tmp_path / "all/saved")
    shards[1].unlink()
    with pytest.raises(HybridError, match=r"data-00001-of-00003\.arrow"):
        documents(tmp_path / "all/saved")


def test_input_ids_give_the_documents_of_their_texts(documents, tokenizer, tmp_path):
    padded = tokenizer.raw(TEXTS, padding=True)
    ids, rows = tokenizer.raw(TEXTS)["input_ids"], datasets.Dataset.from_dict(dict(padded))
    rows.save_to_disk(tmp_path / "saved")
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"id": "x", "input_ids": each}) + "\n" for each in ids))
    packed = [[token for each in ids for token in each]]
    frame, tensor = pd.DataFrame({"input_ids": ids}), torch.tensor(padded["input_ids"])
    for corpus in ids, iter(ids), packed, rows, frame, tensor, tmp_path / "saved", tmp_path / "a.jsonl":
        assert documents(corpus) == documents(TEXTS), type(corpus)


def test_a_row_with_both_is_read_by_its_text_unless_the_ids_are_named(documents):
    rows = [{"text": text, "input_ids": [7, 8, 9]} for text in TEXTS]
    assert documents(rows) == documents(TEXTS)
    assert documents(rows, column="input_ids") == [[7, 8, 9]] * len(TEXTS)


def test_gpt2s_end_token_parts_texts_though_it_is_its_unknown_one_too(documents, open_tiny):
    tokenizer = open_tiny("gpt2").bundle.tokenizer
    assert documents([[7, 8, tokenizer.raw.eos_token_id, 9, 10]], tokenizer) == [[7, 8], [9, 10]]


def test_another_tokenizers_ids_are_refused_and_a_broken_row_is_named(documents):
    with pytest.raises(HybridError, match=r"item 2 has the token id 30,000, and this model's ids are 0 to 499"):
        documents([[7, 8], [7, 30_000]], skip_broken=True)
    rows = [{"input_ids": [7, 8]}, {"input_ids": [[7, 8], [9]]}, {"input_ids": None}, {"input_ids": [9, 10]}]
    with pytest.raises(HybridError, match="item 2 has no flat list of whole numbers"):
        documents(rows)
    assert documents(rows, skip_broken=True) == [[7, 8], [9, 10]]


def test_a_missing_value_in_a_series_is_an_empty_text(documents):
    assert documents(pd.Series([TEXTS[0], float("nan"), *TEXTS[1:]])) == documents(TEXTS)


def test_a_generator_function_must_be_called(documents):
    with pytest.raises(HybridError, match=r"not a function\. Call it"):
        documents(lambda: iter(TEXTS))
