"""What makes a step quick on a GPU: compiled blocks, padded shapes, CUDA graphs and a cheaper dropout."""

import pytest
import torch

import hybrid
from hybrid.nn.layers import dropout_by_products
from hybrid.objectives import Example, pack
from hybrid.training import compiling
from hybrid.training.trainer import Trainer

on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def batch_of(lengths):
    draw = torch.Generator().manual_seed(0)
    return pack([Example(*(torch.randint(5, 99, (n,), generator=draw).tolist() for n in pair)) for pair in lengths])


def loss_and_gradients(network, batch):
    output = network(**batch)
    return output, torch.autograd.grad(output.loss, list(network.parameters()), allow_unused=True)


@pytest.mark.parametrize("name", ["t5", "bart", "bert+cross"])
def test_padding_changes_neither_the_loss_nor_a_gradient(name, open_tiny):
    network, batch = open_tiny(name).network, batch_of([(40, 9), (3, 2), (31, 12)])
    padded = network.pad(batch)
    assert network.paddable and (len(padded["source"]), len(padded["target"])) == (128, 64)
    torch.testing.assert_close(loss_and_gradients(network, padded), loss_and_gradients(network, batch))


def test_batches_of_about_one_size_get_few_shapes_and_little_padding(open_tiny):
    network, shapes = open_tiny("t5").network, set()
    for documents in range(120, 130):
        batch = batch_of([(128, 29)] * documents)
        padded = network.pad(batch)
        shapes.add(tuple(len(tensor) for tensor in padded.values()))
        for side in ("source", "target"):
            assert padded[f"{side}_lengths"].sum() == len(padded[side]) <= len(batch[side]) * 17 / 16
            assert padded[f"{side}_lengths"].max() == batch[f"{side}_lengths"].max()
    assert len(shapes) <= 5


@pytest.mark.parametrize("backend", ["triton", "sdpa"])
def test_a_few_graphs_serve_every_block_and_length_and_none_outlasts_the_step(backend, tiny, monkeypatch):
    if backend == "triton":
        pytest.importorskip("triton")
    device, graphs = "cuda" if torch.cuda.is_available() else "cpu", []
    network = hybrid.load(tiny("t5"), device=device, backend=backend).network

    def recording(graph, _):
        graphs.append(graph.code)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(
        compiling, "_compile", lambda f: torch.compile(f, dynamic=True, fullgraph=True, backend=recording)
    )
    modules = compiling.compilable(network, on_kernels=backend == "triton")
    for lengths in ([(21, 18)], [(9, 11), (14, 8)]):
        batch = {name: tensor.to(device) for name, tensor in batch_of(lengths).items()}
        with compiling.compiled(modules):
            found = loss_and_gradients(network, batch)
        torch.testing.assert_close(found, loss_and_gradients(network, batch))
    assert len(graphs) == (2 if backend == "triton" else 1)
    assert not any(word in code for code in graphs for word in ("attention_plan", "attention_line", "scaled_dot"))
    assert not any("forward" in vars(module) for module in network.modules())


@pytest.mark.parametrize("p", [0.1, 0.5])
def test_dropout_by_products_drops_its_share_everywhere_and_independently(p):
    torch.manual_seed(0)
    out = dropout_by_products(torch.ones(2, 1024, 1024), p).flatten(0, 1)
    assert out.unique().tolist() == pytest.approx([0, 1 / (1 - p)])
    z = ((out == 0).float() - p) / (p * (1 - p)) ** 0.5
    for lines in (z, z.T):
        count = lines.shape[1]
        assert (lines.sum(1) / count**0.5).std() == pytest.approx(1, abs=0.1)
        correlations = (lines @ lines.T / count**0.5)[~torch.eye(len(lines), dtype=torch.bool)]
        assert correlations.std() == pytest.approx(1, abs=0.05) and abs(correlations.mean()) < 0.01
    assert abs(z.mean()) < 4 / z.numel() ** 0.5


@pytest.mark.gpu
@on_gpu
def test_replayed_steps_give_the_bits_of_launched_ones(train, tiny, before_step, monkeypatch):
    trainers, settings = [], {"steps": 8, "micro_batch": 70, "dropout": 0.1}
    before_step(1, trainers.append)
    replayed = train(hybrid.load(tiny("t5"), device="cuda"), "replayed", **settings)
    assert trainers[0].replays.graphs
    before_step(1, lambda trainer: trainer.replays.stop())
    launched = train(hybrid.load(tiny("t5"), device="cuda"), "launched", **settings)
    assert replayed.losses == launched.losses


@pytest.mark.gpu
@on_gpu
def test_a_failed_capture_is_reported_and_training_goes_on(train, tiny, monkeypatch, before_step):
    learn, said = Trainer._learn, []

    def waiting(trainer, packed):
        result = learn(trainer, packed)
        result.tolist()
        return result

    monkeypatch.setattr(Trainer, "_learn", waiting)
    before_step(1, lambda trainer: setattr(trainer.replays, "say", said.append))
    run = train(hybrid.load(tiny("t5"), device="cuda"), steps=6, dropout=0.1)
    assert len(run.losses) == 6 and len(said) == 1 and "without CUDA graphs" in said[0]


@pytest.mark.gpu
@on_gpu
def test_without_the_kernels_training_uses_a_fused_attention(train, tiny):
    from torch.nn.attention import SDPBackend, sdpa_kernel

    model = hybrid.load(tiny("t5"), device="cuda", backend="sdpa")
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.FLASH_ATTENTION]):
        run = train(model, batch_tokens=1024, dropout=0.1, dtype="float32")
    assert len(run.losses) == 4
