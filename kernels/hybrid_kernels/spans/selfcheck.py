"""What `backend="auto"` runs before it trusts the span kernels on a GPU."""

import torch


def check_spans(device: torch.device) -> None:
    from hybrid_kernels.spans import corrupt_documents, corrupt_spans

    tokens = torch.arange(2, 2602, device=device).view(2, 1300)
    lengths = torch.tensor([[1100, 0, 150], [1, 70, 2]], device=device)
    for word_starts in (None, tokens % 3 > 0):
        ours, expected = (
            corrupt_spans(tokens, lengths, seed=2**40 + 1, backend=backend, word_starts=word_starts)
            for backend in ("triton", "reference")
        )
        if not all(map(torch.equal, ours, expected)):
            raise RuntimeError("the span kernels' sources and targets differ from the reference's")

    documents, seeds = [range(2, 2 + length) for length in (1100, 0, 70, 1, 2)], range(2**40, 2**40 + 5)
    ours, expected = (
        corrupt_documents(documents, seeds, range(5000, 5100), opening=[0], device=device, backend=backend)
        for backend in ("triton", "reference")
    )
    if not all(map(torch.equal, ours, expected)):
        raise RuntimeError("the span kernels' packed sources and targets differ from the reference's")
