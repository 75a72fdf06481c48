"""What the compiler makes of Triton kernels for a GPU that isn't here: registers, spills, shared memory, machine code.

The kernels are found by running ordinary code on CPU tensors in a child process where a launch only compiles. So they
are specialised exactly as on a GPU, and the caller may itself be running under the interpreter.
"""

import os
import pickle
import re
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from hybrid_kernels import backends

SHARED_MEMORY = {80: 166_912, 86: 101_376, 89: 101_376, 90: 232_448, 120: 101_376}
"""The most bytes that one block may use, by compute capability."""


@dataclass(frozen=True)
class Compiled:
    """One kernel, compiled for one GPU. `spills` is in bytes a thread, and `shared` in bytes a block."""

    name: str
    capability: int
    registers: int
    spills: int
    shared: int
    warps: int
    fingerprint: str
    sass: str = field(repr=False)

    @property
    def fits(self) -> bool:
        return self.shared <= SHARED_MEMORY[self.capability]

    @property
    def tensor_cores(self) -> bool:
        return self.count("HMMA|HGMMA") > 0

    @property
    def serialised(self) -> bool:
        """Whether ptxas gave up overlapping sm_90's matrix instructions, and waits after each one."""
        return 1 < self.count("HGMMA") <= self.count("WARPGROUP.DEPBAR")

    def count(self, opcodes: str) -> int:
        """How many instructions have one of these opcodes, such as "ATOMG|RED"."""
        return len(re.findall(rf"\*/\s+(?:@!?U?P\d+\s+)?(?:{opcodes})\b", self.sass))

    @property
    def longest_loop(self) -> int:
        """The instructions in the longest loop, all of its branches included."""
        jumps = re.findall(r"/\*([0-9a-f]+)\*/[^;]*\bBRA\b[^;]*0x([0-9a-f]+)\s*;", self.sass)
        return max([0] + [(int(source, 16) - int(target, 16)) // 16 + 1 for source, target in jumps])


def inspect_kernels(launch: Callable[..., object], jobs: Sequence[tuple[int, tuple]]) -> list[list[Compiled]]:
    """For each `(capability, arguments)`, the kernels that `launch(*arguments)` would run there, in order.

    `launch` is a top-level function of any file. It should call an op with `backend="triton"` on small CPU tensors,
    and not look at the results: nothing is computed.
    """
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["PYTHONPATH"] = os.pathsep.join(sys.path)
    with tempfile.TemporaryDirectory() as folder:
        mailbox = Path(folder, "mailbox")
        mailbox.write_bytes(pickle.dumps((launch.__code__.co_filename, launch.__name__, jobs)))
        command = [sys.executable, "-c", f"from {__name__} import _serve; _serve({str(mailbox)!r})"]
        child = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        if child.returncode:
            raise RuntimeError(f"compiling the kernels of {launch.__name__} failed:\n{child.stderr}")
        return pickle.loads(mailbox.read_bytes())


def _serve(mailbox: str) -> None:
    from triton.backends.compiler import GPUTarget
    from triton.runtime import JITFunction, driver

    run = JITFunction.run
    launched: list[Any] = []

    def compile_only(kernel: Any, *args: Any, **kwargs: Any) -> None:
        launched.append(run(kernel, *args, **{**kwargs, "warmup": True}))

    JITFunction.run = compile_only
    driver.set_active(
        SimpleNamespace(
            get_current_device=lambda: backends.compile_target,  # Triton keeps its kernels by device
            get_current_stream=lambda device: 0,
            get_current_target=lambda: GPUTarget("cuda", backends.compile_target, 32),
        )
    )
    file, name, jobs = pickle.loads(Path(mailbox).read_bytes())
    launch, results = runpy.run_path(file)[name], []
    for capability, arguments in jobs:
        backends.compile_target = capability
        launch(*arguments)
        results.append([_read(kernel, capability, Path(mailbox).with_name("kernel.cubin")) for kernel in launched])
        launched.clear()
    Path(mailbox).write_bytes(pickle.dumps(results))


def _read(kernel: Any, capability: int, cubin: Path) -> Compiled:
    from triton import knobs

    cubin.write_bytes(kernel.asm["cubin"])
    usage = subprocess.check_output([knobs.nvidia.cuobjdump.path, "--dump-resource-usage", cubin], text=True)
    sass = subprocess.check_output([knobs.nvidia.cuobjdump.path, "--dump-sass", cubin], text=True)
    [(registers, stack)] = re.findall(r"REG:(\d+) STACK:(\d+)", usage)
    shared, warps = kernel.metadata.shared, kernel.metadata.num_warps
    return Compiled(kernel.name, capability, int(registers), int(stack), shared, warps, kernel.hash, sass)
