"""Corpora as other tools write them, and files that could be read in two ways."""

import bz2
import gzip
import json
import lzma
import os
import textwrap

import pandas
import pyarrow
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from hybrid import HybridError
from hybrid.finetuning import classify
from hybrid.finetuning.rows import read_rows
from hybrid.text.files import placed_texts, read_records, read_texts
from hybrid.training.corpus import python_docs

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
    "texts",
    [
        ['"Go home, he said', "A plain one", 'and she said no"', '"Why," he asked.'],
        ['"Go home," she said.', '"Yes"', "A plain one"],
        ['"An opening, and no closing', "A plain one"],
    ],
)
@pytest.mark.parametrize("row", ["{}", "1\t{}", "{}\t1"])
def test_a_tsv_with_no_quoting_keeps_its_rows(texts_of, texts, row):
    assert texts_of("a.tsv", "\n".join(map(row.format, ["text", *texts]))) == texts


cells = st.text(st.sampled_from('ab"\t\n,'), max_size=6).map("é{}é".format)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4))
def test_a_tsv_from_pandas_comes_back(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "pandas.tsv"
    frame = pandas.DataFrame([*rows, ("one", 'needs "quoting"')], columns=["a", "b"])
    frame.to_csv(path, sep="\t", index=False)
    assert list(read_records(path, ["a", "b"])) == frame.to_dict("records")


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_quoted_lines_that_could_be_rows_are_refused_with_the_cure(texts_of, name):
    rows = '1\t"one\n2\ttwo"\n'
    with pytest.raises(HybridError, match="lines 2 to 3 may be rows of their own, or one row with a quoted cell"):
        texts_of(name, f"id\ttext\n{rows}")
    assert texts_of(name, f'id\t"text"\n{rows}') == ["one\n2\ttwo"]


def test_json_objects_spread_over_lines(texts_of, caplog):
    caplog.set_level("INFO", "hybrid")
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


def test_nested_records_are_found_or_refused(texts_of):
    chats = [{"name": "Ana", "messages": RECORDS[:2]}, {"name": "Bo", "messages": []}, {"messages": RECORDS[2:]}]
    for indent in None, 1:
        assert texts_of("a.json", json.dumps({"about": "An export.", "chats": {"list": chats}}, indent=indent)) == TEXTS
    for content, message in [
        (
            {"about": "An export.", "chats": chats, "left": {"chats": chats}},
            "'chats.messages' and 'left.chats.messages'",
        ),
        ({"text": "An export.", "chats": chats}, "could be a record itself"),
        ({"about": "An export.", "chats": {"1": {"said": "Hello"}}}, "more text nested under 'chats'"),
        (chats, "more text nested under 'messages'"),
        ([{"title": "A book", "paragraphs": TEXTS}], "more text nested under 'paragraphs'"),
    ]:
        with pytest.raises(HybridError, match=message):
            texts_of("a.json", json.dumps(content))
    assert texts_of("a.json", json.dumps([{"review": "Good", "stars": [4, 5]}])) == ["Good"]


@pytest.mark.parametrize("name", ["a.jl", "a.txt", "a.log", "part-0000"])
def test_json_lines_under_another_name(texts_of, name):
    assert texts_of(name, LINES) == texts_of(name, LINES, column="text") == TEXTS
    assert texts_of(f"{name}.gz", gzip.compress(LINES.encode())) == TEXTS


def test_json_can_be_read_as_it_stands_and_a_brace_is_not_json(texts_of):
    assert texts_of("a.txt", LINES, unit="line") == LINES.splitlines()
    assert texts_of("a.txt", '{"a": 1} is a dict.\nSo is {}.') == ['{"a": 1} is a dict.', "So is {}."]


@pytest.mark.skipif(os.name != "posix", reason="it names a pipe by its descriptor")
def test_json_in_a_pipe_is_refused():
    reading, writing = os.pipe()
    os.write(writing, LINES.encode())
    os.close(writing)
    with pytest.raises(HybridError, match="holds JSON, which is read only from a file"):
        list(read_texts(f"/dev/fd/{reading}"))
    os.close(reading)


PARAGRAPHS = [each for each in python_docs() if len(each) > 100][::12]


@pytest.mark.parametrize("width", [40, 60, 72, 80, 120])
def test_wrapped_prose_is_read_in_paragraphs(texts_of, tmp_path, width):
    contents = [f"Chapter {number}" for number in range(1, 20)]
    lines = (textwrap.fill(each, width, break_on_hyphens=False, break_long_words=False) for each in PARAGRAPHS)
    wrapped = "\n\n".join(["\n".join(contents), *lines])
    assert texts_of("a.txt", wrapped) == [" ".join(contents), *PARAGRAPHS]
    by_line = [line for line in wrapped.splitlines() if line]
    # A job that prints a result for each line joins none.
    assert texts_of("a.txt", wrapped, unit="line") == [text for _, text in placed_texts(tmp_path / "a.txt")] == by_line


def test_wrapped_chinese_is_joined_without_spaces(texts_of):
    paragraph = "渔民们把船拖上岸，然后回家吃饭休息。第二天早上天气很好，他们又一起出海去了。" * 4
    assert texts_of("a.txt", "\n\n".join([textwrap.fill(paragraph, 35)] * 3)) == [paragraph] * 3


def test_texts_of_one_line_each_are_not_joined(texts_of):
    sentences = [sentence.rstrip(".") + "." for each in PARAGRAPHS for sentence in each.split(". ")]
    titles = [" ".join(each.replace(".", "").split()[:12]) for each in sentences]
    posts = [textwrap.shorten(each[0].upper() + each[1:], 100, placeholder="") for each in PARAGRAPHS]
    items = [f"- {textwrap.shorten(each, 70, placeholder='')}" for each in PARAGRAPHS]
    log = [f"2024-03-{day:02} The backup has finished. Files copied: {day * 37}" for day in range(1, 29)]
    for lines in PARAGRAPHS, sentences, titles, [each.lower() for each in titles], posts, items, log:
        assert texts_of("a.txt", "\n".join(lines)) == lines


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
