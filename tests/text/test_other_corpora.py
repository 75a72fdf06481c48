"""Corpora as other tools write them, and files that could be read in two ways."""

import bz2
import csv
import gzip
import json
import lzma
import textwrap
from pydoc_data.topics import topics

import pandas
import pyarrow
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hybrid import HybridError
from hybrid.finetuning import classify
from hybrid.finetuning.rows import read_rows
from hybrid.flags import command_line
from hybrid.text.files import read_records, read_texts

TEXTS = ["The café opened.", 'She said "go".', "A plain one"]
RECORDS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
LINES = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture
def texts_of(tmp_path):
    def read(name, content, **settings):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_texts(tmp_path / name, **settings))

    return read


def zstd(content):
    return pyarrow.compress(content, "zstd", asbytes=True)


@pytest.mark.parametrize(
    ("suffix", "compress"), {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd}.items()
)
def test_compressed_files(texts_of, tmp_path, suffix, compress):
    first, rest = (part.encode() for part in LINES.split("\n", 1))
    assert texts_of(f"a.jsonl.{suffix}", compress(first + b"\n") + compress(rest)) == TEXTS
    assert texts_of(f"b.tsv.{suffix}", compress(("text\n" + "\n".join(TEXTS)).encode())) == TEXTS
    assert list(read_texts(tmp_path)) == TEXTS * 2
    for damaged in compress(LINES.encode())[:-9], LINES.encode():
        with pytest.raises(HybridError, match=f"c.txt.{suffix} is not a whole"):
            texts_of(f"c.txt.{suffix}", damaged)
    with pytest.raises(HybridError, match="is an archive"):
        texts_of(f"d.tar.{suffix}", compress(bytes(512)))


@pytest.mark.parametrize(
    ("texts", "warned"),
    [
        (['"Go home, he said', "A plain one", 'and she said no"'], True),
        (['"Go home," she said.', '"Yes"', "A plain one"], False),
        (['"An opening, and no closing', "A plain one"], False),
    ],
)
@pytest.mark.parametrize("row", ["{}", "1\t{}", "{}\t1"])
def test_a_tsv_with_no_quoting_keeps_its_rows(texts_of, texts, warned, row, caplog):
    assert texts_of("a.tsv", "\n".join(map(row.format, ["text", *texts]))) == texts
    assert ("lines 2 to 4 may be rows of their own" in caplog.text) == warned


cells = st.text(st.sampled_from('ab"\t\n,'), max_size=6).map("é{}é".format)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4))
def test_a_tsv_from_pandas_comes_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "pandas.tsv"
    frame = pandas.DataFrame([*rows, ("one", 'needs "quoting"')], columns=["a", "b"])
    frame.to_csv(path, sep="\t", index=False)
    assert list(read_records(path, ["a", "b"])) == frame.to_dict("records")


def test_quoted_lines_that_could_be_rows_are_named(texts_of, tmp_path, caplog):
    with (tmp_path / "a.csv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows([["id", "text"], [1, "one\n2\ttwo"]])
    assert list(read_texts(tmp_path / "a.csv")) == ["one\n2\ttwo"]
    assert (
        "lines 2 to 3 may be rows of their own, or one row with a quoted cell. Reading them as one row" in caplog.text
    )


def test_json_objects_spread_over_lines(texts_of, caplog):
    assert texts_of("a.json", json.dumps(RECORDS[0], indent=2)) == TEXTS[:1]
    assert texts_of("a.json", "\n".join(json.dumps(record, indent=0) for record in RECORDS)) == TEXTS
    for indent in None, 2:
        assert texts_of("a.json", json.dumps({"version": "1.1", "data": RECORDS}, indent=indent)) == TEXTS
    assert "Reading the records under 'data'" in caplog.text
    with pytest.raises(HybridError, match="lists of records under 'train' and 'test'"):
        texts_of("a.json", json.dumps({"train": RECORDS, "test": RECORDS}, indent=2))
    with pytest.raises(HybridError, match=r"not valid JSON.*line 3"):
        texts_of("a.json", '{\n  "text": "a"\n  "id": 1\n}')


def test_a_data_set_saved_to_disk(tmp_path):
    """Laid out as the datasets library's `save_to_disk` does it."""
    (tmp_path / "dataset_dict.json").write_text('{"splits": ["train"]}')
    (split := tmp_path / "train").mkdir()
    shards = {"data-00000-of-00002.arrow": RECORDS[:2], "data-00001-of-00002.arrow": RECORDS[2:]}
    for name, rows in (shards | {"cache-1f.arrow": RECORDS}).items():
        table = pyarrow.Table.from_pylist(rows)
        with pyarrow.ipc.new_stream(split / name, table.schema) as stream:
            stream.write_table(table)
    (split / "dataset_info.json").write_text('{\n  "citation": ""\n}')
    (split / "state.json").write_text(json.dumps({"_data_files": [{"filename": name} for name in shards]}))
    assert list(read_texts(split)) == TEXTS
    assert list(read_records(split, ["id", "text"])) == RECORDS
    with pytest.raises(HybridError, match=r"holds the splits train .* Name one"):
        list(read_texts(tmp_path))


def test_json_lines_under_another_name(texts_of, caplog):
    assert texts_of("a.jl", LINES, column="text") == TEXTS and not caplog.text
    assert texts_of("a.jl", LINES) == LINES.splitlines()
    assert "looks like JSON Lines" in caplog.text and "column=" in caplog.text


def test_wrapped_prose_is_noticed_and_other_lines_are_not(texts_of, caplog):
    paragraphs = [" ".join(each.split()) for each in topics["objects"].split("\n\n")]
    sentences = [sentence + "." for each in paragraphs for sentence in each.split(". ")]
    titles = [" ".join(each.lower().replace(".", "").split()[:12]) for each in sentences]
    wrapped = "\n\n".join(textwrap.fill(each, 72) for each in paragraphs)
    for lines in paragraphs, sentences, titles:
        texts_of("a.txt", "\n".join(lines))
    texts_of("a.txt", wrapped, unit="paragraph")
    assert not caplog.text
    texts_of("a.txt", wrapped)
    assert 'give unit="paragraph"' in caplog.text
    with command_line():
        texts_of("a.txt", wrapped)
    assert "give --unit paragraph" in caplog.text


@pytest.mark.parametrize("frame", [pandas.DataFrame, pyarrow.Table.from_pylist])
def test_a_data_frame_gives_its_rows(frame, open_tiny):
    model, table = open_tiny("bert"), frame(RECORDS)
    assert list(read_texts(frame([*RECORDS, {"id": 3, "text": None}]))) == [*TEXTS, ""]
    assert torch.equal(model.embed(table), model.embed(TEXTS))
    assert model.search("go", table) == model.search("go", TEXTS)
    rows = read_rows(table, {"text": "text", "label": "id"}, classify.row, None, pytest.fail)
    assert [(row.input, row.wanted) for row in rows] == [((text,), str(id)) for id, text in enumerate(TEXTS)]
    with pytest.raises(HybridError, match=r"'title', 'abstract'\. Pass the one that holds the text"):
        model.embed(frame([{"title": "t", "abstract": "a"}]))
