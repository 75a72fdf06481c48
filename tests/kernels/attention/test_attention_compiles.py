"""The kernels compiled for real GPUs, with none at hand. `python -m hybrid_kernels.attention.report` does more."""

import dataclasses

import pytest

from hybrid_kernels.attention.report import USUAL, Call, compile_calls, faults

T5 = Call(intervals=1, bias=True, dropout=True)
ODD = Call("float16", head_size=24, intervals=2, queries=32, keys=32, batch=2, key_heads=1)
DECODE = Call(intervals=1, bias=True, queries=1)
JOBS = [(90, T5), (80, T5), (89, Call(intervals=3)), (90, DECODE), (89, ODD)]
RESIZED = {
    (90, T5): T5._replace(queries=1025, keys=1),
    (90, DECODE): DECODE._replace(queries=5, keys=4001),
    (89, ODD): ODD._replace(queries=33, keys=77),
}


@pytest.fixture(scope="module")
def compiled():
    jobs = JOBS + [(capability, call) for (capability, _), call in RESIZED.items()]
    return dict(zip(jobs, compile_calls(jobs), strict=True))


def test_kernels_fit_use_tensor_cores_and_spill_nothing(compiled):
    names = {kernel.name for kernels in compiled.values() for kernel in kernels}
    assert {"attention_forward", "attention_join", "attention_dq", "attention_dkv"} <= names
    for (capability, call), kernels in compiled.items():
        for kernel in kernels:
            assert not faults(call, kernel), f"{kernel} for {call} on sm_{capability}"


def test_a_new_length_compiles_nothing_new(compiled):
    for (capability, call), resized in RESIZED.items():
        before, after = ([kernel.fingerprint for kernel in compiled[capability, one]] for one in (call, resized))
        assert before == after


def test_tiles_are_prefetched_in_wide_loads_at_an_odd_head_size(compiled):
    kernels = [kernel for kernel in compiled[89, ODD] if kernel.name.startswith("attention_")]
    assert len(kernels) == 3
    for kernel in kernels:
        assert kernel.count(r"LDGSTS\.E\.BYPASS\.128") > 0


def test_faults_are_found(compiled):
    [kernel] = [kernel for kernel in compiled[90, T5] if kernel.name == "attention_dq"]
    assert kernel.registers > 100 and kernel.shared > 16 * 1024 and kernel.longest_loop > 100
    sass = kernel.sass.replace("HGMMA", "FFMA").replace("STG", "REDG")
    broken = dataclasses.replace(kernel, spills=8, shared=2**18, sass=sass)
    assert faults(T5, broken) == ["too much shared memory", "atomics", "no tensor cores", "spills"]


@pytest.mark.slow
@pytest.mark.parametrize("capability", [80, 89, 90, 120])
def test_the_usual_calls_on_every_generation(capability):
    for call, kernels in zip(USUAL, compile_calls([(capability, call) for call in USUAL]), strict=True):
        assert not [fault for kernel in kernels for fault in faults(call, kernel)], call
