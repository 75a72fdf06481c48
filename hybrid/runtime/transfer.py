"""Send a few numbers to a device without waiting for the work that is queued there."""

from collections.abc import Sequence

import torch
from torch import Tensor


def send(values: Sequence | Tensor, device: torch.device, dtype: torch.dtype = torch.long) -> Tensor:
    """CUDA stages unpinned memory before the call returns, so the copy is safe. Other devices make no such promise."""
    return torch.as_tensor(values, dtype=dtype).to(device, non_blocking=device.type == "cuda")
