import pytest
import torch

from hybrid_kernels.attention import tiles
from hybrid_kernels.attention.tiles import Tile

NAME = "sm90/16bit/64/forward"


@pytest.mark.parametrize(("capability", "generation"), [(80, "sm80"), (86, "sm89"), (90, "sm90"), (120, "sm89")])
def test_every_gpu_has_entries(capability, generation, monkeypatch):
    monkeypatch.setattr(tiles, "capability", lambda device: capability)
    for dtype, size, row in ((torch.bfloat16, 40, "16bit/64"), (torch.float32, 80, "32bit/128")):
        name = tiles.entry("dq", torch.device("cpu"), dtype, size)
        assert name == f"{generation}/{row}/dq"
        assert name in tiles.TABLE


def test_an_override_beats_a_saved_file_which_beats_the_table(tmp_path, monkeypatch):
    tiles.save(tmp_path / "tiles.json", {NAME: Tile(32, 16, 2, 1)})
    monkeypatch.setenv(tiles.VARIABLE, str(tmp_path / "tiles.json"))
    with tiles.override({NAME: Tile(16, 32, 1, 2)}):
        assert tiles.lookup(NAME) == (16, 32, 1, 2)
    assert tiles.lookup(NAME) == (32, 16, 2, 1)
    assert tiles.lookup("sm80/16bit/64/dq") == tiles.TABLE["sm80/16bit/64/dq"]


@pytest.mark.parametrize(
    "text", [None, "[", "[]", '{"sm91": {}}', f'{{"{NAME}": {{"queries": 48, "keys": 64, "warps": 4, "stages": 2}}}}']
)
def test_a_wrong_file_is_named(text, tmp_path, monkeypatch):
    if text is not None:
        (tmp_path / "tiles.json").write_text(text)
    monkeypatch.setenv(tiles.VARIABLE, str(tmp_path / "tiles.json"))
    with pytest.raises(ValueError, match=r"HYBRID_KERNELS_TILES names .*tiles\.json"):
        tiles.lookup(NAME)
