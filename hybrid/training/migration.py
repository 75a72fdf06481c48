"""All that it takes to resume a run that an earlier release began. The run's own files are never rewritten."""

import glob
import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from hybrid.kinds.aligned.pairing import AlignedPairing
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.guided.pairing import guide
from hybrid.objectives import build_objective
from hybrid.storage import load_bundle
from hybrid.storage.atomic import settled
from hybrid.storage.shipped import DEFAULT, LARGE, shown_name
from hybrid.text.charset import open_text
from hybrid.text.files import Corpus, sniffed_format
from hybrid.text.paths import corpus_files, format_of
from hybrid.training.weights import sketch

log = logging.getLogger("hybrid")

Record = Mapping[str, Any]
Digests = Mapping[str, str | None]

VERSION = 2
STREAMED = "a stream"  # how the digest of one begins
# The first release's default model, and what it trained an aligned pairing on.
FIRST_PAIRING = "the aligned pairing that Hybrid 0.1.0 shipped"
FIRST_MIXTURE = {
    "mix": [
        {"name": "phrases", "weight": 0.52},
        {"name": "span", "whole_words": True, "weight": 0.1},
        {"name": "span", "mean_span": 1.5, "weight": 0.05},
        {"name": "prefix", "max_tokens": 32, "weight": 0.33},
    ]
}


# The causal half that shipped:large had in 0.1.0, and its width.
EARLIER_CAUSAL, EARLIER_WIDTH = ("HuggingFaceTB/SmolLM2-360M", "f8027fd0eaeea54caa13c31d31b9fdc459c38b49"), 960


def migrated(record: dict[str, Any]) -> dict[str, Any]:
    """A record with today's keys. Its `defaults` are the settings that the run resumes with, unless others are given.

    Format 1 read plain files by the line, streamed in the corpus's own order, and cut long texts unasked. The first
    release noted only the name of a run's starting model, so there `start` is None.
    """
    record = {key: value for key, value in record.items() if key != "words"}  # there is one rule for words now
    if "lr" in record:  # a run of the loop
        record.setdefault("rehearsal", 0.0)
    if record["hybrid_run"] == VERSION or "stages" in record:
        return record
    defaults: dict[str, Any] = {"keep": "start"} if "task" in record else {"unit": "line"}
    if _is_streamed(record):
        defaults["shuffle"] = False
    if record.get("objective") == repr(build_objective(FIRST_MIXTURE)):
        defaults["objective"] = FIRST_MIXTURE
    if "start" not in record and record.get("model") == shown_name(DEFAULT):
        record["model"] = FIRST_PAIRING
    return {"start": None, "defaults": defaults} | record


def began_with(record: Record) -> dict[str, Any]:
    """The defaults that a run of pretraining resumes with. One that notes no `layout` read its files without."""
    return {"layout": False, "rehearsal": record["rehearsal"], **record["defaults"]}


def as_it_began(bundle: Bundle, folder: Path, record: Record) -> Bundle:
    """The model to resume with: this one, unless its name no longer gives the one that the run began from."""
    if record.get("model") == FIRST_PAIRING and bundle.name == shown_name(DEFAULT):
        log.warning("The run in %s began from %s, and goes on as one.", folder, FIRST_PAIRING)
        return replace(bundle.aligned_half(), name=FIRST_PAIRING)  # the checkpoint holds the rest of what differs
    if record.get("model") != bundle.name:
        return bundle
    began = (record.get("start") or {}).get("architecture", {})
    if record["model"] == LARGE and began.get("causal.decoder.width") == EARLIER_WIDTH:
        log.warning("The run in %s began when %s had %s, and goes on with that.", folder, LARGE, EARLIER_CAUSAL[0])
        earlier = guide(cast(AlignedPairing, bundle.aligned_half()), load_bundle(*EARLIER_CAUSAL, frozen=True))
        earlier.network.to(bundle.device).use_backend(bundle.network.backend)
        return replace(earlier, defaults=bundle.defaults, heads={}, provenance=load_bundle(folder).provenance)
    made_anew = bundle.fresh and record["hybrid_run"] < VERSION
    if not (made_anew and settled(folder / "model").exists()):
        return bundle
    own = load_bundle(folder)
    if own.tokenizer.fingerprint == bundle.tokenizer.fingerprint:
        return bundle
    # The new model's vocabulary was learned from a corpus that is now read differently.
    log.warning("The run in %s goes on with the vocabulary that it began with.", folder)
    own.name, own.config["pretraining"] = bundle.name, bundle.config.get("pretraining", {})
    own.network.to(bundle.device).use_backend(bundle.network.backend)
    if record["start"]:  # the run's own model stands for its start
        own.lineage = (record["start"]["weights"], sketch(own.network))
    return own


def measures_repeats(record: Record) -> bool:
    """Format 1 measured held-out documents that the corpus repeats. Its runs go on so, or their losses would jump."""
    return record.get("hybrid_run") == 1


def recut_corpora(
    record: Record, digests: Digests, corpora: Mapping[str, Corpus | None], encoding: str | None
) -> list[str]:
    """The names of those `corpora` that seem changed to the run, and may only be cut differently now.

    Format 1 knows its corpus only by its tokens. So this asks if the corpus is of a kind that was misread then: in a
    legacy encoding, JSON that is nested or has another name, or reached through links.
    """
    if _is_streamed(record) != _is_streamed(digests):
        return []
    return [
        name
        for name in _changed(record, digests)
        if _is_linked(corpora[name]) or any(_was_misread(file, encoding) for file in _text_files(corpora[name]))
    ]


def recut_rows(
    record: Record, digests: Digests, sources: Iterable[Any], encoding: str | None, texts: Iterable[str]
) -> list[str]:
    """As `recut_corpora`, for fine-tuning. The first release also found other words to tag, in text beyond ASCII."""
    if not (changed := _changed(record, digests)):
        return []
    other_words = not record["start"] and record.get("task") in ("tag", "answer") and not all(map(str.isascii, texts))
    misread = any(_is_legacy(file, encoding) for source in sources for file in _text_files(source))
    return changed if other_words or misread else []


def as_recorded(record: Record, digests: Digests, recut: list[str], warn: Callable[[str], None]) -> Digests:
    """The digests by which the run is to know its data: its own, for those that are `recut`."""
    if recut:
        warn(
            "This run began with an earlier Hybrid, which cut its corpus differently. It goes on from its own weights "
            "and step, with the corpus as it is read now. Its held-out text has changed too, so held-out losses before "
            "and after this don't compare."
        )
    return {**digests, **{name: record[name] for name in recut}}


def _changed(record: Record, digests: Digests) -> list[str]:
    if record.get("hybrid_run") != 1:
        return []
    return [name for name, now in digests.items() if now and record.get(name) not in (None, now)]


def _is_streamed(digests: Record) -> bool:
    return str(digests.get("corpus")).startswith(STREAMED)


def _is_linked(corpus: Corpus | None) -> bool:
    if (files := corpus_files(corpus)) is None:
        return False
    names = map(str, corpus) if isinstance(corpus, list | tuple) else [str(corpus)]
    tops = [Path(each) for name in names for each in glob.glob(name) or [name.partition("*")[0]]]  # noqa: PTH207
    symbolic = any(path.is_symlink() for top in tops for path in (top, *top.rglob("*")))
    return symbolic or any(file.stat().st_nlink > 1 for file in files)


def _text_files(corpus: Corpus | None) -> list[Path]:
    files = corpus_files(corpus) or ()
    return [file for file in files if file.is_file() and format_of(file) not in ("parquet", "arrow")]


def _was_misread(file: Path, encoding: str | None) -> bool:
    is_json_lines = bool({".jsonl", ".ndjson"} & {suffix.lower() for suffix in file.suffixes})
    return _is_legacy(file, encoding) or (sniffed_format(file, encoding) == "json" and not is_json_lines)


def _is_legacy(file: Path, encoding: str | None) -> bool:
    with open_text(file, encoding) as text:
        return encoding is None and not text.encoding.lower().startswith("utf")
