"""Measure models on the user's own plain text."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, TypeVar

from hybrid.errors import HybridError
from hybrid.evaluation import completions
from hybrid.evaluation.cloze import Attempt, Passage, attempt
from hybrid.evaluation.continuation import bits
from hybrid.evaluation.passages import FEWEST, halves, sample_passages
from hybrid.evaluation.verdict import FEWEST_PASSAGES, MEASURES, Evaluation, Figure, SideBySide, compare, verdict
from hybrid.inference import score
from hybrid.inference.running import check_lm_head
from hybrid.kinds.bundle import Bundle
from hybrid.requests.evaluating import EvaluateRequest
from hybrid.requests.writing import ScoreRequest
from hybrid.text.broken import skipping
from hybrid.text.files import Corpus, read_texts
from hybrid.text.tokenizer import Tokenizer
from hybrid.training.comparing import held_out_texts
from hybrid.training.corpus import python_docs
from hybrid.training.report import Report
from hybrid.training.settings import Settings
from hybrid.training.sources import between_specials, read_rows
from hybrid.writing.search import answer_logprobs

T = TypeVar("T")
Scores = dict[str, list[float]]  # by measure, one for each passage
InChunks = Callable[[str, Sequence[Any], Callable[[Sequence[Any]], Iterable[Any]]], list[Any]]

# Model-written, a text a line. It shows what a model has forgotten, so nothing may be trained on it.
EVERYDAY = Path(__file__).with_name("everyday.txt")
COMPLETED = {"completed_at_end": "at the end: right", "completed_in_text": "in mid-text: right"}
EXAMPLES = 5
CHUNK = 16  # passages between two updates of the progress bar


def evaluate(bundles: Sequence[Bundle], corpus: Corpus | None, request: EvaluateRequest) -> Evaluation:
    """Compare each model with the first and, of three or more, the last with the one before it too."""
    if not bundles:
        raise HybridError("There is no model to evaluate. Give one, or several to compare with the first.")
    for bundle in bundles:
        check_lm_head(bundle)
    report, names = Report(request.quiet), _distinct([bundle.name for bundle in bundles])
    if len(precisions := {bundle.writing_precision for bundle in bundles}) > 1:
        report.say(f"The models are set to {' and '.join(sorted(precisions))}, so all are measured in float32.")
        bundles = [replace(bundle, precision="float32", writes_in_int8=False, _runtimes={}) for bundle in bundles]
    with report.showing():
        passages = _passages(corpus, bundles[0].tokenizer, request, report)
        # A bare encoder has no other loss, so the rest are then measured in its way too.
        masked = not all(bundle.writes for bundle in bundles)
        results = [_measure(bundle, passages, masked, report) for bundle in bundles]
        scores = [own for own, _ in results]
        if len(bundles) > 1 and len(passages) >= FEWEST_PASSAGES:  # it is only for the verdict
            everyday = sample_passages(read_texts(EVERYDAY, unit="line"), len(passages), request.seed).passages
            for bundle, own in zip(bundles, scores, strict=True):
                losses = _losses(bundle, everyday, masked, partial(_in_chunks, report, f"{bundle.name}, everyday text"))
                own |= {f"everyday_{measure}": values for measure, values in losses.items()}

    figures = _figures(scores)
    words = verdict(names, len(passages), figures)
    if len(bundles) > 2 and len(passages) >= FEWEST_PASSAGES:  # as a run's model, beside its own start
        words += "\n" + verdict(names[-2:], len(passages), _figures(scores[-2:]))
    examples = _examples(passages, [attempts for _, attempts in results])
    return Evaluation(names, len(passages), figures, examples, words)


def _figures(scores: Sequence[Scores]) -> dict[str, list[Figure | None]]:
    figures: dict[str, list[Figure | None]] = {}
    for measure in MEASURES:
        first, *others = (own.get(measure) for own in scores)
        if first or any(others):
            figures[measure] = [compare(measure, first, None) if first else None]
            figures[measure] += [compare(measure, each, first) if each else None for each in others]
    return figures


def _distinct(names: list[str]) -> list[str]:
    """A model that was trained in place keeps its name."""
    return [f"{name} (model {at})" if names.count(name) > 1 else name for at, name in enumerate(names, 1)]


def _passages(corpus: Corpus | None, tokenizer: Tokenizer, request: EvaluateRequest, report: Report) -> list[Passage]:
    reading = Settings.taken_from(request)
    with skipping(request.skip_broken) as on_broken:
        if request.held_out:
            texts: Iterable[str] = held_out_texts(request.held_out, corpus, reading)
        else:
            rows = read_rows(python_docs() if corpus is None else corpus, tokenizer, reading, on_broken)
            texts = (
                text
                for row in rows
                for text in ([row] if isinstance(row, str) else map(tokenizer.decode, between_specials(row, tokenizer)))
            )
        sample = sample_passages(texts, request.passages, request.seed)
    source = " of Python's documentation" * (corpus is None) + " that the run held out" * bool(request.held_out)
    unusable = f"; {sample.unusable:,} had no {FEWEST} words of prose" if sample.unusable else ""
    report.say(f"Cut {len(sample.passages):,} passages from {sample.texts:,} texts{source}{unusable}.")
    return sample.passages


def _measure(bundle: Bundle, passages: list[Passage], masked: bool, report: Report) -> tuple[Scores, list[Attempt]]:
    in_chunks = partial(_in_chunks, report, bundle.name)
    scores: Scores = {}
    attempts: list[Attempt] = []
    if bundle.fills:
        attempts = [only for [only] in in_chunks("filling", passages, lambda chunk: attempt(bundle, chunk))]
        scores["exact"] = [100 * each.exact for each in attempts]
        scores["f1"] = [100 * each.f1 for each in attempts]
        scores["in_top_5"] = [100 * each.in_top for each in attempts]
    scores |= _losses(bundle, passages, masked, in_chunks, [each.nats for each in attempts])
    if bundle.fills and bundle.writes and "loss" not in scores:
        report.warn(f"{bundle.name} can't read every passage at once, so its loss on the blanks isn't given.")
    if bundle.writes:
        rows = completions.rows_of(each.text.join(each.answers) for each in passages)
        long_words = [replace(row, short=None) for row in rows if row.long]
        typed = in_chunks("completing", long_words, lambda chunk: completions.measure(bundle, chunk))
        scores |= {name: [100 * each[key] for each in typed if key in each] for name, key in COMPLETED.items()}
    return scores, attempts


def _losses(
    bundle: Bundle, passages: list[Passage], masked: bool, in_chunks: InChunks, nats: Sequence[float | None] = ()
) -> Scores:
    """`nats` are those of the hidden words, if they are known already."""

    def of_answers(chunk: Sequence[Passage]) -> list[float | None]:
        logprobs = answer_logprobs(bundle, [each.text for each in chunk], [each.answers for each in chunk])
        return [None if each is None else -each for each in logprobs]

    scores: Scores = {}
    starts, rests = zip(*map(halves, passages), strict=True)
    if bundle.fills and bundle.writes:
        known = [each for each in nats or in_chunks("reading", passages, of_answers) if each is not None]
        if len(known) == len(passages):
            scores["loss"] = _per_byte([each / math.log(2) for each in known], [each.answers[0] for each in passages])
    if masked and bundle.has_mlm_head:
        scored = in_chunks("scoring", starts, lambda chunk: score(bundle, chunk, ScoreRequest(whole_words=True)))
        scores["masked_loss"] = _per_byte([-each.logprob / math.log(2) for each in scored], starts)
    if bundle.continues and bundle.defaults.get("mode") != "answer":
        pairs = list(zip(starts, rests, strict=True))
        scores["continuation"] = _per_byte(in_chunks("continuing", pairs, lambda chunk: bits(bundle, chunk)), rests)
    return scores


def _in_chunks(
    report: Report, name: str, doing: str, items: Sequence[T], work: Callable[[Sequence[T]], Iterable[Any]]
) -> list[Any]:
    results: list[Any] = []
    for start in range(0, len(items), CHUNK):
        report.progress(f"{name}: {doing}, {start:,} of {len(items):,}", start, len(items))
        results += work(items[start : start + CHUNK])
    return results


def _per_byte(bits: Sequence[float], texts: Sequence[str]) -> list[float]:
    """A score for each text. Their mean is all the bits over all the bytes, which compares across tokenizers.

    Each is that rate plus the text's own surplus, so that their spread is the rate's and not that of the lengths.
    """
    sizes = [len(text.encode()) for text in texts]
    rate, mean_size = sum(bits) / sum(sizes), fmean(sizes)
    return [rate + (each - rate * size) / mean_size for each, size in zip(bits, sizes, strict=True)]


def _examples(passages: Sequence[Passage], attempts: Sequence[Sequence[Attempt]]) -> list[SideBySide]:
    """The first that the models fill differently, whichever of them is right."""
    if not any(attempts):
        return []
    examples = [
        SideBySide(
            passage.text.join(["___"]), passage.answers[0], [own[at].fills[0] if own else None for own in attempts]
        )
        for at, passage in enumerate(passages)
    ]
    return sorted(examples, key=lambda example: len(set(example.fills)) == 1)[:EXAMPLES]
