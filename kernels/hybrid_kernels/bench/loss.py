"""The output projection and cross-entropy, beside PyTorch's, eager and compiled."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from hybrid_kernels.bench.command import Benchmark, ByDevice, Option, kernel_options, users_functions
from hybrid_kernels.bench.harness import TOLERANCES, TRAINING, Case, Pass, ours_backend, relative_error
from hybrid_kernels.bench.records import OURS
from hybrid_kernels.loss import denoising_loss

COMPILED = "compiled"

LossFunction = Callable[..., Tensor]


class Loss(Benchmark):
    size, counts_flops, compiling = "rows", True, (COMPILED, OURS)
    options = (
        Option("--rows", ByDevice([32768], [2048]), "N"),
        Option("--width", ByDevice(768, 256), "D"),
        Option("--vocabulary", [32128], "V"),
        *kernel_options("function(hidden, weight, targets), returning the mean loss"),
    )

    def cases(self) -> Iterator[Case]:
        ours = partial(denoising_loss, backend=ours_backend(self.device))
        losses: dict[str, LossFunction] = {OURS: ours, "eager": cross_entropy, **users_functions(self.args.against)}
        for vocabulary in self.args.vocabulary:
            for rows in self.args.rows:
                contenders = {name: partial(self._passes, rows, vocabulary, loss) for name, loss in losses.items()}
                contenders[COMPILED] = partial(contenders["eager"], compile=True)
                name = f"width {self.args.width}, vocabulary {vocabulary:,}"
                yield Case(name, rows, contenders, TOLERANCES[self.dtype])

    def _passes(self, rows: int, vocabulary: int, loss: LossFunction, compile: bool = False) -> dict[str, Pass]:
        hidden, weight, targets, exact = _problem(rows, self.args.width, vocabulary, self.dtype, self.device)
        loss = torch.compile(loss, dynamic=False, fullgraph=True) if compile else loss
        # Without a loss scale the gradient of a mean underflows in fp16, for every contender.
        scale = torch.tensor(float(rows if self.dtype == torch.float16 else 1), device=self.device)

        def train() -> list[Tensor]:
            value = loss(hidden, weight, targets)
            return [value, *torch.autograd.grad(value, (hidden, weight), scale)]

        def error() -> float:
            value, *gradients = exact()
            return relative_error(train(), [value, *(gradient * scale for gradient in gradients)])

        return {TRAINING: Pass(train, error, flops=6.0 * rows * self.args.width * vocabulary)}


@lru_cache(maxsize=1)  # a case's contenders share it
def _problem(
    rows: int, width: int, vocabulary: int, dtype: torch.dtype, device: torch.device
) -> tuple[Tensor, Tensor, Tensor, Callable[[], list[Tensor]]]:
    torch.manual_seed(0)
    hidden = torch.randn(rows, width, device=device, dtype=dtype, requires_grad=True)
    weight = (torch.randn(vocabulary, width, device=device) / width**0.5).to(dtype).requires_grad_()
    targets = torch.randint(vocabulary, (rows,), device=device)
    return hidden, weight, targets, cache(partial(_exact, hidden, weight, targets))


def cross_entropy(hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(hidden, weight).float(), targets)


def _exact(hidden: Tensor, weight: Tensor, targets: Tensor) -> list[Tensor]:
    """The loss and its gradients in fp64, a few rows at a time."""
    hidden, weight = (x.detach().double().requires_grad_() for x in (hidden, weight))
    total = hidden.new_zeros(())
    for start in range(0, len(hidden), 1024):
        rows = slice(start, start + 1024)
        part = F.cross_entropy(hidden[rows] @ weight.T, targets[rows], reduction="sum") / len(hidden)
        part.backward()
        total += part.detach()
    assert hidden.grad is not None and weight.grad is not None
    return [total, hidden.grad, weight.grad]
