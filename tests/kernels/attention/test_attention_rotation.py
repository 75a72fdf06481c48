import os
import subprocess
import sys

import pytest

pytest.importorskip("triton")

CHECK = """
import torch
from hybrid_kernels import RelativeBias, attention
from hybrid_kernels.attention.kernels.relative import ROTATION
assert ROTATION.value == "shared"
torch.manual_seed(0)
device = "cuda" if torch.cuda.is_available() else "cpu"
q, k, v = torch.randn(3, 1, 1, 70, 16, device=device)
table = torch.randn(32, 1, device=device, requires_grad=True)
found, expected = (
    torch.autograd.grad(attention(q, k, v, bias=RelativeBias(table), backend=each).square().sum(), table)
    for each in ("triton", "reference")
)
torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)
"""


def test_rotating_through_shared_memory_gives_the_references_gradient():
    variables = {"HYBRID_KERNELS_ROTATION": "shared", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", CHECK], env=os.environ | variables, check=True)
