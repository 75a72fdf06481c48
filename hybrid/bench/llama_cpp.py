"""llama.cpp as a peer, through llama-cpp-python, which pip compiles for the processor that it runs on."""

import time
from typing import Any

import numpy as np

INSTALL = "CMAKE_ARGS=-DGGML_NATIVE=ON pip install llama-cpp-python"
CONTEXT = 2048  # tokens


def open_llama(gguf: str, threads: int) -> Any:
    try:
        from llama_cpp import Llama
    except ImportError:
        raise ValueError(f"--gguf needs llama.cpp. Build it for this processor with: {INSTALL}") from None
    return Llama(gguf, n_ctx=CONTEXT, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False)


def continue_text(llama: Any, text: str, tokens: int) -> str:
    """Greedily, and with none of the library's own samplers or caches, so that its engine is nearly all of the time."""
    llama.reset()
    written: list[int] = []
    for _ in range(tokens):
        llama.eval(written[-1:] or llama.tokenize(text.encode()))
        written.append(_likeliest(llama))
    return str(llama.detokenize(written).decode(errors="replace"))


def token_seconds(llama: Any, tokens: int = 32) -> float:
    """The mean time for each of a text's first tokens."""
    continue_text(llama, "The", 1)
    start = time.perf_counter()
    for _ in range(tokens):
        llama.eval([_likeliest(llama)])
    return (time.perf_counter() - start) / tokens


def _likeliest(llama: Any) -> int:
    from llama_cpp import llama_get_logits_ith

    return int(np.ctypeslib.as_array(llama_get_logits_ith(llama.ctx, -1), (llama.n_vocab(),)).argmax())
