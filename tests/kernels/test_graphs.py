"""Capturing a CUDA graph, against a mock of CUDA's devices and streams."""

import gc
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from hybrid_kernels.graphs import capture

SECOND = torch.device("cuda", 1)


class Stream:
    def __init__(self, device):
        self.index = device.index

    def wait_stream(self, other):
        assert other.index == self.index


class Cuda:
    """Two devices. As in torch 2.11, a spoiled capture leaves the allocator and the generator thinking it goes on."""

    def __init__(self):
        self.defaults = [Stream(torch.device("cuda", index)) for index in range(2)]
        self.current = {"device": 0, 0: self.defaults[0], 1: self.defaults[1]}
        self.captured_on, self.pools, self.generator_capturing, self.spoiled = [], set(), False, False
        self.Stream, self.graph_pool_handle = Stream, object

    @contextmanager
    def using(self, name, value):
        before, self.current[name] = self.current[name], value
        try:
            yield
        finally:
            self.current[name] = before

    def device(self, device):
        return self.using("device", device.index)

    def stream(self, stream):
        return self.using(stream.index, stream)

    def current_device(self):
        return self.current["device"]

    def current_stream(self, device):
        return self.current[device.index]

    def default_stream(self, device):
        return self.defaults[device.index]

    def CUDAGraph(self):
        pools = []

        def capture_begin(pool, capture_error_mode):
            assert not torch.is_inference_mode_enabled()
            self.captured_on.append(self.current[self.current_device()])
            pools.append(pool)
            self.pools.add(pool)
            self.generator_capturing, self.spoiled = True, False

        def capture_end():
            if self.spoiled:
                raise RuntimeError("operation failed due to a previous error during capture")
            self.pools.remove(pools[0])
            self.generator_capturing = False

        return SimpleNamespace(capture_begin=capture_begin, capture_end=capture_end, replay=lambda: None)

    def assert_at_rest(self):
        assert self.current == {"device": 0, 0: self.defaults[0], 1: self.defaults[1]}
        assert not self.pools and not self.generator_capturing and gc.isenabled()


@pytest.fixture
def cuda(monkeypatch):
    mock = Cuda()
    for name in ("CUDAGraph", "Stream", "graph_pool_handle", "device", "stream"):
        monkeypatch.setattr(torch.cuda, name, getattr(mock, name))
    for name in ("current_device", "current_stream", "default_stream"):
        monkeypatch.setattr(torch.cuda, name, getattr(mock, name))
    monkeypatch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", lambda _, pool: mock.pools.remove(pool), raising=False)
    return mock


@torch.inference_mode()
def test_it_captures_on_the_device_named_whichever_is_current(cuda):
    assert capture(cuda.current_device, SECOND)() == 1
    (stream,) = cuda.captured_on
    assert stream.index == 1 and stream not in cuda.defaults
    cuda.assert_at_rest()


@pytest.mark.parametrize(("spoils", "raises"), [(True, True), (True, False), (False, True)])
def test_a_failure_leaves_cuda_as_it_was(spoils, raises, cuda):
    def work():
        cuda.spoiled = spoils
        if raises:
            raise RuntimeError("the cause")

    with pytest.raises(RuntimeError, match="the cause" if raises else "previous error"):
        capture(work, SECOND)
    cuda.assert_at_rest()
