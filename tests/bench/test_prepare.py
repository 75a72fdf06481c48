import pytest

from hybrid.bench import main


@pytest.mark.slow
def test_there_is_a_row_for_each_size(tiny, capsys):
    main(["prepare", "--megabytes", "0.1", "0.3", "--model", str(tiny("t5"))])
    small, large = (int(row.split("|")[2].replace(",", "")) for row in capsys.readouterr().out.splitlines()[-2:])
    assert large / small == pytest.approx(3, rel=0.1)
