"""From labelled rows to a tuned model, through the training loop."""

import copy
import os
from collections.abc import Sequence
from typing import Any

from hybrid.errors import HybridError
from hybrid.finetuning.classify import refuse_twins, regresses
from hybrid.finetuning.predicting import TASKS
from hybrid.finetuning.reader import Reader
from hybrid.finetuning.rows import LabeledRow, all_rows, split
from hybrid.finetuning.settings import choose
from hybrid.flags import setting
from hybrid.inference.running import CHARACTERS_A_TOKEN
from hybrid.kinds.bundle import Bundle, Tuning
from hybrid.requests.training import FinetuneRequest
from hybrid.storage import load_bundle
from hybrid.text.tables import MissingColumnError
from hybrid.text.unspellable import Unspellable
from hybrid.training import migration
from hybrid.training.cluster import join
from hybrid.training.data import Data, refuse_unreadable
from hybrid.training.folder import claim, read_record, run_folder
from hybrid.training.items import Item, digest_of, examples_of
from hybrid.training.loop import train
from hybrid.training.order import Batch
from hybrid.training.report import Report

HELD_OUT, MOST_HELD_OUT, MOST_WRITTEN = 0.1, 1000, 100  # by default a share of the rows, up to so many
FROM_DATA = ("steps", "batch_tokens", "max_length")  # the settings whose defaults follow from the rows' sizes


def finetune(original: Bundle, source: Any, out: str | os.PathLike[str], request: FinetuneRequest) -> Bundle:
    """A tuned copy of the bundle, as the run in `out` keeps it."""
    folder, cluster = run_folder(out), join()
    earlier = read_record(folder)
    request = request.with_defaults(earlier.get("defaults", {}))
    original = migration.as_it_began(original, folder, earlier).aligned_half()  # a causal half knows no task
    task, report = TASKS[request.task], Report(request.quiet, cluster.rank)
    rows = _read(source, request)
    tests = [] if request.eval_data is None else _read(request.eval_data, request)
    for row in (row for row in (*rows, *tests) if len(row.input) != len(rows[0].input)):
        raise HybridError(f"{row.place} and {rows[0].place} differ in having a text_pair. Give all rows one, or none.")

    columns = list(request.columns((*task.INPUTS, *task.OUTPUTS)).values())[: len(rows[0].input)]
    tuning = Tuning(columns, request.max_length, request.keep)
    network, pooling, config = copy.deepcopy((original.network, original.pooling, original.config))
    bundle = original.into(type(original), network=network, pooling=pooling, config=config, tuning=tuning)
    bundle = task.adapt(bundle, rows, tests, request)
    if request.task == "classify" and not (earlier or regresses(bundle)):  # a run that has begun keeps its classes
        refuse_twins(rows, known=original.labels)
    if request.eval_data is None:
        most = MOST_WRITTEN if request.task == "seq2seq" else MOST_HELD_OUT
        count = min(HELD_OUT * len(rows), most) if request.held_out is None else request.held_out * len(rows)
        # Questions on one context are kept together, as are repeats of a text.
        rows, tests = split(rows, int(count), lambda row: row.input[-1] if request.task == "answer" else row.input)
    report.say(_summary(bundle, request, rows, tests))

    if cluster.rank == 0:
        _warn_of_unspellable(bundle, request, [*rows, *tests])
    may_cut = bool(request.keep or tuning.max_length or (original.pooling and request.task == "embed"))
    items = _items(bundle, request, rows, "training", report, may_cut)
    held_out = _items(bundle, request, tests, "held-out", report, may_cut)
    if not earlier:
        _check_readable(bundle, request, items)
    sizes, digests = [*map(len, items)], {"data": digest_of(items), "eval_data": digest_of(held_out)}
    texts = (text for row in (*rows, *tests) for text in row.input)
    if recut := migration.recut_rows(earlier, digests, [source, request.eval_data], request.encoding, texts):
        request = request.with_defaults({name: earlier[name] for name in FROM_DATA})
    known_by = migration.as_recorded(earlier, digests, recut, report.warn)
    data = Data(items, Batch(held_out, [0] * len(held_out)), 0, sum(sizes), known_by)
    settings = choose(bundle, request, sizes)
    defaults = earlier.get("defaults", {"keep": request.keep})
    record = {"task": request.task, "labels": bundle.config.get("id2label"), "defaults": defaults}
    judge = (lambda model: task.measure(Reader(model), tests)) if tests else None
    with claim(folder, cluster), report.showing():
        train(folder, bundle, examples_of, data, settings, report, record, judge)
        tuned = load_bundle(folder)
    tuned.precision = original.precision
    tuned.network.to(bundle.device).use_backend(bundle.network.backend)
    return tuned


def _read(source: Any, request: FinetuneRequest) -> list[LabeledRow]:
    task = TASKS[request.task]
    columns = request.columns((*task.INPUTS, *task.OUTPUTS))
    optional = ["text_pair"] if request.task == "classify" and not request.text_pair_column else []
    try:
        return all_rows(source, columns, task.row, request.encoding, request.skip_broken, optional)
    except MissingColumnError as error:
        flags = ", ".join(setting(f"{role}_column") for role in columns)
        raise HybridError(f"{error} To read other columns, name them with {flags}.") from None


def _summary(bundle: Bundle, request: FinetuneRequest, rows: Sequence[LabeledRow], tests: Sequence[LabeledRow]) -> str:
    summary = f"Rows: {len(rows):,} to train on, and {len(tests):,} held out" if tests else f"Rows: {len(rows):,}"
    summary += "." if tests else ". None is held out, so the last model is kept, unmeasured."
    if request.task not in ("classify", "tag"):
        return summary
    if regresses(bundle):
        return f"{summary} The labels are numbers, so this is a regression."
    labels = bundle.labels
    summary += f" {len(labels):,} labels: {', '.join(map(repr, labels[:12]))}{', …' * (len(labels) > 12)}."
    unsure = request.regression is None and len(labels) > 2 and all(map(str.isdecimal, labels))
    return summary + f" They are taken as classes; for amounts, give {setting('regression', True)}." * unsure


def _warn_of_unspellable(bundle: Bundle, request: FinetuneRequest, rows: Sequence[LabeledRow]) -> None:
    read = Unspellable(bundle.format.source_tokenizer, bundle.name)
    written = Unspellable(bundle.tokenizer, bundle.name, written=True)
    for row in rows:
        texts = (*row.input, row.wanted) if request.task == "embed" else row.input
        read.note(" ".join(text[: CHARACTERS_A_TOKEN * bundle.max_length] for text in texts), place=row.place)
        if request.task == "seq2seq":
            written.note(row.wanted[0], place=row.place)
    read.warn()
    written.warn()


def _check_readable(bundle: Bundle, request: FinetuneRequest, items: Sequence[Item]) -> None:
    sides = [(bundle.format.source_tokenizer, [item.example.source for item in items])]
    if request.task in ("seq2seq", "embed"):
        sides.append((bundle.tokenizer, [item.example.target for item in items]))
    for tokenizer, texts in sides:
        if tokenizer.unk != tokenizer.eos:  # GPT-2 calls its end token unknown, and spells everything
            unknown = sum(token == tokenizer.unk for text in texts for token in text)
            refuse_unreadable(bundle.name, unknown, sum(map(len, texts)))


def _items(
    bundle: Bundle, request: FinetuneRequest, rows: Sequence[LabeledRow], kind: str, report: Report, may_cut: bool
) -> list[Item]:
    reader, items, cut = Reader(bundle), [], []
    two_texts = request.task in ("seq2seq", "embed")
    for row in rows:
        before = reader.overlong
        for example in TASKS[request.task].examples(reader, row):
            items.append(Item(example, len(example.source) + two_texts * len(example.target)))
        cut += [row.place] * (reader.overlong > before)
    if cut and not may_cut:
        raise HybridError(f"{len(cut):,} of {len(rows):,} {kind} rows (first: {cut[0]}) are {reader.why_refused}")
    if cut:
        report.warn(f"{len(cut):,} of {len(rows):,} {kind} rows (first: {cut[0]}) were {reader.how_cut}")
    if reader.divided:
        report.say(f"{reader.divided:,} of {len(rows):,} {kind} rows are too long for one pass, and are read in parts.")
    return items
