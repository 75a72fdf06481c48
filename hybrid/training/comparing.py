"""What it takes to compare a run's model with the one that would otherwise be used."""

import shlex
from pathlib import Path

from hybrid.errors import HybridError
from hybrid.flags import setting
from hybrid.kinds.bundle import Bundle
from hybrid.requests.reading import CorpusReading
from hybrid.storage import load_bundle
from hybrid.storage.atomic import settled
from hybrid.storage.hub import cached_folder, local_folder
from hybrid.storage.shipped import DEFAULT, shipped_folder, shown_name
from hybrid.text.files import Corpus
from hybrid.text.paths import corpus_files
from hybrid.training import migration
from hybrid.training.data import load_data
from hybrid.training.folder import START, read_record, run_folder
from hybrid.training.report import Report
from hybrid.training.settings import Settings
from hybrid.training.streaming import STREAM

MOST_COMPARED = 200_000  # tokens of held-out files, from which passages are drawn


def has_a_name(bundle: Bundle) -> bool:
    """Whether some name opens this model. One that was paired, created or trained in this process has none."""
    return not (bundle.updates or bundle.fresh) and _loadable(bundle.name) is not None


def comparing_command(folder: Path, corpus: Corpus | None, settings: Settings, held_out: bool) -> str | None:
    """None for a run that has no starting model left. Text that it trained on would flatter it, so none is used.

    A start with no name, such as a new pairing, is easy to beat and is no model that anyone would use. The default
    then comes first.
    """
    record = read_record(folder)
    if settled(folder / START).exists():
        others = [DEFAULT, str(folder / START)]
    elif start := _loadable(record["model"]):
        others = [start]
    else:
        return None
    if settings.eval_corpus is not None:
        texts = _paths(settings.eval_corpus)
    elif held_out and corpus is None:
        texts = ["--held-out", str(folder)]
    else:
        texts = [*_paths(corpus), "--held-out", str(folder)] if held_out and _paths(corpus) else []
    words = ["hybrid", "eval", "text", *(texts or ["other-text.txt"])]
    words += [word for model in [*others, str(folder)] for word in ("--model", model)]
    if texts:
        reading = {"--column": settings.column, "--encoding": settings.encoding, "--cache": settings.cache}
        words += [str(word) for flag, value in reading.items() if value for word in (flag, value)]
        words += ["--unit", settings.unit] * (settings.unit != "auto") + ["--skip-broken"] * settings.skip_broken
    return shlex.join(words)


def held_out_texts(run: Path, corpus: Corpus | None, reading: CorpusReading) -> list[str]:
    """The documents of its corpus that a run kept from training. `reading` says how the files are read."""
    folder = run_folder(run)
    record = read_record(folder)
    if "corpus" not in record or "defaults" not in record:
        raise HybridError(
            f"{folder} is no pretraining run. Name the folder that was the run's {setting('out')}, not its model's; "
            "of a recipe with stages, name a stage's."
        )
    if record["eval_corpus"]:
        raise HybridError(f"The run in {folder} held nothing out, as it had an eval_corpus. Give that as the text.")
    sizes = {name: record[name] for name in ("max_length", "eval_tokens", "batch_tokens")}
    begun = migration.began_with(record)
    if reading.unit != "auto":
        begun.pop("unit", None)
    settings = Settings.model_validate(dict(reading) | begun | sizes | {"stream": record["corpus"].startswith(STREAM)})
    tokenizer = load_bundle(folder).tokenizer
    data = load_data(corpus, tokenizer, settings, Report(quiet=True))
    other_text = f"give other text and leave out {setting('held_out')}"
    if data.digests["corpus"] != record["corpus"]:
        cause = "No text was given, so this needs" if corpus is None else "This isn't"
        raise HybridError(
            f"{cause} the corpus of the run in {folder}. Give that one, with the same column and unit, or {other_text}."
        )
    if not (unseen := data.unseen(max(MOST_COMPARED, settings.eval_tokens))):
        raise HybridError(f"The run in {folder} held nothing out, so {other_text}.")
    return [tokenizer.decode(document) for document in unseen]


def _loadable(name: str) -> str | None:
    """What `load` takes for the model that is shown by this name."""
    if name == shown_name(DEFAULT):
        return DEFAULT
    try:
        return name if shipped_folder(name) or local_folder(name) or cached_folder(name) else None
    except HybridError:
        return None


def _paths(corpus: Corpus | None) -> list[str]:
    """As the user named them. Nothing, for texts in memory."""
    if corpus_files(corpus) is None:
        return []
    return [str(name) for name in corpus] if isinstance(corpus, list | tuple) else [str(corpus)]
