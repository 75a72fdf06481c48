"""Measure models on the user's own plain text."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, TypeVar

from hybrid.errors import HybridError
from hybrid.evaluation.cloze import Attempt, Passage, attempt
from hybrid.evaluation.continuation import bits
from hybrid.evaluation.passages import FEWEST, halves, sample_passages
from hybrid.evaluation.verdict import MEASURES, Evaluation, Figure, SideBySide, compare, verdict
from hybrid.inference import score
from hybrid.inference.running import check_lm_head
from hybrid.kinds.bundle import Bundle
from hybrid.requests.evaluating import EvaluateRequest
from hybrid.requests.writing import ScoreRequest
from hybrid.text.broken import skipping
from hybrid.text.files import Corpus
from hybrid.text.tokenizer import Tokenizer
from hybrid.training.comparing import held_out_texts
from hybrid.training.corpus import python_docs
from hybrid.training.report import Report
from hybrid.training.settings import Settings
from hybrid.training.sources import between_specials, read_rows

T = TypeVar("T")
Scores = dict[str, list[float]]  # by measure, one for each passage

EXAMPLES = 5
CHUNK = 16  # passages between two updates of the progress bar


def evaluate(bundles: Sequence[Bundle], corpus: Corpus | None, request: EvaluateRequest) -> Evaluation:
    """Compare each model with the first."""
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

    figures: dict[str, list[Figure | None]] = {}
    for measure in MEASURES:
        first, *others = (scores.get(measure) for scores, _ in results)
        if first or any(others):
            figures[measure] = [compare(measure, first, None) if first else None]
            figures[measure] += [compare(measure, each, first) if each else None for each in others]
    examples = _examples(passages, [attempts for _, attempts in results])
    return Evaluation(names, len(passages), figures, examples, verdict(names, len(passages), figures))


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
    def in_chunks(doing: str, items: Sequence[T], work: Callable[[Sequence[T]], Iterable[Any]]) -> list[Any]:
        results: list[Any] = []
        for start in range(0, len(items), CHUNK):
            report.progress(f"{bundle.name}: {doing}, {start:,} of {len(items):,}", start, len(items))
            results += work(items[start : start + CHUNK])
        return results

    scores: Scores = {}
    attempts: list[Attempt] = []
    starts, rests = zip(*map(halves, passages), strict=True)
    if bundle.fills:
        attempts = [only for [only] in in_chunks("filling", passages, lambda chunk: attempt(bundle, chunk))]
        scores["exact"] = [100 * each.exact for each in attempts]
        scores["f1"] = [100 * each.f1 for each in attempts]
        scores["in_top_5"] = [100 * each.in_top for each in attempts]
        nats = [each.nats for each in attempts if each.nats is not None]
        if len(nats) == len(attempts):
            scores["loss"] = _per_byte([each / math.log(2) for each in nats], [each.answer for each in attempts])
        elif bundle.writes:
            report.warn(f"{bundle.name} can't read every passage at once, so its loss on the blanks isn't given.")
    if masked and bundle.has_mlm_head:
        scored = in_chunks("scoring", starts, lambda chunk: score(bundle, chunk, ScoreRequest(whole_words=True)))
        scores["masked_loss"] = _per_byte([-each.logprob / math.log(2) for each in scored], starts)
    if bundle.continues and bundle.defaults.get("mode") != "answer":
        pairs = list(zip(starts, rests, strict=True))
        scores["continuation"] = _per_byte(in_chunks("continuing", pairs, lambda chunk: bits(bundle, chunk)), rests)
    return scores, attempts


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
