"""transformers' models as peers: loading them, padding their batches, and training them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from hybrid.nn.network import IGNORED
from hybrid.objectives import Example


def silence() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def load(name: str, device: torch.device | str, **options: Any) -> Any:
    """A model that writes, ready for inference."""
    seq2seq = transformers.AutoConfig.from_pretrained(name).is_encoder_decoder
    auto = transformers.AutoModelForSeq2SeqLM if seq2seq else transformers.AutoModelForCausalLM
    return aligned(auto.from_pretrained(name, **options).to(device))


def aligned(model: Any) -> Any:
    """The model in eval mode, with its weights aligned in memory as ours are. A mapped file's may not be."""
    for weight in model.parameters():
        weight.data = weight.data.clone()
    return model.eval()


def pad(examples: Sequence[Example], device: torch.device, token: int = 0, multiple: int = 1) -> dict[str, Tensor]:
    """The arguments of transformers' forward pass, with both lengths padded to a `multiple`."""

    def padded(runs: Sequence[list[int]], value: int) -> Tensor:
        rows = pad_sequence([torch.tensor(run) for run in runs], batch_first=True, padding_value=value)
        return F.pad(rows, (0, -rows.shape[1] % multiple), value=value).to(device)

    sources, targets = zip(*examples, strict=True)
    mask = padded([[1] * len(source) for source in sources], 0)
    return {"input_ids": padded(sources, token), "labels": padded(targets, IGNORED), "attention_mask": mask}


def autocast(device: torch.device, dtype: str) -> torch.autocast:
    return torch.autocast(device.type, getattr(torch, dtype), enabled=dtype != "float32")


def train_step(loss: Callable[[], Tensor], optimizer: torch.optim.Optimizer, dtype: str) -> None:
    """The usual step: mixed precision, and the gradient clipped to a norm of 1."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]
    with autocast(weights[0].device, dtype):
        value = loss()
    value.backward()
    torch.nn.utils.clip_grad_norm_(weights, 1.0)
    optimizer.step()
    optimizer.zero_grad()
