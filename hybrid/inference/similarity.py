"""Rank texts and group them by meaning: by the cosines of their vectors."""

import heapq
import importlib.util
import logging
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from hybrid.errors import HybridError
from hybrid.inference.embedding import Embedder, embed, search_prompts
from hybrid.kinds.bundle import Bundle
from hybrid.nn.pooling import SIMILARITIES
from hybrid.requests.encoders import ClusterRequest, SearchRequest
from hybrid.requests.writing import EmbedRequest
from hybrid.text.files import texts_in
from hybrid.text.tokenizer import check_text

log = logging.getLogger("hybrid")

CHUNK = 256  # texts that a search holds at once
MOST_GROUPS = 16  # that are tried when no number is given
SAMPLE = 3000  # texts on which they are tried


@dataclass(frozen=True)
class Hit:
    index: int  # among the texts, from 0
    text: str
    similarity: float  # the cosine, from -1 to 1, unless a sentence model names another measure


@dataclass(frozen=True)
class Grouping:
    """Groups are numbered from 0, the largest first."""

    labels: list[int]  # each text's group
    typical: list[int]  # for each group, the index of the text nearest its centre


def search(bundle: Bundle, query: str, texts: Iterable[str], request: SearchRequest) -> list[Hit]:
    """The texts nearest the query, best first. They are streamed, so there may be any number."""
    with document_embedder(bundle, request.instruction) as embedder:
        unread = iter(texts_in(texts))
        chunks = iter(lambda: list(islice(unread, CHUNK)), [])
        embedded = (pair for chunk in chunks for pair in zip(chunk, embedder(chunk), strict=True))
        return nearest(embedder, query, embedded, request)


def document_embedder(bundle: Bundle, instruction: str | None) -> Embedder:
    """For the texts that are searched."""
    return Embedder(bundle, instruction, search_prompts(bundle)[1])


def nearest(
    embedder: Embedder, query: str, embedded: Iterable[tuple[str, Tensor]], request: SearchRequest
) -> list[Hit]:
    """With no instruction of its own, the query gets that of the texts."""
    check_text(query)
    if not query.strip():
        raise HybridError("The query is empty. Say what to search for.")
    bundle, similarity = embedder.bundle, SIMILARITIES[embedder.pooling.similarity]
    instruction = embedder.instruction if request.query_instruction is None else request.query_instruction
    with Embedder(bundle, instruction, search_prompts(bundle)[0]) as query_embedder:
        [asked] = query_embedder([query])
    hits = (Hit(at, text, similarity(asked, vector).item()) for at, (text, vector) in enumerate(embedded))
    return heapq.nlargest(request.top, hits, lambda hit: hit.similarity)


def cluster(bundle: Bundle, texts: Sequence[str], request: ClusterRequest) -> Grouping:
    """By k-means. With no number of groups, the one whose silhouette is best."""
    check_installed()
    return group(texts, embed(bundle, texts, EmbedRequest.taken_from(request)), request.groups, request.seed)


def check_installed() -> None:
    """To be asked before anything is embedded."""
    if not importlib.util.find_spec("sklearn"):
        raise HybridError("Clustering needs scikit-learn. Install it with: pip install scikit-learn")


def group(texts: Sequence[str], vectors: Tensor, groups: int | None, seed: int) -> Grouping:
    from sklearn.cluster import KMeans

    points = F.normalize(vectors, dim=1).numpy()
    if len(points) < (groups or 3):
        raise HybridError(f"There are {len(points)} texts, too few to group. Give {groups or 3} at least.")
    with warnings.catch_warnings(action="ignore"):  # of equal vectors, which leave groups empty
        distinct = len(set(texts))
        count = min(groups, distinct) if groups else _best_count(points, min(MOST_GROUPS, distinct), seed)
        fitted = KMeans(count, n_init=10, random_state=seed).fit(points)
    sizes = np.bincount(fitted.labels_)
    order = np.argsort(-sizes, kind="stable")
    if groups and np.count_nonzero(sizes) < groups:
        log.warning("The texts repeat, so they make only %d of the %d groups.", np.count_nonzero(sizes), groups)
    distances = fitted.transform(points)
    typical = [int(np.where(fitted.labels_ == at, distances[:, at], np.inf).argmin()) for at in order if sizes[at]]
    return Grouping(np.argsort(order)[fitted.labels_].tolist(), typical)


def _best_count(points: np.ndarray, most: int, seed: int) -> int:
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    sample = points[np.random.default_rng(seed).permutation(len(points))[:SAMPLE]]

    def silhouette(count: int) -> float:
        labels = KMeans(count, n_init=3, random_state=seed).fit_predict(sample)
        return float(silhouette_score(sample, labels, metric="cosine")) if np.ptp(labels) else -1

    return max(range(2, min(most, len(sample) - 1) + 1), key=silhouette, default=1)
