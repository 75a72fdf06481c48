"""`hybrid score`, `embed`, `search` and `cluster`."""

import logging
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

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
    option,
)
from hybrid.cli.streams import Texts, one_line, show, show_json, show_result, with_columns
from hybrid.errors import HybridError
from hybrid.records import score_record

log = logging.getLogger("hybrid")

SENTENCE_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SentenceModel = Annotated[str, option("Model", "A hub name, a saved model or a run.")]
Instruction = Annotated[
    str | None, typer.Option(help="A task that the model reads before each text, and doesn't pool.")
]
WholeWords = Annotated[bool, typer.Option("--whole-words", help="Mask the rest of a token's word too.")]


def score(
    text: Text = None,
    file: File = None,
    column: Column = None,
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    given: Annotated[str | None, typer.Option(help="Score the text as what the decoder writes for this one.")] = None,
    whole_words: WholeWords = False,
    by: Annotated[Literal["word", "token"] | None, typer.Option(help="List each one's score under the text's.")] = None,
    model: ModelName = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = None,
) -> None:
    """Print a text's pseudo-log-likelihood, in nats."""
    texts = Texts(text, file, column, encoding, skip_broken, json)
    loaded = hybrid.load(model, device, dtype, backend, quantize)
    for source, result in texts.run(lambda chunk: loaded.score(chunk, given, whole_words)):
        if json:
            show_result(source, score_record(result))
            continue
        show(f"{result.logprob:.3f}\t{one_line(source)}")
        for part in {"word": result.words, "token": result.tokens, None: []}[by]:
            show(f"\t{part.logprob:7.3f}\t{one_line(part.text.strip())}")


def embed(
    text: Text = None,
    file: File = None,
    column: Column = None,
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    out: Annotated[Path | None, typer.Option(help="Save the vectors as one .npy file, a row each.")] = None,
    instruction: Instruction = None,
    prompt_name: Annotated[str | None, typer.Option(help="One of a sentence model's prompts, such as query.")] = None,
    model: ModelName = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = None,
) -> None:
    """Print a vector for each text: a sentence model's own, or the mean of any other model's output."""
    from hybrid.inference.embedding import embedder_for
    from hybrid.requests.writing import EmbedRequest
    from hybrid.storage.vectors import save_vectors

    texts = Texts(text, file, column, encoding, skip_broken, json)
    if out and out.suffix.lower() != ".npy":
        raise HybridError(f"--out is {out}, but the vectors are saved in NumPy's format. End its name with .npy.")
    if out and not out.parent.is_dir():
        raise HybridError(f"There is no folder {out.parent} to save {out.name} in. Make it first.")
    bundle = hybrid.load(model, device, dtype, backend, quantize).bundle
    with embedder_for(bundle, EmbedRequest(instruction=instruction, prompt_name=prompt_name)) as embedder:
        if out:
            shape = save_vectors(out, (vector.numpy() for _, vector in texts.run(embedder)))
            return log.info("Wrote %s, of %d × %d.", out, *shape)
        for source, vector in texts.run(embedder):
            if json:
                show_result(source, {"embedding": vector.tolist()})
            else:
                show(" ".join(f"{value:.6g}" for value in vector.tolist()))


def search(
    query: Annotated[str, typer.Argument(help="What to look for, in --file or standard input.", show_default=False)],
    file: File = None,
    column: Column = None,
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    top: Annotated[int, typer.Option(help="How many texts to print.")] = 10,
    instruction: Instruction = None,
    query_instruction: Annotated[str | None, typer.Option(help="The query's, if it isn't --instruction.")] = None,
    model: SentenceModel = SENTENCE_MODEL,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = None,
) -> None:
    """Print the texts nearest the query in meaning, best first, each after its similarity."""
    from hybrid.inference.similarity import document_embedder, nearest

    texts = Texts(None, file, column, encoding, skip_broken, json)
    with document_embedder(hybrid.load(model, device, dtype, backend, quantize).bundle, instruction) as embedder:
        hits = nearest(embedder, query, texts.run(embedder), top, query_instruction)
    for hit in hits:
        if json:
            show_json(with_columns(hit.text, asdict(hit)))
        else:
            show(f"{hit.similarity:.3f}\t{one_line(hit.text)}")


def cluster(
    file: File = None,
    column: Column = None,
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    groups: Annotated[int | None, typer.Option(help="How many. By default, the number that fits best.")] = None,
    seed: int = 0,
    instruction: Instruction = None,
    model: SentenceModel = SENTENCE_MODEL,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = None,
) -> None:
    """Group the texts of --file or standard input by meaning, and print each after its group's number."""
    import torch

    from hybrid.inference.embedding import Embedder
    from hybrid.inference.similarity import check_grouping, group

    texts = Texts(None, file, column, encoding, skip_broken, json)
    check_grouping(groups, seed)
    with Embedder(hybrid.load(model, device, dtype, backend, quantize).bundle, instruction) as embedder:
        sources, vectors = zip(*texts.run(embedder), strict=True)
    found = group(sources, torch.stack(vectors), groups, seed)
    for index, (source, label) in enumerate(zip(sources, found.labels, strict=True)):
        if json:
            show_result(source, {"group": label, "typical": index == found.typical[label]})
        else:
            show(f"{label}\t{one_line(source)}")
    for label, index in enumerate(found.typical):
        log.info("Group %d has %d, such as %r", label, found.labels.count(label), textwrap.shorten(sources[index], 90))
