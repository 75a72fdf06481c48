"""What `backend="auto"` runs before it trusts the span kernels on a GPU."""

import torch


def check_spans(device: torch.device) -> None:
    from hybrid_kernels.spans import corrupt_spans

    tokens = torch.arange(2, 2602, device=device).view(2, 1300)
    lengths = torch.tensor([[1100, 0, 150], [1, 70, 2]], device=device)
    for word_starts in (None, tokens % 3 > 0):
        ours, expected = (
            corrupt_spans(tokens, lengths, seed=2**40 + 1, backend=backend, word_starts=word_starts)
            for backend in ("triton", "reference")
        )
        if not all(map(torch.equal, ours, expected)):
            raise RuntimeError("the span kernels' sources and targets differ from the reference's")
