"""What `export` writes gives our logits in transformers, in PEFT and in llama.cpp."""

import json
import shutil
import subprocess
import sys
import warnings

import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file

import hybrid
from hybrid import HybridError
from hybrid.cli import main
from hybrid.finetuning.classify import add_head
from hybrid.nn.lora import add_lora
from hybrid.storage.exporting import export_bundle

SMOLLM = "HuggingFaceTB/SmolLM2-135M"
TOKENS = torch.arange(10, 22)
AUTO = dict.fromkeys(("llama", "gpt2"), "CausalLM") | dict.fromkeys(("t5", "bart"), "Seq2SeqLM")


def runnable(bundle):
    return bundle.causal_half() or bundle


@torch.no_grad()
def with_lora(bundle, rank=8, size=0.1):
    """As if it had been trained."""
    network, generator = runnable(bundle).network, torch.Generator().manual_seed(rank)
    add_lora(network, rank)
    for name, weight in network.named_parameters():
        if name.endswith("lora_up"):
            weight += size * torch.randn(weight.shape, generator=generator)
    return bundle


@torch.no_grad()
def our_logits(bundle, tokens=TOKENS):
    part, length = runnable(bundle), torch.tensor([len(tokens)])
    if part.writes and not part.cross_attends:
        hidden = part.network.predict(tokens[:1], length * 0 + 1, tokens.roll(-1), length)
    else:
        hidden = part.network.predict(tokens, length, tokens, length)
    return part.network.head(hidden)


@torch.no_grad()
def their_logits(model):
    labels = {"labels": TOKENS[None]} if model.config.is_encoder_decoder else {}
    return model(input_ids=TOKENS[None], **labels).logits[0]


def opened(folder, kind):
    model, report = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(folder, output_loading_info=True)
    assert not [name for names in report.values() for name in names if ".pooler." not in name]  # which nothing reads
    return model


@pytest.mark.parametrize(
    ("name", "kind"),
    [("modernbert+llama", "CausalLM"), ("t5", "Seq2SeqLM"), ("bert", "MaskedLM"), ("roberta+cross", "Seq2SeqLM")],
)
def test_transformers_gives_the_logits_of_the_trained_model(open_tiny, tmp_path, name, kind):
    bundle = open_tiny(name).bundle
    untrained = our_logits(bundle)
    export_bundle(with_lora(bundle), tmp_path)
    assert (our_logits(bundle) - untrained).abs().max() > 0.1
    torch.testing.assert_close(their_logits(opened(tmp_path, kind)), our_logits(bundle), atol=1e-4, rtol=0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert [tokenizer("A name", add_special_tokens=False).input_ids] == runnable(bundle).tokenizer.encode(["A name"])


@pytest.mark.parametrize("name", ["modernbert+llama", "gpt2", "t5", "bart", "bert", "modernbert"])
def test_peft_and_hybrid_give_the_logits_of_a_lora_even_one_that_was_merged(open_tiny, tiny, tmp_path, name):
    bundle, family = with_lora(open_tiny(name).bundle, rank=3), name.split("+")[-1]
    runnable(bundle).merge_lora()
    with_lora(bundle, rank=2)  # as a second run would
    assert "rank 5" in export_bundle(bundle, tmp_path, "peft", base=tiny(family))
    base = opened(tiny(family), AUTO.get(family, "MaskedLM"))
    with warnings.catch_warnings(action="error", category=UserWarning):  # as for a missing tensor
        adapted = peft.PeftModel.from_pretrained(base, tmp_path)
    for logits in their_logits(adapted), our_logits(hybrid.load(tmp_path, "cpu").bundle):
        torch.testing.assert_close(logits, our_logits(bundle), atol=1e-4, rtol=0)


def test_what_no_lora_can_hold_is_refused_and_leaves_no_folder(open_tiny, tiny, tmp_path):
    def refusal(bundle, base):
        with pytest.raises(HybridError) as error:
            export_bundle(bundle, tmp_path / "out", "peft", base=base and tiny(base))
        assert not list(tmp_path.iterdir())
        return str(error.value)

    bundle = open_tiny("llama").bundle
    assert "would be empty" in refusal(bundle, "llama")
    assert "base=" in refusal(with_lora(bundle), None)
    assert "another architecture" in refusal(bundle, "gpt2")
    bundle.network.decoder.final_norm.weight.data += 1e-4
    assert "model.norm.weight differs" in refusal(bundle, "llama")
    assert "a task's head" in refusal(add_head(open_tiny("bert").bundle, "classify", ["a", "b"], 0), "bert")


def test_it_says_what_was_left_behind(open_tiny, tmp_path):
    guided = open_tiny("modernbert+llama").bundle
    guided.heads = {"proofread.suspect.bias": torch.ones(())}
    report = export_bundle(guided, tmp_path / "guided")
    assert "Left behind: the encoder, its adapter and the gate" in report and "heads of proofread" in report
    assert report.splitlines()[1] in (tmp_path / "guided/README.md").read_text()

    assert "Left behind: the decoder's adapter" in export_bundle(open_tiny("bert+aligned").bundle, tmp_path / "aligned")
    opened(tmp_path / "aligned", "MaskedLM")

    def classifier(family):
        return export_bundle(add_head(open_tiny(family).bundle, "classify", ["a", "b"], 0), tmp_path / family)

    assert "Left behind: nothing" in classifier("bert") and "Left behind: its head" in classifier("t5")
    assert opened(tmp_path / "bert", "SequenceClassification").config.id2label == {0: "a", 1: "b"}


def test_the_command_rounds_only_if_asked_and_replaces_nothing(open_tiny, tmp_path, monkeypatch, capsys):
    def export(*arguments):
        monkeypatch.setattr(sys, "argv", ["hybrid", "export", *arguments])
        with pytest.raises(SystemExit) as exit:
            main()
        return exit.value.code, "".join(capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    hybrid.Model(with_lora(open_tiny("modernbert+llama").bundle)).save("mine")
    for dtype, flags in ("float32", []), ("bfloat16", ["--dtype", "bfloat16"]):
        status, said = export("mine", dtype, "--to", "transformers", *flags)
        assert status == 0 and f"Exported the causal half for transformers, in {dtype}" in said
        assert {each.dtype for each in load_file(f"{dtype}/model.safetensors").values()} == {getattr(torch, dtype)}
        assert json.loads((tmp_path / dtype / "config.json").read_text())["dtype"] == dtype

    before = sorted(tmp_path.rglob("*"))
    status, said = export("mine", "mine")
    assert status == 2 and "isn't an empty folder" in said and sorted(tmp_path.rglob("*")) == before


@pytest.mark.hub
@pytest.mark.slow
def test_llama_cpp_and_peft_run_the_causal_half_of_a_real_pairing(tiny, tmp_path):
    llama_cpp = pytest.importorskip("llama_cpp", reason="needs llama-cpp-python")
    if not (converter := shutil.which("convert_hf_to_gguf.py")):
        pytest.skip("needs a llama.cpp checkout on PATH, for its convert_hf_to_gguf.py")
    bundle, text = hybrid.pair(tiny("modernbert"), SMOLLM, device="cpu").bundle, "The server scrapes its metrics every"
    tokens = torch.tensor(bundle.causal_half().tokenizer.encode([text])[0])
    untrained = our_logits(bundle, tokens).log_softmax(1)
    ours = our_logits(with_lora(bundle, size=0.02), tokens).log_softmax(1)
    assert (ours - untrained).abs().max() > 1

    assert f"rank 8 in float32, over {SMOLLM}" in export_bundle(bundle, tmp_path / "lora", "peft")
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "lora", dtype=torch.float32)
    torch.testing.assert_close(adapted(tokens[None]).logits[0].log_softmax(1), ours, atol=1e-3, rtol=0)

    export_bundle(bundle, tmp_path / "whole")
    gguf = tmp_path / "whole.gguf"
    subprocess.run([sys.executable, converter, tmp_path / "whole", "--outfile", gguf, "--outtype", "f32"], check=True)
    model = llama_cpp.Llama(str(gguf), logits_all=True, n_threads=1, n_threads_batch=1, verbose=False)
    assert model.tokenize(text.encode()) == tokens.tolist()
    model.eval(tokens.tolist())
    theirs = torch.from_numpy(model.scores[: len(tokens)]).log_softmax(1)
    torch.testing.assert_close(theirs, ours, atol=0.1, rtol=0)  # its KV cache has 16 bits
