"""Every saved model says what it is, how to use it and how it was made."""

import json
import re
import shutil

import pytest
import torch
from huggingface_hub import ModelCard
from transformers import AutoModel, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

import hybrid
from hybrid.finetuning.classify import add_head
from hybrid.kinds.bundle import Tuning
from hybrid.kinds.encoder import encoder_of
from hybrid.nn.lora import add_lora
from hybrid.training.corpus import python_docs


def run_snippet(folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec(re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)[1], {})


@pytest.mark.parametrize("name", ["bert", "t5", "gpt2", "t5-encoder", "modernbert+llama", "classify", "tag", "answer"])
def test_the_snippet_runs(open_tiny, tmp_path, monkeypatch, capsys, name):
    if name in ("classify", "tag", "answer"):
        model = hybrid.Model(add_head(encoder_of(open_tiny("bert").bundle), name, ["O", "B-X"], 0))
        model.bundle.tuning = Tuning(["premise", "hypothesis"])
    else:
        model = open_tiny(name)
    model.save(tmp_path / "saved")
    capsys.readouterr()
    run_snippet(tmp_path / "saved", monkeypatch)
    assert capsys.readouterr().out


def test_a_card_has_every_runs_recipe_and_figures_and_no_text_or_path(hub, tmp_path, monkeypatch):
    monkeypatch.setattr("hybrid.training.loop.plot", lambda *_: None)
    (corpus := tmp_path / "secret-notes.txt").write_text("\n".join(f"Zebulon {text}" for text in python_docs()[:40]))
    model, settings = hybrid.pair("base/encoder", device="cpu"), {"out": tmp_path / "run", "steps": 3, "lr": 0.004}
    settings |= {"batch_tokens": 64, "max_length": 32}
    hybrid.pretrain(model, corpus, callbacks=[lambda metrics: metrics["step"] == 1], **settings)
    assert "| steps | 1 of 3 |" in (tmp_path / "run/model/README.md").read_text()
    run = hybrid.pretrain(model, corpus, **settings)
    rows = [{"text": f"Zebulon {n}", "label": "ab"[n % 2]} for n in range(20)]
    tuned = hybrid.finetune(hybrid.load(run.folder, "cpu"), rows, "classify", out=tmp_path / "tuned", steps=1)
    tuned.save(tmp_path / "saved")

    card = ModelCard.load(tmp_path / "saved/README.md")
    assert (card.data.base_model, card.data.pipeline_tag) == (["base/encoder"], "text-classification")
    assert re.findall("## Run .*", card.text) == ["## Run 1: pretraining", "## Run 2: fine-tuning to classify"]
    assert "| steps | 3 |" in card.text and "| lr | `0.004` |" in card.text
    assert f"{run.held_out[0]:.3f} at the start, and {run.held_out[3]:.3f} at step 3" in card.text
    assert f"| accuracy | {tuned.metrics['accuracy']:.1f} |" in card.text
    for file in "README.md", "hybrid.json":
        assert not re.search(f"Zebulon|secret|{re.escape(str(tmp_path))}", (tmp_path / "saved" / file).read_text())


def test_no_folder_of_a_standalone_pairing_passes_for_another_model(hub, tiny, tmp_path):
    files = {file.name: file.read_bytes() for file in tiny("llama").iterdir()}
    hub["base/causal"] = type(hub["base/encoder"])(private=False)
    hub["base/causal"].commit(files)
    model, folder = hybrid.pair("base/encoder", "base/causal", device="cpu"), tmp_path / "saved"
    given, rest = "Each statement in the block", " is run in turn."
    untrained = model.score(rest, given).logprob
    add_lora(model.network.causal, 8)
    with torch.no_grad():
        for name, weight in model.network.causal.named_parameters():
            weight += 0.1 * torch.randn_like(weight) * name.endswith("lora_up")
    trained = model.score(rest, given).logprob
    model.save(folder, standalone=True)

    with pytest.raises((OSError, ValueError)):
        AutoModel.from_pretrained(folder)
    assert type(AutoModelForMaskedLM.from_pretrained(folder / "encoder")).__name__ == "ModernBertForMaskedLM"
    assert "`encoder/`, its bare encoder" in (folder / "README.md").read_text()
    tokenizer = AutoTokenizer.from_pretrained(folder / "causal")
    tokens, start = tokenizer(given + rest, return_tensors="pt").input_ids, len(tokenizer(given).input_ids)
    logprobs = AutoModelForCausalLM.from_pretrained(folder / "causal")(tokens).logits[0, :-1].log_softmax(1)
    assert logprobs.gather(1, tokens[0, 1:, None])[start - 1 :].sum().item() == pytest.approx(trained, abs=1e-3)
    assert hybrid.load(folder, "cpu").score(rest, given).logprob == pytest.approx(trained, abs=1e-4)
    assert abs(trained - untrained) > 0.1 and model.score(rest, given).logprob == trained


@pytest.mark.parametrize("decoder", [None, "aligned", "gpt2", "llama"])
def test_no_saved_file_names_a_local_folder(tiny, tmp_path, decoder):
    folders = {
        family: shutil.copytree(tiny(family), tmp_path / f"secret-{family}") for family in ("bert", "gpt2", "llama")
    }
    for folder in folders.values():  # as transformers 4 saved them
        for file, key in ("config.json", "_name_or_path"), ("tokenizer_config.json", "name_or_path"):
            (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | {key: str(folder)}))
    encoder = hybrid.load(folders["bert"], "cpu")
    model = hybrid.pair(encoder, folders.get(decoder, decoder), device="cpu") if decoder else encoder
    model.save(tmp_path / "saved")
    assert [file.name for file in (tmp_path / "saved").rglob("*.*") if b"secret-" in file.read_bytes()] == []


def test_a_card_that_was_edited_is_never_replaced(open_tiny, tmp_path):
    card = tmp_path / "saved/README.md"
    open_tiny("t5").save(card.parent)
    card.write_bytes(card.read_bytes().replace(b"\n", b"\r\n"))
    open_tiny("gpt2").save(card.parent)
    assert "generate(" in card.read_text()
    card.write_text(edited := card.read_text().replace("## Limits", "## My limits"))
    for _ in range(2):
        open_tiny("t5").save(card.parent)
        assert card.read_text() == edited
