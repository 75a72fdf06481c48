"""A model with all that goes with it. Each kind of model is a subclass, and code above asks it, never its class."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self, TypeVar

import torch
from torch import Tensor

from hybrid.decoding.session import Session
from hybrid.errors import HybridError
from hybrid.families.architecture import Architecture
from hybrid.kinds.provenance import Provenance
from hybrid.nn.lora import add_lora, drop_untrained_lora, merge_lora
from hybrid.nn.network import Network
from hybrid.nn.pooling import Pooling
from hybrid.objectives import BlankFormat, Example
from hybrid.runtime.devices import choose_device, choose_precision
from hybrid.runtime.prefix_tree import PrefixTrees
from hybrid.runtime.runtime import Runtime, uses_engine
from hybrid.runtime.threads import left_to_engine
from hybrid.settings import spelled
from hybrid.text.tokenizer import Tokenizer
from hybrid_kernels.backends import resolve

B = TypeVar("B", bound="Bundle")
Prompts = Sequence[Sequence[int]]

WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class Origin:
    """A hub model that an adapter belongs to."""

    name: str
    revision: str
    fingerprint: str


@dataclass(frozen=True)
class Tuning:
    """How a fine-tuned model was given its texts, so that it predicts from them alike, and how well it did."""

    columns: Sequence[str] = ()  # the names of its one or two inputs
    max_length: int | None = None
    keep: str | None = None  # which end of a longer text, if one was chosen
    abstains: bool = False  # whether some questions had no answer
    metrics: dict[str, Any] = field(default_factory=dict)  # whole numbers and NaN stay as they are


@dataclass
class Bundle:
    name: str
    network: Network
    format: BlankFormat
    config: dict[str, Any]  # transformers' config.json, from which the network is built
    defaults: dict[str, Any] = field(default_factory=dict)  # decoding settings
    other_generation: dict[str, Any] = field(default_factory=dict)  # the checkpoint's others, kept for `save`
    unapplied_generation: dict[str, Any] = field(default_factory=dict)  # those of them that would change its text
    origin: Origin | None = None
    fresh: bool = False  # whether the weights are still random
    precision: str = "float32"  # of the linear maps in inference; the weights themselves stay as they are
    shipped: bool = False  # whether it is one of the package's own pairings
    writes_in_int8: bool = False  # whatever `precision` is, which then holds for scores and embeddings
    pooling: Pooling | None = None  # a sentence model's own way from token vectors to a text's
    heads: dict[str, Tensor] = field(default_factory=dict, repr=False, compare=False)  # see `writing/heads.py`
    tuning: Tuning = field(default_factory=Tuning)
    provenance: Provenance = field(default_factory=Provenance)
    lineage: tuple[Sequence[float], ...] = ()  # sketches of the weights before and after each run that trained them

    updates: int = 0  # how often training has changed its weights in this process
    _runtimes: dict[str, Runtime] = field(default_factory=dict, repr=False, compare=False)  # by precision

    kind: ClassVar[str]  # its name in a saved model's manifest
    title: ClassVar[tuple[str, str]]  # what a reader is told that it is, and what that means

    has_lm_head: ClassVar = True  # whether it predicts tokens at all
    has_mlm_head: ClassVar = False  # whether its encoder does, and so can score a text alone
    fills: ClassVar = True
    writes: ClassVar = True  # if not, it fills one token a blank
    continues: ClassVar = False  # whether it learns to continue a text, rather than to answer it
    ends_continuations: ClassVar = False  # whether it learns where a text ends
    paired: ClassVar = False  # whether it is an encoder that was given a decoder
    cross_attends: ClassVar = False
    shares_positions: ClassVar = False  # whether what it writes takes up its source's positions
    trains_in_int8: ClassVar = False  # whether its frozen matrices do on a CPU, unless a dtype is named

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_runtimes": {}}  # an engine can't be copied

    def into(self, kind: type[B], **changes: Any) -> B:
        """A model of another kind, or on another network, with the rest of what goes with this one."""
        names = {each.name for each in fields(self)} & {each.name for each in fields(kind)} - {"_runtimes"}
        return kind(**{name: getattr(self, name) for name in names} | changes)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.format.tokenizer

    @property
    def architecture(self) -> Architecture:
        return Architecture(self.config)

    @property
    def device(self) -> torch.device:
        return self.network.device

    @property
    def backend(self) -> str:
        return resolve(self.network.backend, self.device)

    @property
    def max_length(self) -> int:
        return self.format.max_length

    @property
    def task(self) -> str | None:
        """What its task's head is for."""
        return None

    @property
    def labels(self) -> list[str]:
        """The names of that head's outputs."""
        return []

    def masked_lm(self) -> "Bundle":
        """With `has_mlm_head`, its encoder as a model of its own, on the same weights."""
        raise HybridError(f"{self.name} has no masked-language head. Use an encoder or an aligned pairing.")

    def causal_half(self) -> "Bundle | None":
        """The causal model that continues texts for it, and reads on past its fills, if it has one."""
        return None

    def aligned_half(self) -> "Bundle":
        """The model without that half."""
        return self

    # Inference

    def place(
        self, device: str = "auto", dtype: str = "auto", backend: str = "auto", quantize: str | None = None
    ) -> Self:
        target = choose_device("cpu" if quantize == "int8" and device == "auto" else device)
        try:
            resolve(backend, target)
        except ValueError as error:
            raise HybridError(str(error)) from None
        precision = choose_precision(target, str(dtype).removeprefix("torch."), quantize)
        self.check_dtype(precision)
        self.precision = precision
        self.writes_in_int8 = self.suits_int8 and target.type == "cpu" and quantize == dtype == backend == "auto"
        self.network.to(target).use_backend(backend)
        return self

    @property
    def suits_int8(self) -> bool:
        """Whether it is known to lose little by writing in int8."""
        return False

    def check_dtype(self, dtype: str) -> None:
        if dtype == "float16" and self.architecture.overflows_float16:
            raise HybridError(f"The activations of {self.name} overflow float16. Use bfloat16 or float32.")

    @property
    def writing_precision(self) -> str:
        return "int8" if self.writes_in_int8 and self.writes and self.device.type == "cpu" else self.precision

    def runtime(self, writing: bool = False) -> Runtime[Any]:
        """The last call's, unless a weight, the backend or the number of threads has changed since."""
        precision = self.writing_precision if writing else self.precision
        runtime = self._runtimes.get(precision)
        if runtime is not None and not runtime.is_current(self.network, precision):
            runtime = None
            self._runtimes.clear()  # frees their memory first
        return runtime or self._runtimes.setdefault(precision, Runtime(self.network, precision))

    def searching(self) -> AbstractContextManager[None]:
        """The context of a search, which takes many small steps."""
        return left_to_engine(uses_engine(self.network, self.writing_precision))

    def start(self, runtime: Runtime[Any], sources: Prompts, prefixes: Prompts, beams: int, steps: int) -> Session:
        """Encode the sources, and make room for `steps` tokens after each one's forced prefix."""
        raise NotImplementedError

    def causal_caches(self, runtime: Runtime[Any], session: Any) -> Mapping[int, PrefixTrees]:
        """Once a session has ended: what its causal half has read of each source's beams, to read on from there."""
        return {}

    def cache_slots(self, source: int, prefix: int, beams: int, steps: int) -> int:
        """How many tokens' keys and values `start` makes room for, for one source and prefix of these lengths."""
        return 0

    def cache_layout(self, source: int, prefix: int, steps: int) -> tuple[int, ...]:
        """What requests must have in common for each one's keys to stand in the slots that they would have alone."""
        return ()

    def batch_key(self, source: int, prefix: int, steps: int) -> tuple[int, ...]:
        """Only in int8 can a text's slots change its result: see `runtime/engine/stack.py`."""
        return self.cache_layout(source, prefix, steps) if self.writing_precision == "int8" else ()

    def positions(self, source: int, prefix: int, steps: int, longest_blank: int | None = None) -> tuple[int, int]:
        """How many of the decoder's positions a request takes before its first new token, and from there on."""
        return prefix, steps

    @property
    def decoder_start(self) -> list[int]:
        """What the decoder has read when it begins an answer. Penalties count it, as transformers' do."""
        return []

    def encode_prompt(self, text: str) -> list[int]:
        """Of a text to continue. As in a blank, the model sees a last space as part of its first token."""
        text = text.removesuffix(" ")
        if self.ends_continuations and self.tokenizer.is_chat(text):
            return self.tokenizer.encode_chat(text)
        return self.tokenizer.encode_before_word(text) if self.paired else self.tokenizer.encode([text])[0]

    def continuation(self, prompt: list[int], written: list[int], max_tokens: int, rest: Sequence[int] = ()) -> Example:
        """What the model reads to go on with `rest`: at first the whole prompt, and later only the latest tokens."""
        format, context = self.format, prompt
        pose = format.continuation if self.continues else format.midway
        if written:
            horizon = min(max_tokens, format.horizon or max_tokens)
            room = max(1, min(format.context, self.max_length - horizon - len(pose([]).source)))
            context = (prompt[-room:] + written[-room:])[-room:]
        return pose(context, rest)

    # Training. `given` has the settings that the user chose. The default objective is the format's.

    def pretraining_defaults(self, given: Mapping[str, Any], from_scratch: bool) -> dict[str, Any]:
        large_weights = self.architecture.family("decoder").large_weights
        if not from_scratch:
            return {"lr": 1e-3 if given.get("train") == "lora" else 3e-4 if large_weights else 5e-5}
        optimizer = given.get("optimizer", "scaled-adamw" if large_weights else "adamw")
        defaults = {"optimizer": optimizer, "lr": 2e-2 if optimizer == "scaled-adamw" else 1e-3, "max_length": 128}
        return defaults | spelled(self.config.get("pretraining", {}), "the preset")

    def finetuning_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if given.get("train") == "lora":
            return {"lr": 1e-3}
        if self.architecture.family("decoder").large_weights:
            return {"lr": 3e-4}
        return {"lr": 5e-5 * 768 / self.network.config.width}  # a narrower model needs larger steps

    def check_training(self, lora_rank: int, parallel: str) -> None:
        if parallel == "fsdp" and self.architecture.shared == "layers":
            raise HybridError("FSDP can't shard the layers that this decoder shares with its encoder. Use ddp.")

    def trained_weights(self, train: str, lora_rank: int) -> tuple[str, list[str]]:
        """What the setting `train` trains, in words and by name. A LoRA is added if it asks for one."""
        network = self.network
        if train == "all":
            return "all", [name for name, _ in network.named_parameters()]
        if train == "lora":  # a task's own parts have no LoRA, and train whole
            add_lora(network, lora_rank)
            names = [
                name for name, _ in network.named_parameters() if "lora" in name or name.startswith(network.own_parts)
            ]
            return f"a LoRA of rank {lora_rank}", names
        if not self.writes:
            raise HybridError(
                'This model is an encoder, with no decoder to train. Use train="all" or "lora", or pair it.'
            )
        frozen = network.weights_under("encoder.")  # with those that both halves share
        return "the decoder", [name for name, _ in network.named_parameters() if name not in frozen]

    def note_new_weights(self) -> None:
        """Forget what held only for the weights as they were."""
        self.fresh, self.tuning, self._runtimes = False, replace(self.tuning, metrics={}), {}
        self.updates += 1

    def merge_lora(self) -> None:
        merge_lora(self.network)

    def drop_untrained_lora(self) -> None:
        drop_untrained_lora(self.network)

    # Files

    def to_save(self) -> "Bundle":
        """Itself, unless it stands in for another model during a run."""
        return self

    def manifest(self) -> dict[str, Any]:
        """What the manifest must say for a folder to open as this kind."""
        return {}

    def extra_weights(self) -> dict[str, dict[str, Tensor]]:
        """The network's `own_parts`, by the file that each is kept in and its name there. Loading writes into them."""
        return {}

    def extra_models(self) -> dict[str, "Bundle"]:
        """Whole models among those parts, by the subfolder that each is kept in unless the hub has it."""
        return {}

    def transformers_configs(self) -> tuple[dict[str, Any], dict[str, int]]:
        """Its config.json, and the token ids of its generation_config.json if it has one."""
        named = {"architectures": [self.architecture.transformers_class]} if self.has_lm_head else {}
        return self.config | named, {}
