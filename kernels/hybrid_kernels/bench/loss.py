"""The output projection and cross-entropy, beside PyTorch's, eager and compiled."""

import argparse
from collections.abc import Callable
from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from hybrid_kernels.bench.command import defaults, positive, report, users_functions, warmed
from hybrid_kernels.bench.harness import TOLERANCES, TRAINING, Case, Pass, ours_backend, relative_error
from hybrid_kernels.bench.records import OURS
from hybrid_kernels.loss import denoising_loss

SIGNATURE = "function(hidden, weight, targets), returning the mean loss"
SIZE = "rows"
COMPILING = ("compiled", OURS)

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=positive, nargs="+", help="N (default: 32768 on a GPU, 2048 on a CPU)")
    parser.add_argument("--width", type=positive, help="D (default: 768 on a GPU, 256 on a CPU)")
    parser.add_argument("--vocabulary", type=positive, nargs="+", default=[32128], help="V (default: 32128, T5's)")


def run(args: argparse.Namespace) -> None:
    report("loss", SIZE, warmed(cases(args), COMPILING, args), args)


def cases(args: argparse.Namespace) -> list[Callable[[], Case]]:
    defaults(args, rows=([32768], [2048]), width=(768, 256))
    users_functions(args.against)
    return [partial(_case, rows, vocabulary, args) for vocabulary in args.vocabulary for rows in args.rows]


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


def _case(rows: int, vocabulary: int, args: argparse.Namespace) -> Case:
    torch.manual_seed(0)
    device, dtype = torch.device(args.device), getattr(torch, args.dtype)
    hidden = torch.randn(rows, args.width, device=device, dtype=dtype, requires_grad=True)
    weight = (torch.randn(vocabulary, args.width, device=device) / args.width**0.5).to(dtype).requires_grad_()
    targets = torch.randint(vocabulary, (rows,), device=device)
    # Without a loss scale the gradient of a mean underflows in fp16, for every contender.
    scale = torch.tensor(float(rows if dtype == torch.float16 else 1), device=device)

    @cache
    def expected() -> list[Tensor]:
        value, *gradients = _exact(hidden, weight, targets)
        return [value, *(gradient * scale for gradient in gradients)]

    def passes(loss: Loss) -> dict[str, Pass]:
        def train() -> list[Tensor]:
            value = loss(hidden, weight, targets)
            return [value, *torch.autograd.grad(value, (hidden, weight), scale)]

        return {TRAINING: Pass(train, lambda: relative_error(train(), expected()))}

    losses: dict[str, Loss] = {OURS: partial(denoising_loss, backend=ours_backend(device)), "eager": cross_entropy}
    contenders: dict[str, Callable[[], dict[str, Pass]]] = {
        name: partial(passes, loss) for name, loss in (losses | users_functions(args.against)).items()
    }
    contenders["compiled"] = lambda: passes(torch.compile(cross_entropy, dynamic=False, fullgraph=True))
    flops = {TRAINING: 6.0 * rows * args.width * vocabulary}
    return Case(f"width {args.width}, vocabulary {vocabulary:,}", rows, contenders, TOLERANCES[dtype], flops)
