"""Threads follow a container's quota and the affinity, on a stand-in for a host of 8 cores with 16 logical CPUs."""

import builtins
import os

import psutil
import pytest
import torch

from hybrid.runtime.threads import fit_threads_to_quota

CGROUP = "/sys/fs/cgroup/"
TWO_CPUS = {"cpu.max": "200000 100000"}


@pytest.fixture
def host(monkeypatch, tmp_path):
    """host(files, affinity, threads) sets the cgroup's files, the CPUs in the affinity and PyTorch's count."""

    def redirected(function):
        return lambda path, *rest, **options: function(
            tmp_path / path.removeprefix(CGROUP) if isinstance(path, str) and path.startswith(CGROUP) else path,
            *rest,
            **options,
        )

    def start(files, affinity, threads):
        (tmp_path / "cpu").mkdir()
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        monkeypatch.setattr(builtins, "open", redirected(open))
        monkeypatch.setattr(os.path, "exists", redirected(os.path.exists))
        monkeypatch.setattr(os, "cpu_count", lambda: 16)
        monkeypatch.setattr(psutil, "cpu_count", lambda logical=True: 16 if logical else 8)
        monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(affinity)), raising=False)
        for name in "OMP_NUM_THREADS", "MKL_NUM_THREADS", "LOKY_MAX_CPU_COUNT":
            monkeypatch.delenv(name, raising=False)
        torch.set_num_threads(threads)
        fit_threads_to_quota.cache_clear()

    before = torch.get_num_threads()
    yield start
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("files", "affinity", "threads", "expected"),
    [
        (TWO_CPUS, 16, 8, 2),
        (TWO_CPUS, 16, 16, 2),
        (TWO_CPUS, 12, 6, 2),
        ({"cpu.max": "50000 100000"}, 16, 8, 1),
        ({"cpu/cpu.cfs_quota_us": "250000", "cpu/cpu.cfs_period_us": "100000"}, 16, 8, 3),
        ({"cpu.max": "max 100000"}, 3, 8, 3),
        ({"cpu.max": "max 100000"}, 16, 8, 8),
        ({"cpu.max": "1200000 100000"}, 16, 8, 8),
        (TWO_CPUS, 16, 5, 5),  # the user's own count
        (TWO_CPUS, 16, 1, 1),
    ],
)
def test_the_default_count_is_lowered_to_what_the_process_may_use(host, files, affinity, threads, expected):
    host(files, affinity, threads)
    fit_threads_to_quota()
    assert torch.get_num_threads() == expected


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "MKL_NUM_THREADS"])
def test_a_count_in_the_environment_stands(host, monkeypatch, variable):
    host(TWO_CPUS, 16, 8)
    monkeypatch.setenv(variable, "8")
    fit_threads_to_quota()
    assert torch.get_num_threads() == 8


def test_opening_a_model_fits_pytorch_and_the_engine_and_a_later_count_stands(host, tiny, open_tiny, monkeypatch):
    import onnxruntime  # only after hybrid, which switches its telemetry off

    counts, session = [], onnxruntime.InferenceSession

    def spy(graph, options, *rest, **more):
        counts.append(options.intra_op_num_threads)
        return session(graph, options, *rest, **more)

    monkeypatch.setattr(onnxruntime, "InferenceSession", spy)
    tiny("bert")
    host({"cpu.max": "100000 100000"}, 16, 8)
    model = open_tiny("bert")
    assert torch.get_num_threads() == 1
    model.embed("The name")
    assert set(counts) == {1}
    torch.set_num_threads(8)
    open_tiny("bert")
    assert torch.get_num_threads() == 8
