"""`hybrid score`, `embed`, `search` and `cluster`."""

import logging
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

import typer

from hybrid.cli.commands import Flags
from hybrid.cli.options import OneModel, Unquantized
from hybrid.cli.streams import Texts, one_line, show, show_json, show_result, with_columns
from hybrid.errors import HybridError
from hybrid.records import score_record
from hybrid.requests.encoders import ClusterRequest, SearchRequest
from hybrid.requests.writing import EmbedRequest, ScoreRequest
from hybrid.settings import option

log = logging.getLogger("hybrid")

FileTexts = Annotated[Texts, Flags(Texts, ("file", "column", "encoding", "skip_broken", "as_json"))]


class ScoringModel(Unquantized, OneModel):
    pass


class SentenceModel(OneModel):
    model: str = option("sentence-transformers/all-MiniLM-L6-v2", "A hub name, a saved model or a run.", "Model")


def score(
    texts: Texts,
    request: ScoreRequest,
    model: ScoringModel,
    by: Annotated[Literal["word", "token"] | None, typer.Option(help="List each one's score under the text's.")] = None,
) -> None:
    """Print a text's pseudo-log-likelihood, in nats."""
    from hybrid import inference

    bundle = model.load()
    for source, result in texts.run(lambda chunk: inference.score(bundle, chunk, request)):
        lines = [f"{result.logprob:.3f}\t{one_line(source)}"]
        for part in {"word": result.words, "token": result.tokens, None: []}[by]:
            lines.append(f"\t{part.logprob:7.3f}\t{one_line(part.text.strip())}")
        texts.show(source, score_record(result), "\n".join(lines))


def embed(
    texts: Texts,
    request: EmbedRequest,
    model: OneModel,
    out: Annotated[Path | None, typer.Option(help="Save the vectors as one .npy file, a row each.")] = None,
) -> None:
    """Print a vector for each text: a sentence model's own, or the mean of any other model's output."""
    from hybrid.inference.embedding import embedder_for
    from hybrid.storage.vectors import save_vectors

    if out and out.suffix.lower() != ".npy":
        raise HybridError(f"--out is {out}, but the vectors are saved in NumPy's format. End its name with .npy.")
    if out and not out.parent.is_dir():
        raise HybridError(f"There is no folder {out.parent} to save {out.name} in. Make it first.")
    with embedder_for(model.load(), request) as embedder:
        if out:
            shape = save_vectors(out, (vector.numpy() for _, vector in texts.run(embedder)))
            return log.info("Wrote %s, of %d × %d.", out, *shape)
        for source, vector in texts.run(embedder):
            if texts.as_json:
                show_result(source, {"embedding": vector.tolist()})
            else:
                show(" ".join(f"{value:.6g}" for value in vector.tolist()))


def search(
    query: Annotated[str, typer.Argument(help="What to look for, in --file or standard input.", show_default=False)],
    texts: FileTexts,
    request: SearchRequest,
    model: SentenceModel,
) -> None:
    """Print the texts nearest the query in meaning, best first, each after its similarity."""
    from hybrid.inference.similarity import document_embedder, nearest

    with document_embedder(model.load(), request.instruction) as embedder:
        hits = nearest(embedder, query, texts.run(embedder), request)
    for hit in hits:
        if texts.as_json:
            show_json(with_columns(hit.text, asdict(hit)))
        else:
            show(f"{hit.similarity:.3f}\t{one_line(hit.text)}")


def cluster(texts: FileTexts, request: ClusterRequest, model: SentenceModel) -> None:
    """Group the texts of --file or standard input by meaning, and print each after its group's number."""
    import torch

    from hybrid.inference.embedding import Embedder
    from hybrid.inference.similarity import check_installed, group

    check_installed()
    with Embedder(model.load(), request.instruction) as embedder:
        sources, vectors = zip(*texts.run(embedder), strict=True)
    found = group(sources, torch.stack(vectors), request.groups, request.seed)
    for index, (source, label) in enumerate(zip(sources, found.labels, strict=True)):
        texts.show(source, {"group": label, "typical": index == found.typical[label]}, f"{label}\t{one_line(source)}")
    for label, index in enumerate(found.typical):
        log.info("Group %d has %d, such as %r", label, found.labels.count(label), textwrap.shorten(sources[index], 90))
