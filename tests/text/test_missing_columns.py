import pytest

from hybrid.errors import HybridError
from hybrid.finetuning.rows import read_rows
from hybrid.text.broken import refuse
from hybrid.text.files import read_records
from hybrid.text.tables import MissingColumnError


@pytest.mark.parametrize("on_broken", [None, refuse])
@pytest.mark.parametrize(("name", "content"), [("a.csv", "text\nhello\n"), ("a.jsonl", '{"text": "hello"}\n')])
def test_a_missing_column_has_its_own_error(tmp_path, name, content, on_broken):
    (tmp_path / name).write_text(content)
    with pytest.raises(MissingColumnError, match="label"):
        list(read_records(tmp_path / name, ["text", "label"], on_broken=on_broken))


def test_so_has_one_in_rows_from_python_and_it_keeps_the_cure():
    with pytest.raises(MissingColumnError, match=r"Row 1 has no column 'label'.*skip_broken=True"):
        list(read_rows([{"text": "hello"}], {"label": "label"}, dict, None, refuse))


def test_another_fault_is_not_a_missing_column(tmp_path):
    (tmp_path / "has no column.jsonl").write_text("{\n")
    with pytest.raises(HybridError) as refusal:
        list(read_records(tmp_path / "has no column.jsonl", ["text"], on_broken=refuse))
    assert not isinstance(refusal.value, MissingColumnError)
