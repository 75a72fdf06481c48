"""All that it takes to resume a run that an earlier release began. The run's own files are never rewritten."""

import glob
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hybrid.charset import open_text
from hybrid.kinds.bundle import Bundle
from hybrid.storage import load_bundle
from hybrid.text.files import Corpus, sniffed_format
from hybrid.text.paths import corpus_files, format_of
from hybrid.training.settings import Settings

log = logging.getLogger("hybrid")

VERSION = 2
STREAMED = "a stream"  # how format 1 begins the digest of one


def migrated(record: dict[str, Any]) -> dict[str, Any]:
    """A record with today's keys. Its `defaults` are the settings that the run resumes with, unless others are given.

    Format 1 read plain files by the line, streamed in the corpus's own order, and cut long texts unasked.
    """
    if record["hybrid_run"] == VERSION or "stages" in record:
        return record
    defaults: dict[str, Any] = {"keep": "start"} if "task" in record else {"unit": "line"}
    if str(record.get("corpus")).startswith(STREAMED):
        defaults["shuffle"] = False
    return {"words": "letters", "defaults": defaults} | record


def model_as_it_began(bundle: Bundle, folder: Path, record: Mapping[str, Any], has_model: bool) -> Bundle:
    """The model to resume with, where the same name no longer gives the one that the run began from."""
    if record.get("model") != bundle.name:
        return bundle
    if bundle.shipped and bundle.causal_half() and "start" not in record:
        # The checkpoint holds the rest of what differs.
        log.warning(
            "The run in %s began from the aligned pairing that Hybrid 0.1.0 shipped, and goes on as one.", folder
        )
        return bundle.aligned_half()
    if bundle.fresh and record["hybrid_run"] < VERSION and has_model:
        own = load_bundle(folder)
        if own.tokenizer.fingerprint != bundle.tokenizer.fingerprint:  # learned from a corpus that is now read anew
            log.warning("The run in %s goes on with the vocabulary that it began with.", folder)
            own.name, own.config["pretraining"] = bundle.name, bundle.config.get("pretraining", {})
            own.network.to(bundle.device).use_backend(bundle.network.backend)
            return own
    return bundle


def digests_as_recorded(
    record: Mapping[str, Any], digests: Mapping[str, str | None], corpus: Corpus | None, settings: Settings
) -> Mapping[str, str | None]:
    """The digests by which the run is to know its data: its own, where a corpus may just be cut differently now."""
    if record.get("hybrid_run") != 1 or str(record.get("corpus")).startswith(STREAMED) != settings.stream:
        return digests
    corpora = {"corpus": corpus, "eval_corpus": settings.eval_corpus}
    changed = [name for name, now in digests.items() if now and record.get(name) not in (None, now)]
    return {**digests, **{name: record[name] for name in changed if _is_read_anew(corpora[name], settings.encoding)}}


def _is_read_anew(corpus: Corpus | None, encoding: str | None) -> bool:
    """Whether today's reader may find other texts in this corpus than the run's release did.

    Format 1 knows its corpus only by its tokens. So this asks if the corpus is of a kind that was misread then: in a
    legacy encoding, JSON that is nested or has another name, or reached through links.
    """
    files = corpus_files(corpus)
    if files is None:
        return False
    names = map(str, corpus) if isinstance(corpus, list | tuple) else [str(corpus)]
    tops = [Path(each) for name in names for each in glob.glob(name) or [name.partition("*")[0]]]  # noqa: PTH207
    linked = any(path.is_symlink() for top in tops for path in (top, *top.rglob("*")))
    return linked or any(_was_misread(file, encoding) for file in files if file.is_file())


def _was_misread(file: Path, encoding: str | None) -> bool:
    if format_of(file) in ("parquet", "arrow"):
        return False
    is_json_lines = bool({".jsonl", ".ndjson"} & {suffix.lower() for suffix in file.suffixes})
    with open_text(file, encoding) as text:
        legacy = encoding is None and not text.encoding.lower().startswith("utf")
    return legacy or file.stat().st_nlink > 1 or (sniffed_format(file, encoding) == "json" and not is_json_lines)
