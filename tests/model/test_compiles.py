"""Every kind of network is one graph under `torch.compile`, for batches of any size, and agrees with eager."""

import random
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

from hybrid.kinds.aligned.decoder import MASKS
from hybrid.kinds.aligned.network import AlignedNetwork
from hybrid.kinds.autoregressive.network import AutoregressiveNetwork
from hybrid.kinds.electra import ElectraNetwork
from hybrid.kinds.encoder import ContrastiveNetwork
from hybrid.kinds.masked import MaskedNetwork
from hybrid.kinds.task_head import TaskHead, TaskNetwork
from hybrid.nn.config import Config
from hybrid.nn.network import IGNORED
from hybrid.nn.pooling import MODES, Pooling
from hybrid.nn.stack import Head, Stack
from hybrid.objectives import Example, pack

WORDS, MASK, SEPARATOR = 40, 1, 2
CONFIG = Config(WORDS, 16, 1, 2, 8, 24, 64)
OUTPUTS = {"classify": 3, "regress": 1, "tag": 3, "answer": 2}
KINDS = ["masked", "detecting", *OUTPUTS, "matching", "aligned", "cross", "causal"]
CASES = [(kind, "sdpa") for kind in KINDS]
CASES += [pytest.param(kind, "triton", marks=pytest.mark.slow) for kind in ("masked", "aligned", "cross")]
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def build(kind):
    if kind == "causal":
        return AutoregressiveNetwork(None, replace(CONFIG, causal=True, query_groups=2, positions="rotary"), 0)
    if kind == "cross":
        encoder = replace(CONFIG, positions="relative", norm="rms")
        return AutoregressiveNetwork(encoder, replace(encoder, causal=True, cross=True), 0)
    if kind == "aligned":
        stack = Stack(replace(CONFIG, positions="rotary", local_layers=(0,), window=3))
        return AlignedNetwork(stack, Head(stack), MASK, 2)
    stack = Stack(replace(CONFIG, token_types=2))
    if kind in OUTPUTS:
        head = TaskHead(None, torch.tanh, None, nn.Linear(CONFIG.width, OUTPUTS[kind]))
        return TaskNetwork(stack, kind.replace("regress", "classify"), head, "mean", SEPARATOR)
    if kind == "matching":
        return ContrastiveNetwork(stack, Pooling(CONFIG.width, list(MODES)), skip=1)
    return ElectraNetwork(stack, 0.5, 50.0, 0) if kind == "detecting" else MaskedNetwork(stack, Head(stack), MASK)


def example(kind, rng):
    left, right = ([rng.randrange(3, WORDS) for _ in range(rng.randint(3, 7))] for _ in range(2))
    if kind in ("masked", "detecting"):
        return Example([*left, MASK, MASK], [IGNORED] * len(left) + right[:2])
    if kind == "aligned":
        return Example([*left, *[MASK] * MASKS, SEPARATOR], [*right, WORDS])
    if kind in OUTPUTS:
        source = [*left, SEPARATOR, *right]
        count = {"tag": len(source), "answer": 2}.get(kind, 1)
        return Example(source, [rng.randrange(3) for _ in range(count)])
    return Example(left[:1] if kind == "causal" else left, right)


@pytest.mark.parametrize(("kind", "backend"), CASES)
def test_a_network_compiles_whole(kind, backend):
    torch.compiler.reset()
    torch.manual_seed(0)
    network, rng, compiler = build(kind).to(DEVICE), random.Random(0), CompileCounterWithBackend("eager")
    network.use_backend(backend)
    compiled = torch.compile(network, fullgraph=True, dynamic=True, backend=compiler)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    for documents in (5, 7):
        batch = pack([example(kind, rng) for _ in range(documents)])
        batch = {name: tensor.to(DEVICE) for name, tensor in batch.items()}
        if kind == "regress":
            batch["target"] = batch["target"].float()
        found, expected = (
            (*output, torch.autograd.grad(output.loss, weights, materialize_grads=True))
            for output in (compiled(**batch), network(**batch))
        )
        torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
    assert compiler.frame_count == 1


@pytest.mark.parametrize("skip", [0, 2])
def test_pooling_a_packed_row_equals_pooling_each_text(skip):
    hidden, lengths, pooling = torch.randn(11, 4), [5, 1, 2, 3], Pooling(4, list(MODES))
    torch.testing.assert_close(pooling(hidden, torch.tensor(lengths), skip), pooling(hidden, lengths, skip))


def test_an_answer_is_chosen_within_its_own_text():
    network, rng = build("answer"), random.Random(0)
    examples = [example("answer", rng) for _ in range(3)]
    batch = pack(examples)
    texts = network.logits(batch["source"], batch["source_lengths"]).split(batch["source_lengths"].tolist())
    losses = [
        nn.functional.cross_entropy(x.T, torch.tensor(each.target)) for x, each in zip(texts, examples, strict=True)
    ]
    torch.testing.assert_close(network(**batch).loss, torch.stack(losses).mean())
