"""Checkpoints, written whole or not at all. They hold the trained weights, the optimizer and the run so far."""

import json
import shutil
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor

from hybrid.errors import HybridError
from hybrid.flags import train_further
from hybrid.storage import save_bundle
from hybrid.storage.atomic import flush, whole_folder
from hybrid.training.checksums import CHECKSUMS, checksum, checksums, verify
from hybrid.training.folder import METRICS, MODEL, RESULT, cannot_write, has_model, writing
from hybrid.training.trainer import Trainer


@dataclass
class State:
    """Where a run stands. Its data and its randomness follow from these numbers, so resuming replays nothing."""

    step: int = 0
    steps: int | None = None  # None until a run by the minute has timed itself
    position: int = 0  # documents drawn
    tokens: int = 0
    seconds: float = 0.0
    held_out: list[tuple[int, float, float | None]] = field(default_factory=list)  # step, loss, with shuffled sources
    scaler: dict[str, Any] = field(default_factory=dict)
    bookmark: dict[str, Any] | None = None  # the place in a streamed corpus


def save(folder: Path, trainer: Trainer, state: State, with_model: bool) -> None:
    """Write the model and then the checkpoint, so that the model is never the older. The last one goes only after.

    At step 0 the checkpoint comes first, so that a model with no checkpoint beside it is never the work of a kill.
    """
    cluster, partial = trainer.cluster, folder / "checkpoint.partial"
    trainer.publish()
    if not all(torch.isfinite(trainer.bundle.network.get_parameter(name)).all() for name in trainer.weights):
        raise FloatingPointError
    state.scaler = trainer.scaler.state_dict()

    def open_checkpoint() -> None:
        with writing(folder):
            pending.enter_context(whole_folder(folder / f"checkpoint-{state.step}", partial))
            if with_model and state.step > 0:
                save_bundle(trainer.bundle, folder / MODEL)
            partial.mkdir()

    def close_checkpoint() -> None:
        with writing(folder):
            flush(folder / METRICS)
            (partial / "state.json").write_text(json.dumps(asdict(state)), "utf-8")
            shutil.copyfile(folder / METRICS, partial / METRICS)
            (partial / CHECKSUMS).write_text(json.dumps(checksums(filter(Path.is_file, partial.iterdir()))), "utf-8")
            pending.close()  # the checkpoint takes its place
            for older in _checkpoints(folder)[:-1]:
                shutil.rmtree(older)
            if with_model and state.step == 0:
                save_bundle(trainer.bundle, folder / MODEL)

    try:
        with ExitStack() as pending:  # every process writes its shard, and only the first makes and renames the folder
            cluster.on_first(open_checkpoint)
            writer = _dcp().HuggingFaceStorageWriter(str(partial), save_distributed=True)
            _distributed(_dcp().save, _tensors(trainer, state), storage_writer=writer)
            cluster.on_first(close_checkpoint)
    except (OSError, SafetensorError) as error:
        raise cannot_write(folder, error) from None


def load(folder: Path, trainer: Trainer) -> State | None:
    """Put the latest checkpoint into the trainer, however many processes wrote it. None when there is none."""
    path = trainer.cluster.on_first(lambda: latest(folder))
    if path is None:
        return None
    trainer.cluster.on_first(lambda: _verify(path))
    try:
        state = State(**json.loads((path / "state.json").read_bytes()))
        _distributed(_dcp().load, _tensors(trainer, state), storage_reader=_dcp().HuggingFaceStorageReader(str(path)))
    except (OSError, ValueError, TypeError, RuntimeError, AssertionError, SafetensorError) as error:
        raise _damaged(path, error) from None
    if state.scaler:
        trainer.scaler.load_state_dict(state.scaler)
    if state.step:
        trainer.bundle.note_new_weights()
    return state


def latest(folder: Path) -> Path | None:
    return next(reversed(_checkpoints(folder)), None)


def mend_metrics(folder: Path) -> bool:
    """Put the checkpoint's copy of the metrics in place of a log that differs from it, and say whether one did."""
    path, log = latest(folder), folder / METRICS
    with writing(folder):
        if path is None or not (path / METRICS).exists():
            return False
        if log.exists() and checksum(log) == checksum(path / METRICS):
            return False
        shutil.copyfile(path / METRICS, log)
    return True


def _verify(path: Path) -> None:
    try:
        if (path / CHECKSUMS).exists():
            verify(path, json.loads((path / CHECKSUMS).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise _damaged(path, error) from None


def _damaged(path: Path, cause: Exception) -> HybridError:
    folder = path.parent
    if not has_model(folder):
        cure = f"The run has no model either: put back a copy of the checkpoint, or delete {folder} to start again."
    elif (folder / RESULT).exists():
        cure = "The run has finished and its model is intact, so delete the checkpoint."
    else:
        cure = f"To go on from the run's model, {train_further(folder)}."
    return HybridError(f"{path} is damaged ({cause}). {cure}")


def _checkpoints(folder: Path) -> list[Path]:
    steps = (path.name.removeprefix("checkpoint-") for path in folder.glob("checkpoint-*"))
    return [folder / f"checkpoint-{step}" for step in sorted(filter(str.isdecimal, steps), key=int)]


def _tensors(trainer: Trainer, state: State) -> dict[str, Tensor]:
    tensors = {}
    for name, weight in trainer.weights.items():
        tensors[name] = weight.detach()
        if 0 < state.step != state.steps:  # before the first step it is all zeros, and after the last it has no use
            tensors |= {f"{name}/{key}": value for key, value in trainer.optimizer.state[weight].items()}
    return tensors


def _distributed(action: Callable[..., object], tensors: dict[str, Tensor], **storage: object) -> None:
    """Run a distributed save or load, and raise the first failure of any process as itself."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is disabled")
        try:
            action(tensors, **storage)
        except _dcp().CheckpointException as error:
            raise next(iter(error.failures.values()))[0] from None


def _dcp() -> Any:
    """It takes as long to import as torch itself, and only training needs it."""
    from torch.distributed import checkpoint

    return checkpoint
