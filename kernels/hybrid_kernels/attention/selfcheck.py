"""What `backend="auto"` runs before it trusts the attention kernels on a GPU."""

import torch
from torch import Tensor

from hybrid_kernels.attention import Mask, RelativeBias, attention

KEYS = 330  # enough for tiles that are skipped, partial and full, and both near and far from the diagonal
TOLERANCE = 0.03  # of a result's norm: several times bf16's rounding, and far below what a wrong tile does


def check_attention(device: torch.device) -> None:
    """A training call with every feature, and a decoding call, against the reference."""
    documents = Mask.from_cu_seqlens(torch.tensor([0, 300, 325], device=device), KEYS)
    _compare(device, KEYS, documents, dropout=0.1, train=True)
    _compare(device, 2, Mask.causal(2, KEYS, device), dropout=0.0, train=False)


def _compare(device: torch.device, queries: int, mask: Mask, dropout: float, train: bool) -> None:
    generator = torch.Generator().manual_seed(0)
    dtype = torch.bfloat16 if device.type == "cuda" else torch.float16  # the interpreter's bf16 products are wrong

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device="cpu", dtype=torch.float32).to(device, dtype)

    inputs = [random(1, 2, length, 64) for length in (queries, KEYS, KEYS)] + [random(32, 2)]
    q, k, v, table = (x.requires_grad_(train) for x in inputs)
    dout = random(*q.shape)
    results = []
    for backend in ("triton", "reference"):
        with torch.random.fork_rng([device] if device.type == "cuda" else []):  # the same dropout for both
            out = attention(q, k, v, mask, RelativeBias(table), dropout=dropout, backend=backend)
        results.append([out, *torch.autograd.grad(out, inputs, dout)] if train else [out])
    for name, ours, expected in zip(("output", "dq", "dk", "dv", "bias gradient"), *results, strict=False):
        error = ((ours - expected).float().norm() / expected.float().norm()).item()
        if not error < TOLERANCE:
            raise RuntimeError(f"attention's {name} for {queries} queries is off by {error:.1e} of its norm")
