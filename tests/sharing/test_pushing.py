import huggingface_hub
import pytest
import torch
from typer.testing import CliRunner

import hybrid
from hybrid import HybridError
from hybrid.cli import app


def logprob(model):
    return model.score(" the object", given="A name").logprob


def test_an_adapter_goes_up_private_and_each_revision_comes_back(hub, monkeypatch):
    model = hybrid.pair("base/encoder", device="cpu")
    first, address = logprob(model), model.push_to_hub("mine")
    files = hub["me/mine"].files()
    assert hub["me/mine"].private and set(files) == {
        ".gitattributes",
        "README.md",
        "hybrid.json",
        "adapter.safetensors",
    }
    card = huggingface_hub.ModelCard(files["README.md"].decode())
    assert card.data.base_model == ["base/encoder"] and 'hybrid.load("me/mine")' in card.text

    with torch.no_grad():
        model.network.decoder.query += 0.5
    model.push_to_hub("me/mine")
    assert logprob(hybrid.load("me/mine", "cpu")) == logprob(model) != first
    assert logprob(hybrid.load("me/mine", "cpu", revision=address.rpartition("/")[2])) == first
    with pytest.raises(HybridError, match="no-such-tag"):
        hybrid.load("me/mine", revision="no-such-tag")

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert logprob(hybrid.load("me/mine", "cpu")) == logprob(model)


def test_a_second_push_removes_only_the_earlier_models_files_and_keeps_an_edited_card(hub):
    model = hybrid.pair("base/encoder", device="cpu")
    model.push_to_hub("me/mine", standalone=True)
    assert "encoder/model.safetensors" in hub["me/mine"].files()
    edited = hub["me/mine"].files()["README.md"].replace(b"## Use", b"## My notes")
    hub["me/mine"].commit(hub["me/mine"].files() | {"README.md": edited, "LICENSE": b"mine"})
    model.push_to_hub("me/mine")
    files = hub["me/mine"].files()
    assert set(files) == {".gitattributes", "README.md", "LICENSE", "hybrid.json", "adapter.safetensors"}
    assert files["README.md"] == edited


def test_nothing_is_published_or_replaced_unasked(hub, open_tiny):
    model = open_tiny("t5")
    model.push_to_hub("me/open", private=False)
    before = {name: dict(repository.commits) for name, repository in hub.items()}
    for name, settings, message in [
        ("me/open", {}, "is public, so nothing was uploaded"),
        ("base/encoder", {"private": False}, "no model that Hybrid saved"),
        ("me/new", {"token": "hf_wrong"}, "hf auth login"),
        ("not a name", {}, "user/name"),
    ]:
        with pytest.raises(HybridError, match=message):
            model.push_to_hub(name, **settings)
    assert not hub["me/open"].private and {name: each.commits for name, each in hub.items()} == before


@pytest.mark.parametrize("name", ["bert+gpt2", "modernbert+llama"])
def test_the_command_pushes_a_folder_with_its_owners_card(hub, open_tiny, tmp_path, name):
    model = open_tiny(name)
    model.save(tmp_path / "saved")
    (tmp_path / "saved/README.md").write_text("# Mine\n")
    (tmp_path / "saved/corpus.txt").write_text("private")
    result = CliRunner().invoke(app, ["push", str(tmp_path / "saved"), "me/mine"], catch_exceptions=False)
    assert "/me/mine/commit/" in result.stdout and hub["me/mine"].private
    assert hub["me/mine"].files()["README.md"] == b"# Mine\n" and "corpus.txt" not in hub["me/mine"].files()
    assert logprob(hybrid.load("me/mine", "cpu")) == pytest.approx(logprob(model), abs=1e-5)
