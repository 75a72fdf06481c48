"""The settings of a run, and what stands in for those that are left out."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.objectives import Objective
from hybrid.settings import build, spelled
from hybrid.text.files import Unit
from hybrid.training.callbacks import Callback

LENGTHS = ("steps", "minutes", "epochs")
DECISIVE = (
    *LENGTHS,
    *("objective", "seed", "batch_tokens", "max_length", "eval_tokens", "train", "lora_rank", "dropout"),
    *("optimizer", "lr", "betas", "weight_decay", "clip", "warmup", "decay"),
)
SHORTEST_MAX_LENGTH = 4  # any longer document can then be cut into parts of at least two tokens


@dataclass(frozen=True)
class Settings:
    """The defaults here suit a pretrained model. `choose` adapts them to the one at hand."""

    steps: int | None = None
    minutes: float | None = None
    epochs: float | None = None
    objective: str | Mapping[str, Any] | Objective | None = None
    seed: int = 0
    batch_tokens: int = 2048
    max_length: int = 256
    eval_tokens: int = 8192

    train: Literal["all", "decoder", "lora"] = "all"
    lora_rank: int = 8
    dropout: float | None = None  # None is the model's own
    optimizer: Literal["adamw", "scaled-adamw"] = "adamw"
    lr: float = 1e-4
    betas: tuple[float, float] = (0.9, 0.98)
    weight_decay: float = 0.0
    clip: float = 1.0
    warmup: int | None = None
    decay: float = 0.5  # the last share of the run, over which the learning rate falls to zero

    # A run compares the tokens that these lead to, so its files may move.
    eval_corpus: Any = None
    column: str | None = None
    encoding: str | None = None
    unit: Unit = "auto"
    skip_broken: bool = False
    cache: Path | None = None
    stream: bool = False  # read the corpus as it is needed, and don't cache it
    shuffle: bool = True  # a stream of files or of rows in memory; any other stream has its own order

    # A run may go on with other values of these.
    micro_batch: int = 4096
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    compile: bool | None = None  # None is on a GPU that runs the Triton kernels
    activation_checkpointing: bool = False
    parallel: Literal["ddp", "fsdp"] = "ddp"
    save_every: int | None = None
    eval_every: int | None = None
    prompts: tuple[str, ...] = ()
    callbacks: tuple[Callback, ...] = ()
    tensorboard: bool = False
    quiet: bool = False

    def __post_init__(self) -> None:
        if len(given := [name for name in LENGTHS if getattr(self, name) is not None]) > 1:
            raise HybridError(f"{' and '.join(given)} each set the length of the run. Give one of them.")
        if self.stream and self.epochs is not None:
            raise HybridError("A stream's length isn't known ahead, so it has no epochs. Give steps or minutes.")
        if not (self.stream or self.shuffle):
            raise HybridError("A cached corpus is always shuffled. To read it in its own order, stream it.")
        for name in (*LENGTHS, "lr", "lora_rank", "micro_batch", "save_every", "eval_every"):
            self._require(name, lambda value: value > 0, "above 0")
        for name in ("seed", "eval_tokens", "weight_decay", "clip", "warmup"):
            self._require(name, lambda value: value >= 0, "0 or more")
        for name in ("batch_tokens", "max_length"):
            self._require(name, lambda value: value >= SHORTEST_MAX_LENGTH, f"{SHORTEST_MAX_LENGTH} tokens or more")
        self._require("decay", lambda value: 0 <= value <= 1, "from 0 to 1")
        self._require("dropout", lambda value: 0 <= value < 1, "from 0 to below 1")
        self._require("betas", lambda betas: all(0 <= beta < 1 for beta in betas), "from 0 to below 1")

    def _require(self, name: str, holds: Any, expected: str) -> None:
        value = getattr(self, name)
        if value is not None and not holds(value):
            raise HybridError(f"{name} is {value}, but must be {expected}.")

    def decisive(self) -> dict[str, Any]:
        """The settings that decide a run's result. A stored run is resumed only with the same."""
        return {name: getattr(self, name) for name in DECISIVE}


def choose(bundle: Bundle, values: Mapping[str, Any], fresh: bool) -> Settings:
    """Fill in what the user left out. `fresh` says whether the model was untrained when the run began."""
    given = {name: value for name, value in spelled(values, "pretrain").items() if value is not None}
    build(Settings, given, "pretrain")  # the defaults may then depend on their values
    defaults = bundle.pretraining_defaults(given, fresh)
    if given.keys() & LENGTHS:
        defaults |= dict.fromkeys(LENGTHS)
    elif not defaults.keys() & LENGTHS:
        defaults["epochs"] = 1.0

    likely = build(Settings, defaults | given, "pretrain")
    longest = bundle.format.longest_document
    defaults["max_length"] = min(likely.max_length, likely.batch_tokens, longest)
    defaults["eval_tokens"] = min(4 * likely.batch_tokens, 100_000)
    settings = build(Settings, defaults | given, "pretrain")
    if settings.max_length > longest:
        raise HybridError(
            f"max_length is {settings.max_length}, but this model has room for documents of {longest} tokens. "
            "Lower it: longer documents are split, and no text is lost."
        )
    return checked(settings, bundle)


def checked(settings: Settings, bundle: Bundle) -> Settings:
    bundle.check_training(settings.lora_rank, settings.parallel)
    bundle.check_dtype(settings.dtype)
    return settings
