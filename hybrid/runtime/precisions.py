"""The names of the precisions, which can be checked before a model, or torch, is loaded."""

from hybrid.errors import HybridError

DTYPES = ("auto", "float32", "bfloat16", "float16")


def check_precision(dtype: object, quantize: str | None) -> None:
    if quantize not in (None, "auto", "none", "int8"):
        raise HybridError(f"quantize is {quantize!r}. Use 'int8', 'none' or 'auto'.")
    if str(dtype).removeprefix("torch.") not in DTYPES:
        raise HybridError(f"dtype is {dtype!r}. Choose from {', '.join(DTYPES)}.")
