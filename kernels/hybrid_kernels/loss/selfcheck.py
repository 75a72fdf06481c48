"""What `backend="auto"` runs before it trusts the loss kernel on a GPU."""

import torch


def check_loss(device: torch.device) -> None:
    from hybrid_kernels.loss import denoising_loss

    generator = torch.Generator().manual_seed(0)
    shapes = (5, 16), (4500, 16), (4500,)
    values = [torch.randn(shape, generator=generator, device="cpu", dtype=torch.float32) for shape in shapes]
    targets = torch.tensor([0, -100, 4499, 4096, 17], device=device)
    for dtype, reduction, smoothing, tolerance in (
        (torch.float32, "none", 0.1, 3e-3),
        (torch.bfloat16, "sum", 0, 3e-2),
    ):
        hidden, weight, bias = leaves = [value.to(device, dtype).requires_grad_() for value in values]
        results = []
        for backend in ("triton", "reference"):
            loss = denoising_loss(
                hidden, weight, targets, bias, reduction, backend, label_smoothing=smoothing, z_loss=1e-3
            )
            results.append([loss, *torch.autograd.grad(loss.sum(), leaves)])
        for name, ours, expected in zip(("value", "d hidden", "d weight", "d bias"), *results, strict=True):
            if not (error := (ours - expected).norm() / expected.norm()) < tolerance:
                raise RuntimeError(f"the loss kernel's {name} is off by {error:.1e} of its size in {dtype}")
