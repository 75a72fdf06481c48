"""Pretraining with `train="prefix"`: a guided pairing's causal half learns one operation from a table of answers."""

import re
from bisect import bisect
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import torch
from torch import Tensor

from hybrid.errors import HybridError
from hybrid.flags import setting
from hybrid.kinds.autoregressive.network import AutoregressiveNetwork
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.guided.prefix import PrefixedNetwork, PrefixTuning, read_as_prefix
from hybrid.objectives import Example
from hybrid.objectives.choosing import in_words
from hybrid.storage import load_bundle
from hybrid.text.cells import texts_in
from hybrid.text.files import Corpus, Record
from hybrid.text.tables import Broken
from hybrid.training.checkpoint import State
from hybrid.training.checksums import short_digest
from hybrid.training.data import Data
from hybrid.training.folder import has_model, read_record
from hybrid.training.items import Item, digest_of, examples_of
from hybrid.training.loop import train
from hybrid.training.order import MOST_HELD_OUT, Batch, derive
from hybrid.training.report import Report
from hybrid.training.settings import Settings
from hybrid.training.teachers import read_table, teacher_of
from hybrid.writing.prompting import Task

SLOTS, NUMBERS = 72, 2_200_000  # the most that a new prefix has. A slot of SmolLM2-360M has 20,480 numbers


def tune_prefix(
    bundle: Bundle, objective: Any, corpus: Corpus | None, folder: Path, settings: Settings, report: Report
) -> State:
    """Train the prefix in place, or resume the run in `folder`. It goes on from the bundle's own, if that has one."""
    causal, teacher = bundle.causal_half(), teacher_of(objective.teaches) if hasattr(objective, "teaches") else None
    if causal is None or teacher is None or not hasattr(teacher, "TASK") or objective.labelled:
        raise HybridError(
            f"{setting('train', 'prefix')} needs a guided pairing, such as the default, and the objective gaps or "
            f"rewording. This run has {bundle.name} and {in_words(objective)}."
        )
    if settings.stream or settings.weights or settings.prompts or settings.activation_checkpointing:
        unused = ", ".join(map(setting, ("stream", "weights", "prompts", "activation_checkpointing")))
        raise HybridError(f"A prefix learns from one table of {', '.join(teacher.ANSWERED)}. Leave out {unused}.")

    task: Task = teacher.TASK
    network, own = cast(AutoregressiveNetwork, causal.network), bundle.heads.get(task.key)
    config = network.config
    slots = min(SLOTS, causal.max_length // 3, NUMBERS // (2 * config.layers * config.kv_heads * config.head_size))
    start = read_as_prefix(network, task.shots(causal, slots)) if own is None else own
    if start.shape[3] < 2:
        raise HybridError(f"The causal half of {bundle.name} is too large or too short for a prefix. Train a LoRA.")
    prefixed = PrefixedNetwork(network, start, causal.tokenizer.encode_piece(task.closing)[-1])
    trainee = causal.into(PrefixTuning, network=prefixed, pairing=bundle, key=task.key, lineage=())

    data = _data(partial(_item, trainee, teacher), teacher.ANSWERED, corpus, settings, report)
    began = _began_from(folder, task.key, own)
    record: dict[str, Any] = {"objective": repr(objective), "prefix": began, "defaults": {}}
    state = train(folder, trainee, examples_of, data, settings, report, record)
    saved = load_bundle(folder)
    bundle.heads, bundle.provenance = saved.heads, saved.provenance
    return state


def _item(trainee: PrefixTuning, teacher: ModuleType, row: Record) -> Item:
    tokenizer, network = trainee.tokenizer, trainee.network
    [prompt], answers = tokenizer.encode([teacher.prompt(row)]), texts_in(row, "answer", needed=True)
    if barred := re.search(teacher.TASK.barred, "".join(answers)):
        raise Broken(f"has {barred[0]!r} in its answer, which this operation never writes")
    runs = [[*tokenizer.encode_piece(f" {answer}"), network.end] for answer in answers]
    if (length := network.start.shape[3] + len(prompt) + max(map(len, runs))) > trainee.max_length:
        raise Broken(f"takes {length:,} tokens, and the causal half reads at most {trainee.max_length:,}")
    target = [token for run in runs for token in run]
    return Item(Example(prompt, target), len(prompt) + len(target))


def _data(
    item: Callable[[Record], Item], columns: Sequence[str], corpus: Corpus | None, settings: Settings, report: Report
) -> Data:
    """Rows with the same prompt are held out together, whatever the run's seed."""
    items = read_table(corpus, columns, settings, item)
    if settings.eval_corpus is not None:
        held = read_table(settings.eval_corpus, columns, settings, item)
    else:
        items.sort(key=lambda each: derive("held out", repr(each.example.source)))
        room = min(settings.eval_tokens, MOST_HELD_OUT * sum(map(len, items)))
        count = bisect(list(accumulate(map(len, items))), room)
        held = [each for each in items[:count] if each.example.source != items[count].example.source]
        items = items[len(held) :]
    report.say(f"Rows: {len(items):,} to train on, and {len(held):,} held out.")
    digests = {"data": digest_of(items), "eval_data": digest_of(held)}
    return Data(items, Batch(held, [0] * len(held)), 0, sum(map(len, items)), digests)


def _began_from(folder: Path, key: str, prefix: Tensor | None) -> str | None:
    """How a run's record knows its first prefix. Training changes a model in place, so the run's own stands for it."""
    if prefix is None:
        return None
    earlier = read_record(folder)
    if "prefix" in earlier and has_model(folder) and torch.equal(load_bundle(folder).heads[key], prefix):
        return cast(str | None, earlier["prefix"])
    return short_digest([prefix.numpy().tobytes().hex()])
