"""A pairing's frozen halves stay in the hub's files, in the type that they are stored in."""

import copy
import os
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import hybrid
from hybrid.runtime.digests import digest, release
from hybrid.runtime.mapping import MappedFile, is_mapped
from hybrid.storage import frozen
from hybrid.storage.tensors import read_tensors

NAMES = "tiny/modernbert", "tiny/llama"
TEXT, GIVEN = " is bound to the object", "The name"
CORPUS = ["A class is an object that holds names. Each statement in the block is run in turn."] * 24
TRAINING = {"steps": 3, "batch_tokens": 64, "warmup": 0, "quiet": True}


@pytest.fixture
def hub(tiny, tmp_path, monkeypatch):
    """The folders of `tiny/modernbert` and `tiny/llama` in an offline hub cache. They are stored in bfloat16."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setenv("HYBRID_CACHE", str(tmp_path / "cache"))
    folders = []
    for family in "modernbert", "llama":
        repository = tmp_path / "hub" / f"models--tiny--{family}"
        folders.append(shutil.copytree(tiny(family), repository / "snapshots" / ("a" * 40)))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text("a" * 40)
        file = folders[-1] / "model.safetensors"
        save_file({name: each.bfloat16() for name, each in load_file(file).items()}, file, {"format": "pt"})
    return folders


@pytest.fixture
def both(hub):
    """The same pairing twice: mapped, and copied into float32 as local folders are."""
    return hybrid.pair(*NAMES, device="cpu"), hybrid.pair(*hub, device="cpu")


def test_only_what_trains_is_in_float32_and_nothing_is_copied_to_the_cache(both, tmp_path):
    both[0].save(tmp_path / "saved")
    for model in both[0], hybrid.load(tmp_path / "saved", "cpu"):
        for name, weight in model.network.named_parameters():
            matrix = weight.dim() == 2 and not weight.requires_grad
            assert weight.dtype == (torch.bfloat16 if matrix else torch.float32), name
            # A Llama's queries, keys and values lie apart in its file, and have to be joined.
            assert is_mapped(weight) == (matrix and not (name.startswith("causal.") and "qkv" in name)), name
    assert {file.suffix for file in (tmp_path / "cache").glob("*/*/*")} == {"", ".json"}


@pytest.mark.parametrize("backend", ["auto", "sdpa"])
def test_results_in_float32_are_transformers(backend, hub):
    model = hybrid.pair(*NAMES, device="cpu", backend=backend)
    stock = transformers.AutoModelForCausalLM.from_pretrained(hub[1], dtype=torch.float32)
    given, whole = model.bundle.causal_half().tokenizer.encode([GIVEN, GIVEN + TEXT])
    labels = torch.tensor([[-100] * len(given) + whole[len(given) :]])
    expected = -stock(torch.tensor([whole]), labels=labels).loss.item() * (len(whole) - len(given))
    assert model.score(TEXT, GIVEN).logprob == pytest.approx(expected, abs=1e-3)
    assert torch.equal(model.embed(TEXT), hybrid.load(hub[0], "cpu", backend=backend).embed(TEXT))


@pytest.mark.parametrize("train", ["lora", "all"])
def test_it_trains_saves_and_resumes_as_a_copy_in_float32_does(train, both, hub, tmp_path):
    files, again = [file.read_bytes() for file in hub[1].iterdir()], copy.deepcopy(both[0])
    runs = [hybrid.pretrain(each, CORPUS, out=tmp_path / str(id(each)), train=train, **TRAINING) for each in both]
    assert runs[0].losses == pytest.approx(runs[1].losses, abs=1e-4)
    hybrid.pretrain(again, CORPUS, out=runs[0].folder, train=train, **TRAINING)
    for model in again, hybrid.load(runs[0].folder, "cpu"):
        assert model.score(TEXT, GIVEN) == both[0].score(TEXT, GIVEN)
    assert [file.read_bytes() for file in hub[1].iterdir()] == files


def test_backward_keeps_no_wide_copy_of_a_weight(both):
    linear, kept = both[0].network.causal.decoder.blocks[0].mlp.up, []
    x = torch.randn(3, linear.in_features, requires_grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each.dtype) or each, lambda each: each):
        linear(x).sum().backward()
    assert kept == [torch.bfloat16]
    torch.testing.assert_close(x.grad[0], linear.weight.float().sum(0))


def test_releasing_a_weight_never_undoes_a_write(tmp_path, both):
    weight = both[0].network.causal.decoder.tokens.weight
    before, healthy = weight.clone(), digest(weight)
    release(weight)
    assert torch.equal(weight, before)
    weight.data[200, 1] = 7  # which neither its version nor its sample shows
    release(weight)
    assert weight[200, 1] == 7 and digest(weight) != healthy


def test_no_graph_is_made_from_a_file_that_rotted_after_its_first_reading(both, hub):
    file = hub[1] / "model.safetensors"
    times, name = file.stat(), "model.layers.0.mlp.down_proj.weight"
    at = file.read_bytes().index(load_file(file)[name].view(torch.uint8).numpy().tobytes())
    with file.open("r+b") as content:
        content.seek(at + 2)
        content.write(bytes(40))
    os.utime(file, ns=(times.st_atime_ns, times.st_mtime_ns))
    with pytest.raises(hybrid.HybridError, match="download it again"):
        hybrid.pair(*NAMES, device="cpu").generate(GIVEN)


def test_a_file_is_mapped_as_safetensors_reads_it(tmp_path):
    tensors = {"empty": torch.ones(0, 3), "scalar": torch.tensor(2), "flags": torch.tensor([True, False, True])}
    save_file(tensors | {"half": torch.randn(5, 3).half()}, file := tmp_path / "model.safetensors")
    torch.testing.assert_close(read_tensors(file), load_file(file), atol=0, rtol=0)
    (odd := tmp_path / "odd").write_bytes(b"x" + torch.tensor([1.5, 2]).numpy().tobytes())
    assert MappedFile(odd).tensor(1, torch.float32, [2]).tolist() == [1.5, 2]


def test_a_tokenizers_description_changes_only_with_the_format(open_tiny):
    """If this fails, raise `frozen.FORMAT`, so that no cached description is misread."""
    keys = "chat_tokens cleans_up_spaces eos mask max_length pad pair pair_types sentinels single size spec special"
    keys += " truncation_side unk"
    assert (frozen.FORMAT, sorted(open_tiny("llama").bundle.tokenizer.description)) == (2, keys.split())
