"""A run's folder: its lock, its settings and its metrics."""

import errno
import json
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from hybrid.errors import HybridError
from hybrid.flags import setting, train_further
from hybrid.storage.atomic import settled, write_whole
from hybrid.storage.folders import locked
from hybrid.training.cluster import Cluster
from hybrid.training.migration import VERSION, migrated

OTHER_FOLDER = "Give the run a folder that you may read and write."
LOCK, RECORD, METRICS, SAMPLES = ".lock", "run.json", "metrics.jsonl", "samples.jsonl"
MODEL, START, RESULT, PLOT = "model", "start", "result.json", "loss.png"


def run_folder(out: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(out))  # noqa: PTH111 (Path.expanduser raises on an unknown user)


def has_model(folder: Path) -> bool:
    return settled(folder / MODEL).exists()


@contextmanager
def claim(folder: Path, cluster: Cluster) -> Iterator[None]:
    """Hold the folder. A run that made it, and was refused before writing anything, leaves nothing behind."""
    with ExitStack() as held:
        cluster.on_first(lambda: _acquire(folder, held))
        yield


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _acquire(folder: Path, held: ExitStack) -> None:
    with writing(folder):
        if folder.is_file():
            raise HybridError(f"{folder} is a file. Give a new folder as {setting('out')}.")
        if not folder.exists():
            held.callback(_remove_if_empty, folder)
        folder.mkdir(parents=True, exist_ok=True)
        strangers = sorted({path.name for path in folder.iterdir()} - {LOCK, f"{RECORD}.partial", ".DS_Store"})
        if strangers and RECORD not in strangers:
            raise HybridError(
                f"{folder} holds {strangers[0]}, and is not a run. Give a new or empty folder as {setting('out')}."
            )
        busy = f"Another run is using {folder}. Stop that one, or give another {setting('out')}."
        held.enter_context(locked(folder / LOCK, busy))


def read_record(folder: Path) -> dict[str, Any]:
    """What decides the result of the run in `folder`; nothing, if there is no run."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        version = record["hybrid_run"]
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        raise HybridError(f"Can't open {folder}: {error.strerror}. {OTHER_FOLDER}") from None
    except (ValueError, KeyError, TypeError):
        raise HybridError(
            f"{folder / RECORD} is not the record of a Hybrid run. Give another {setting('out')}."
        ) from None
    if version not in range(1, VERSION + 1):
        raise HybridError(f"The run in {folder} has format {version}, from a newer Hybrid. Upgrade to resume it.")
    return migrated(record)


def begin(folder: Path, record: Mapping[str, Any]) -> None:
    """Write a new run's record, or check that the earlier run is this one."""
    earlier = read_record(folder)
    record = json.loads(json.dumps({"hybrid_run": earlier.get("hybrid_run", VERSION), **record}))
    if not earlier:
        with writing(folder):
            write_whole(folder / RECORD, json.dumps(record, indent=2) + "\n")
    elif record.keys() != earlier.keys():
        raise HybridError(
            f"{folder} holds a run of another kind, such as one with stages. Give another {setting('out')}."
        )
    elif changed := [
        f"{key} was {earlier[key]} and is now {now}" for key, now in record.items() if earlier[key] != now
    ]:
        raise HybridError(
            f"{folder} holds a run with other settings: {'; '.join(changed)}. Resume it with the settings it had, or "
            f"give another {setting('out')}. To train its model further, {train_further(folder)}."
        )


def append(path: Path, line: Mapping[str, Any]) -> None:
    with writing(path.parent), path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")


def rewind(folder: Path, step: int) -> None:
    """Drop the lines that a killed run wrote after its checkpoint, and the half line that it may have left."""
    for path in filter(Path.exists, [folder / METRICS, folder / SAMPLES]):
        with writing(folder), path.open("r+b") as file:
            kept = 0
            with suppress(ValueError, KeyError, TypeError):
                for line in file:
                    if not line.endswith(b"\n") or json.loads(line)["step"] > step:
                        break
                    kept += len(line)
            file.truncate(kept)


def read_losses(folder: Path, steps: int) -> list[float]:
    """One for each step, and NaN where the log has lost it."""
    losses = {}
    with writing(folder), suppress(FileNotFoundError), (folder / METRICS).open("rb") as file:
        for line in file:
            with suppress(ValueError, KeyError, TypeError):
                metrics = json.loads(line)
                losses[metrics["step"]] = metrics["loss"]
    return [losses.get(step, math.nan) for step in range(1, steps + 1)]


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise cannot_write(folder, error) from None


def cannot_write(folder: Path, error: Exception) -> HybridError:
    cause = getattr(error, "strerror", None) or error
    if getattr(error, "errno", None) in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
        return HybridError(f"Can't write to {folder}: {cause}. {OTHER_FOLDER}")
    return HybridError(
        f"Can't write to {folder}: {cause}. Any checkpoint there is intact: make room, and the same command resumes."
    )
