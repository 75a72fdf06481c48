import pytest
from check_kinds import LIMIT, main

CLASSES = "class Encoder(Bundle): ...\nclass MaskedLM(Encoder): ...\n"
ASKING = [
    "isinstance(x, int | MaskedLM)",
    "type(x) is Encoder",
    "model.bundle.kind in ('encoder', 'aligned')",
    "hasattr(bundle.network, 'head')",
    "config['model_type'] == 't5'",
    "network.config.norm == 'rms'",
]


@pytest.mark.parametrize("line", ASKING)
def test_one_line_too_many_fails(line, tmp_path):
    harmless = CLASSES + "bundle.writes\npiece.kind == 'fill'\nisinstance(x, Bundle)\n"
    (tmp_path / "a.py").write_text(harmless + f"{line}\n" * LIMIT)
    main(tmp_path)
    (tmp_path / "b.py").write_text(line)
    with pytest.raises(SystemExit, match=r"b\.py:1"):
        main(tmp_path)
