"""`hybrid score`, `embed`, `search` and `cluster`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import hybrid
from hybrid.cli.options import (
    Backend,
    Column,
    Device,
    Dtype,
    Encoding,
    File,
    Json,
    ModelName,
    Quantize,
    SkipBroken,
    Text,
)
from hybrid.cli.streams import Texts, show, show_json
from hybrid.errors import HybridError


def score(
    text: Text = None,
    file: File = None,
    column: Column = None,
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    given: Annotated[str | None, typer.Option(help="Score the text as what the decoder writes for this one.")] = None,
    whole_words: Annotated[bool, typer.Option("--whole-words", help="Mask the rest of a token's word too.")] = False,
    model: ModelName = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = None,
) -> None:
    """Print a text's pseudo-log-likelihood, in nats."""
    texts = Texts(text, file, column, encoding, skip_broken)
    loaded = hybrid.load(model, device, dtype, backend, quantize)
    for source, result in texts.run(lambda chunk: loaded.score(chunk, given, whole_words)):
        if json:
            show_json({"input": source, "logprob": result.logprob, **asdict(result)})
        else:
            show(f"{result.logprob:.3f}\t{source}")


def embed(
    text: Text = None,
    file: File = None,
    column: Column = None,
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    out: Annotated[Path | None, typer.Option(help="Save the vectors as one .npy file, a row each.")] = None,
    model: ModelName = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = None,
) -> None:
    """Print a vector for each text: the mean of the encoder's output."""
    import numpy as np

    texts = Texts(text, file, column, encoding, skip_broken)
    if out and not out.parent.is_dir():
        raise HybridError(f"There is no folder {out.parent} to save {out.name} in. Make it first.")
    loaded = hybrid.load(model, device, dtype, backend, quantize)
    results = texts.run(lambda chunk: list(loaded.embed(chunk).numpy()))
    if out:
        return np.save(out, np.stack([vector for _, vector in results]))
    for source, vector in results:
        if json:
            show_json({"input": source, "embedding": vector.tolist()})
        else:
            show(" ".join(f"{value:.6g}" for value in vector))


def search() -> None:
    raise NotImplementedError


def cluster() -> None:
    raise NotImplementedError
