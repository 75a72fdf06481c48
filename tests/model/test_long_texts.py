"""The memory that a long text takes is linear in its length: nothing holds a value for each pair of its tokens."""

import weakref

import pytest
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode

import hybrid
from hybrid.kinds.autoregressive import session
from hybrid.nn.rows import Rows

SENTENCE = "The name is bound to the class. "


class PeakMemory(TorchDispatchMode):
    """The most bytes that the tensors made inside it held at once. The engine's masks are among them."""

    def __init__(self):
        super().__init__()
        self.live, self.peak = weakref.WeakSet(), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.untyped_storage().nbytes() > 2**14:
            self.live.add(result.untyped_storage())
            self.peak = max(self.peak, sum(storage.nbytes() for storage in self.live))
        return result


def growth(model, call):
    """The peak memory of `call` for 4,000 tokens, over that for 2,000."""
    peaks, size = [], len(model.bundle.tokenizer.spellings(SENTENCE * 10)) / 10
    call(SENTENCE)
    for tokens in 2000, 4000:
        model.bundle.runtime().prompts.clear()  # or the last call's prompt would be counted
        with PeakMemory() as memory:
            call(SENTENCE * round(tokens / size))
        peaks.append(memory.peak)
    return peaks[1] / peaks[0]


@pytest.mark.parametrize("backend", ["auto", "sdpa"])
def test_a_t5_fill(open_tiny, backend):
    model = open_tiny("t5", backend)
    assert 1.5 < growth(model, lambda text: model.fill(text + "It is ___.", max_tokens=2)) < 2.3


@pytest.mark.parametrize(("family", "backend"), [("modernbert", "auto"), ("llama", "auto"), ("llama", "sdpa")])
def test_an_encoders_text_and_a_causal_prompt(tiny, tmp_path, family, backend):
    auto = transformers.AutoModelForCausalLM if family == "llama" else transformers.AutoModelForMaskedLM
    auto.from_pretrained(tiny(family), max_position_embeddings=8192).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny(family)).save_pretrained(tmp_path)
    model = hybrid.load(tmp_path, device="cpu", backend=backend)
    write = model.generate if family == "llama" else model.fill
    assert 1.5 < growth(model, lambda text: write(text + "It is ___.", max_tokens=1)) < 2.3


def test_a_long_text_is_encoded_as_transformers_does_it(tiny, open_tiny):
    tokens = torch.randint(3, 400, (1, 1300), generator=torch.Generator().manual_seed(0))
    model = open_tiny("t5")
    with torch.inference_mode():
        expected = transformers.T5EncoderModel.from_pretrained(tiny("t5"))(tokens).last_hidden_state
        found = model.network.eval().encoder.read(Rows.padded(tokens.tolist(), tokens.device)).hidden
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("family", "backend"), [("bart", "auto"), ("llama", "sdpa")])
def test_a_prefix_read_in_parts_is_continued_alike(open_tiny, monkeypatch, family, backend):
    model, prompts = open_tiny(family, backend), [SENTENCE * 3, SENTENCE, "The"]
    settings = {"beams": 2, "max_tokens": 6, "mode": "continue"}
    whole = model.generate(prompts, **settings)
    monkeypatch.setattr(session, "PREFILL", 4)
    assert model.generate(prompts, **settings) == whole
