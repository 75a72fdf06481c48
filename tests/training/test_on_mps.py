"""What Apple's GPUs need, on CPU tensors that claim to be there."""

import math
from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

import hybrid
from hybrid.runtime.transfer import send
from hybrid_kernels import Mask, RelativeBias, attention
from hybrid_kernels.attention import function
from hybrid_kernels.attention.sdpa import sdpa_attention


@pytest.fixture
def mps(monkeypatch):
    """Its SDPA takes a kernel with no dropout unless q, k or v needs a gradient (pytorch/pytorch#184126)."""
    sdpa = F.scaled_dot_product_attention

    def refusing(q, k, v, attn_mask=None, dropout_p=0.0, **options):
        if dropout_p and not (torch.is_grad_enabled() and any(x.requires_grad for x in (q, k, v))):
            raise NotImplementedError("scaled_dot_product_attention for MPS does not support dropout")
        return sdpa(q, k, v, attn_mask, dropout_p, **options)

    def attention_on_mps(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "is_cpu", False)
            patch.setattr(torch.Tensor, "is_mps", True)
            return sdpa_attention(*arguments)

    monkeypatch.setattr(F, "scaled_dot_product_attention", refusing)
    monkeypatch.setattr(function, "sdpa_attention", attention_on_mps)


def test_a_pairing_with_a_frozen_stack_trains_with_dropout(open_tiny, tmp_path, mps):
    model = open_tiny("bert+llama", "sdpa")
    before = {key: weight.clone() for key, weight in model.network.state_dict().items()}
    texts = [f"The name number {index} is bound to the class, and the class is bound to it." for index in range(40)]
    hybrid.pretrain(model, texts, out=tmp_path / "run", steps=2, dropout=0.1, eval_tokens=0, quiet=True)
    after = model.network.state_dict()
    assert all(weight.isfinite().all() for weight in after.values())
    assert any(not torch.equal(weight, after[key]) for key, weight in before.items())


def test_dropout_drops_its_share_and_scales_the_rest(mps):
    torch.manual_seed(0)
    q, k, v = torch.randn(1, 4, 64, 64), torch.randn(1, 2, 64, 64), torch.eye(64).expand(1, 2, 64, 64)
    mask, bias = Mask.causal(64), RelativeBias(torch.randn(32, 4))
    weights, dropped = attention(q, k, v, mask, bias, backend="reference"), attention(q, k, v, mask, bias, dropout=0.25)
    torch.testing.assert_close(dropped, weights.where(dropped != 0, 0) / 0.75)
    assert math.isclose((dropped[weights > 0] == 0).float().mean(), 0.25, abs_tol=0.02)


@pytest.mark.parametrize("device", ["cpu", "mps", "xpu", "cuda"])
def test_only_a_copy_to_cuda_does_not_block(monkeypatch, device):
    """Elsewhere a temporary may be freed before it is read (pytorch/pytorch#189690)."""
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, non_blocking=False: non_blocking)
    assert send([1, 2], torch.device(device)) == (device == "cuda")


def test_the_package_has_one_place_for_copies_that_do_not_block():
    package = Path(hybrid.__file__).parent
    places = [file for file in package.rglob("*.py") if "non_blocking" in file.read_text(encoding="utf-8")]
    assert places == [package / "runtime" / "transfer.py"]
