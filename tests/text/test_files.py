import csv
import gzip
import io
import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybrid.errors import HybridError
from hybrid.text import charset, tables
from hybrid.text.files import placed_texts, read_lines, read_records, read_texts
from hybrid.text.json_files import read_json

TEXTS = ["The café opened, and Zoë came first.", 'She said "it’s cold"; nobody answered.', "A plain one"]


def table(rows, separator=","):
    file = io.StringIO()
    csv.writer(file, delimiter=separator, lineterminator="\n").writerows(rows)
    return file.getvalue()


ROWS = [["id", "text"], *enumerate(TEXTS)]
RECORDS = [{"id": number, "text": text} for number, text in enumerate(TEXTS)]
FILES = {
    "plain.txt": "\n".join(TEXTS),
    "empty lines.TXT": "\n" + "\n\n  \n".join(TEXTS) + "\n\n",
    "no extension": "\n".join(TEXTS) + "\n",
    "commas é.csv": table(ROWS),
    "semicolons.CSV": table(ROWS, ";"),
    "tabs.tsv": table(ROWS, "\t"),
    "titled.csv": "Export, March; all\n\n" + table([[" ID", " Text "], *ROWS[1:], ["", ""]], ";"),
    "one column.csv": table([["text"], *zip(TEXTS)], ";"),
    "lines.jsonl": "\n\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS),
    "lines.json": "\n".join(json.dumps({" TEXT": text}) for text in TEXTS),
    "array.json": json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "strings.jsonl": json.dumps(TEXTS),
    "fenced.csv": f"```csv\n{table(ROWS)}```\n",
    "fenced.json": f"```json\n{json.dumps(RECORDS, indent=2)}\n```\n",
    "fenced.jsonl": "\n".join(["```", *map(json.dumps, RECORDS), "```"]),
}


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.mark.parametrize("name", FILES)
def test_files_as_people_save_them(write, name):
    for encoding, end in itertools.product(["utf-8", "utf-8-sig", "utf-16", "cp1252"], ["\n", "\r\n", "\r"]):
        content = FILES[name].replace("\n", end).encode(encoding)
        assert list(read_texts(write(name, content))) == TEXTS, (encoding, end)
    assert list(read_texts(write(f"{name}.GZ", gzip.compress(content)))) == TEXTS


def test_parquet(tmp_path, write):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    path = tmp_path / "rows.parquet"
    parquet.write_table(pyarrow.Table.from_pylist(RECORDS), path, row_group_size=2)
    assert list(read_texts(path)) == TEXTS
    assert list(read_records(path, ["ID", "text"]))[2] == {"ID": 2, "text": TEXTS[2]}
    with pytest.raises(HybridError, match="row 1 has no column 'abstract', only 'id', 'text'"):
        list(read_texts(path, column="abstract"))
    with pytest.raises(HybridError, match="as Parquet"):
        list(read_texts(write("cut.parquet", path.read_bytes()[:40])))


prose = st.text(st.sampled_from("ab é,;|\t\"'\n\u2028\f\x85😀"), min_size=1).map(lambda text: f"é{text}")


@given(st.lists(prose, min_size=1, max_size=5), st.sampled_from(",;\t"))
def test_any_texts_come_back_from_a_table(tmp_path_factory, texts, separator):
    folder = tmp_path_factory.getbasetemp()
    (folder / "any.csv").write_bytes(table([["n", "text"], *enumerate(texts)], separator).encode())
    (folder / "any.jsonl").write_bytes("\n".join(json.dumps({"text": t}, ensure_ascii=False) for t in texts).encode())
    assert list(read_texts(folder / "any.csv")) == list(read_texts(folder / "any.jsonl")) == texts


scraps = st.sampled_from(
    [b"text", b",", b";", b'"', b"\n", b"\r", b"\0", b"\xff\xfe", b"\xc3", b"[", b"]", b'{"text": 1}', b"null", b"```"]
)


@settings(max_examples=300)
@given(st.lists(scraps).map(b"".join), st.sampled_from(["txt", "csv", "json", "txt.gz"]))
def test_any_bytes_are_read_or_refused_by_name(tmp_path_factory, content, extension):
    path = tmp_path_factory.getbasetemp() / f"any.{extension}"
    path.write_bytes(content)
    try:
        assert all(place.startswith(f"{path}, line") and type(text) is str for place, text in placed_texts(path))
    except HybridError as error:
        assert path.name in str(error)


def test_a_fence_inside_a_cell_is_text(write):
    assert list(read_texts(write("a.csv", '```\ntext\n"run\n```\nls\n```"\n```'))) == ["run\n```\nls\n```"]
    assert list(read_texts(write("a.csv", "text\n```"))) == ["```"]


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
def test_an_empty_file_has_no_texts(write, name):
    assert list(read_texts(write(name, ""))) == []


def test_a_late_accent_is_read_as_utf8(write, monkeypatch, caplog):
    monkeypatch.setattr(charset, "SAMPLE_BYTES", 100)
    assert list(read_texts(write("late.txt", "plain words\n" * 20 + "café")))[-1] == "café"
    assert "Windows" not in caplog.text


def test_only_line_ends_split_a_plain_file(write):
    assert list(read_texts(write("a.txt", "one\u2028two\fthree\nfour"))) == ["one\u2028two\fthree", "four"]


def test_a_text_may_be_a_paragraph_or_a_file(write):
    path = write("wrapped.txt", "One line\n  and its end.\n\n\nAnother.\n")
    assert list(read_texts(path, unit="paragraph")) == ["One line and its end.", "Another."]
    assert [place[-6:] for place, _ in placed_texts(path, unit="paragraph")] == ["line 1", "line 5"]
    assert list(read_texts(path, unit="file")) == ["One line\n  and its end.\n\n\nAnother."]


def test_folders_patterns_and_lists(write, tmp_path, caplog):
    first, second = write("a [1].txt", "first"), write("sub/b.jsonl", '{"title": "t", "abstract": "second"}')
    write(".hidden.txt", "hidden"), write("scan.pdf", "%PDF")
    for corpus in tmp_path, [str(first), str(second)], [tmp_path / "a*.txt", str(tmp_path / "**" / "*.jsonl")]:
        assert list(read_texts(corpus, column="abstract")) == ["first", "second"]
    assert "Left out 1 of the files" in caplog.text
    for corpus in "absent.txt", ["absent.txt"], [str(first), "absent"], tmp_path / "absent*":
        with pytest.raises(HybridError, match=r"no file or folder.*absent"):
            list(read_texts(corpus))


def test_links_give_each_text_once(write, tmp_path):
    write("outside.txt", "outside"), write("elsewhere/c.txt", "third")
    first, corpus = write("corpus/a.txt", "first"), tmp_path / "corpus"
    write("corpus/sub/b.txt", "second")
    links = {"up": "..", "sub/up": "..", "sub/self": ".", "twin": "sub", "same.txt": "a.txt", "z": "../elsewhere"}
    for name, target in links.items():
        (corpus / name).symlink_to(target)
    (corpus / "hard.txt").hardlink_to(first)
    for name in corpus, corpus / "**", corpus / "**" / "*.txt", corpus / "**" / "*", corpus / "*":
        assert sorted(read_texts(name)) == ["first", "second", "third"], name
    assert list(read_texts([first, corpus / "same.txt", first])) == ["first", "first"]
    (corpus / "gone.txt").symlink_to("nothing")
    with pytest.raises(HybridError, match=r"Can't read .*gone\.txt"):
        list(read_texts(corpus))


def test_iterables_of_texts_and_of_records():
    texts = ["Read the notes.txt", "x" * 5000, "and/or", "a\0b"]
    assert list(read_texts(texts)) == list(read_texts(iter(texts))) == texts
    assert list(read_texts(iter(RECORDS))) == TEXTS
    with pytest.raises(HybridError, match="pass one split"):
        list(read_texts({"train": TEXTS}))


def test_an_empty_cell_keeps_its_place(write):
    assert list(read_texts(write("a.csv", "id,text\n1,\n2, two\n3\n"))) == ["", "two", ""]
    assert list(read_texts(write("a.jsonl", '{"text": null}\n{"text": 7}'))) == ["", "7"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,body\none,two", "'text', 'body'. Say which holds the text with column="),
        ("a.jsonl", '{"title": "t", "abstract": "a"}', "'title', 'abstract'. Say which holds the text with column="),
        ("a.jsonl", '{"label": "a"}\n{"label": "b", "text": "c"}', "line 1 has no column 'text', only 'label'"),
        ("a.csv", "title,abstract\nt,a", "starts with 'title,abstract'.*column="),
        ("a.csv", "My notes;\n;\nNr;Satz\n1;a", "starts with 'My notes;', then 'Nr;Satz'.*column="),
        ("a.json", '[{"text": "a"},\n{"text": }]', "a.json is not valid JSON.*line 2"),
        ("a.jsonl", '{"text": ' + "[" * 100_000, "nested too deeply"),
        ("a.txt", b"\x89PNG\r\n\x1a\n" + bytes(64), "doesn't look like text.*encoding="),
        ("a.txt.gz", gzip.compress(b"some text", mtime=0)[:-6], "not a whole gzip file"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(write, name, content, message):
    with pytest.raises(HybridError, match=message):
        list(read_texts(write(name, content)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", '{"text": "one"}\n\n{"text": "cut\n{"text": "two"}', "a.jsonl, line 3 is not valid JSON"),
        ("a.jsonl", '{"text": "one"}\n{"other": 1}\n{"text": "two"}', "line 2 has no column 'text', only 'other'"),
        ("a.jsonl", '{"id": "a"}\n{"text": "one"}\n{"text": "two"}', "line 1 has no column 'text', only 'id'"),
        ("a.json", '[{"id": "a"},\n{"text": "one"}, {"text": "two"}]', "item 1 has no column 'text'"),
        ("a.jsonl", '{"text": "one"}\n{"text": ["x"]}\n{"text": "two"}', "line 2 has a list in 'text'"),
        ("a.csv", 'title\nid,text\n"1\n",one\n2,bare, comma\n3,two', "a.csv, line 5 has 3 cells under a header of 2"),
        ("a.csv", 'id,text\n1,one\n2,"stray" quote\n3,two', "line 3 has a quotation mark out of place"),
    ],
)
def test_a_broken_row_is_named_and_skipped_only_on_request(write, name, content, message):
    path, skipped = write(name, content), []
    with pytest.raises(HybridError, match=message):
        list(read_texts(path))
    assert list(read_texts(path, on_broken=skipped.append)) == ["one", "two"]
    assert len(skipped) == 1 and message in skipped[0]


def test_a_misspelt_column_gets_the_nearest_name(write):
    with pytest.raises(HybridError, match="did you mean 'abstract'"):
        list(read_texts(write("a.jsonl", '{"title": "t", "Abstract": "a"}'), column="abstact"))


def test_the_encoding_can_be_named(write, monkeypatch):
    russian = write("ru.txt", "Привет, мир".encode("cp1251"))
    assert list(read_texts(russian, encoding="cp1251")) == ["Привет, мир"]
    assert list(read_texts(russian, encoding="koi8-r")) == ["оПХБЕР, ЛХП"]
    with pytest.raises(HybridError, match="'klingon' is not a known encoding"):
        list(read_texts(russian, encoding="klingon"))

    monkeypatch.setattr(charset, "SAMPLE_BYTES", 100)
    with pytest.raises(HybridError, match=r"is not all utf-8.*encoding="):
        list(read_texts(write("late.txt", b"plain words\n" * 20 + "café\n".encode("cp1252"))))


def test_an_endless_line_is_refused(write, monkeypatch):
    monkeypatch.setattr(tables, "LONGEST_LINE", 20)
    with pytest.raises(HybridError, match="line 2 has over 20 characters"):
        list(read_texts(write("a.txt", "short\n" + "x" * 50)))


def test_records(write):
    path = write("a.csv", 'Reviews\nLabel; Text ;extra\ngood;"one;\ntwo";x\nbad;three;y\n')
    records = list(read_records(path, ["text", "label"], optional=["extra", "absent"]))
    assert records == [
        {"text": "one;\ntwo", "label": "good", "extra": "x"},
        {"text": "three", "label": "bad", "extra": "y"},
    ]
    assert records[1].place.endswith("a.csv, line 5")
    assert list(read_records(write("a.jsonl", '{"Tags": [1, 2], "n": 0}'), ["tags"])) == [{"tags": [1, 2]}]
    with pytest.raises(HybridError, match="names the columns text, score"):
        list(read_records(path, ["text", "score"]))
    with pytest.raises(HybridError, match="2 columns called 'text'"):
        list(read_records(write("b.csv", "text,text\na,b"), ["text"]))
    with pytest.raises(HybridError, match=r"should be a \.jsonl"):
        list(read_records(write("a.txt", "text"), ["text"]))


def test_an_item_of_an_array_is_named_by_its_line(write):
    path = write("a.json", ' \n[\n  {"text": "a\\n[,"},\n\n  {\n"text": "b"\n} , {"text": "c"}]')
    places = [record.place.removeprefix(f"{path}, ") for record in read_records(path, ["text"])]
    assert places == ["line 3, item 1", "line 5, item 2", "line 7, item 3"]


def test_numbered_lines_and_whole_documents(write):
    assert list(read_lines(write("a.conll", "Zoë B-PER\r\n\r\nran O".encode("utf-16")))) == [
        (1, "Zoë B-PER"),
        (2, ""),
        (3, "ran O"),
    ]
    assert read_json(write("a.json", '{\r"data": ["café"]}'.encode("utf-8-sig"))) == {"data": ["café"]}
    with pytest.raises(HybridError, match=r"b\.json is not valid JSON.*line 2"):
        read_json(write("b.json", '{"data":\n}'))
