"""One optimizer step and one held-out loss, over any number of micro-batches and processes."""

import copy
import itertools
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from hybrid.errors import HybridError
from hybrid.flags import setting
from hybrid.kinds.bundle import Bundle
from hybrid.nn.layers import Block
from hybrid.nn.network import LanguageModel
from hybrid.objectives import Example, Objective, Sampler, make_examples, pack, packed_batch
from hybrid.runtime.devices import native_bfloat16
from hybrid.runtime.transfer import send
from hybrid.training.cluster import Cluster
from hybrid.training.compiling import compilable, compiled
from hybrid.training.int8 import int8_methods, runs_int8, using
from hybrid.training.optimizer import make_optimizer
from hybrid.training.order import Batch, derive
from hybrid.training.rehearsal import Rehearsal
from hybrid.training.replay import Packed, Replays
from hybrid.training.settings import Settings
from hybrid_kernels.backends import resolve

SMALL_MODEL = 20_000_000  # weights; a smaller model is cheap enough on a CPU to keep fp32's exactness


class Outcome(NamedTuple):
    loss: float
    grad_norm: float
    data_seconds: float  # spent in corrupting and packing documents


class Trainer:
    """Trains the weights of `bundle.network` that require gradients."""

    def __init__(
        self, bundle: Bundle, objective: Objective, settings: Settings, cluster: Cluster, say: Callable[[str], None]
    ) -> None:
        self.bundle, self.objective, self.settings, self.cluster, self.say = bundle, objective, settings, cluster, say
        self.device, self.micro_batch = bundle.device, settings.micro_batch
        self.sampler = Sampler(self.device, bundle.backend)
        self.precision = choose_precision(bundle, settings)
        self.dtype = torch.float32 if self.precision == "int8" else getattr(torch, self.precision)
        self.sharded = cluster.size > 1 and settings.parallel == "fsdp"

        self.network: Any = _shard(bundle.network, cluster) if self.sharded else bundle.network
        self.weights = {name: weight for name, weight in self.network.named_parameters() if weight.requires_grad}
        self.optimizer = make_optimizer(self.weights.values(), settings)
        self.scaler = torch.amp.GradScaler(self.device.type, enabled=self.dtype == torch.float16)
        self.int8 = int8_methods(cast(LanguageModel, self.network)) if self.precision == "int8" else []
        self.rehearsal = Rehearsal(bundle, settings.batch_tokens) if settings.rehearsal else None
        self.ddp = None
        if cluster.size > 1 and not self.sharded:
            # Its own broadcast would write to the frozen weights too, and so copy those that are mapped.
            self.ddp = DistributedDataParallel(self.network, init_sync=False)
            for weight in self.weights.values():
                torch.distributed.broadcast(weight.detach(), 0)

        on_kernels = resolve(bundle.backend, self.device) == "triton"
        fast = on_kernels and self.device.type == "cuda" and settings.compile is not False
        self.compiled = compilable(self.network, on_kernels) if fast or settings.compile else []
        self.replays, self.grads = None, []
        if fast and cluster.size == 1 and self.network.paddable and not settings.activation_checkpointing:
            self.replays = Replays(self._learn, self.device, say)
            self.grads = [torch.zeros_like(weight) for weight in self.weights.values()]

    def step(self, batch: Batch, step: int, lr: float) -> Outcome:
        """Update the weights, unless the loss or its gradient isn't finite."""
        self.network.train()
        if self.settings.train == "decoder" and self.network.encoder is not None:
            self.network.encoder.eval()
        with compiled(self.compiled):
            sums, data_seconds = self._within_memory(lambda: self._accumulate(batch, step))
        for weight in self.weights.values():
            if weight.grad is None:  # one that this step didn't use must fare the same however the step was divided
                weight.grad = torch.zeros_like(weight)
        grads: list[Any] = [weight.grad for weight in self.weights.values()]
        self.scaler.unscale_(self.optimizer)
        unclipped = _whole(nn.utils.get_total_norm(grads))
        total, count, norm = torch.cat([sums, unclipped[None]]).tolist()  # the step's one wait for the device
        total, count = self.cluster.total([total, count])

        # Processes average their gradients. Undo that, divide by the whole step's predicted tokens, and clip.
        factor = self.cluster.size * self.settings.batch_tokens / max(count, 1)
        norm *= factor
        torch._foreach_mul_(grads, factor * min(1.0, (self.settings.clip or math.inf) / (norm + 1e-6)))
        # In float16 an overflowing gradient is routine: the scaler passes over the step, and lowers its scale.
        if not math.isfinite(total) or not (math.isfinite(norm) or self.scaler.is_enabled()):
            raise FloatingPointError
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.bundle.note_new_weights()
        return Outcome(total / max(count, 1), norm, data_seconds)

    def _accumulate(self, batch: Batch, step: int) -> tuple[Tensor, float]:
        """The total loss and the count of tokens, and the seconds spent in making batches."""
        torch.manual_seed(derive(self.settings.seed, "dropout", step, self.cluster.rank))
        self._zero_grads()
        if self.rehearsal:  # every process does the same, and the last micro-batch's backward pass then sums them
            with self.in_precision():
                divergence = self.rehearsal.divergence(self.settings.seed, step)
            self.scaler.scale(self.settings.rehearsal * divergence / self.cluster.size).backward()
        shares = self._shares(batch)
        sums, data_seconds = torch.zeros(2, device=self.device), 0.0
        for index, (share, counts) in enumerate(shares, 1):
            began = time.perf_counter()
            documents, seeds = batch.documents[share], batch.seeds[share]
            packed = packed_batch(self.objective, documents, seeds, self.bundle.format, self.sampler)
            data_seconds += time.perf_counter() - began
            with self.ddp.no_sync() if self.ddp and index < len(shares) else nullcontext():
                sums += self.replays(self.network.pad(packed)) if self.replays else self._learn(packed, counts)
        return sums, data_seconds

    def _learn(self, packed: Packed, counts: bool = True) -> Tensor:
        """Add a micro-batch's gradients to the weights', and give its total loss and its count of tokens."""
        with self.in_precision():
            output = (self.ddp or self.network)(**packed)
        count = output.count * counts
        self.scaler.scale(output.loss * count / self.settings.batch_tokens).backward()
        return torch.stack([output.loss.detach() * count, count])

    def _zero_grads(self) -> None:
        if not self.replays:
            self.optimizer.zero_grad()
            return
        torch._foreach_zero_(self.grads)
        for weight, grad in zip(self.weights.values(), self.grads, strict=True):
            weight.grad = grad

    @torch.no_grad()
    def evaluate(self, batch: Batch, shuffled: bool = False) -> float:
        """The loss on `batch`. If `shuffled`, each target gets the source of another document."""
        self.network.eval()
        examples = make_examples(self.objective, batch.documents, batch.seeds, self.bundle.format, self.sampler)
        if shuffled:
            examples = [Example(examples[index - 1].source, each.target) for index, each in enumerate(examples)]

        def sums() -> Iterator[tuple[float, float]]:
            torch.manual_seed(derive("held out"))  # a network may sample even now, as ELECTRA's generator does
            for share, counts in self._shares(batch):
                with self.in_precision():
                    output = self.network(**self._pack(examples[share]))
                yield float(output.loss * output.count) * counts, float(output.count) * counts

        total, count = self.cluster.total(self._within_memory(lambda: np.sum(list(sums()), 0).tolist()))
        if self.sharded:
            self.network.reshard()  # with no backward pass, nothing else does
        return total / max(count, 1)

    @torch.no_grad()
    def publish(self) -> None:
        """Bring the bundle's own network up to date, when a sharded copy of it is what trains."""
        if self.sharded:
            for name, weight in self.weights.items():
                self.bundle.network.get_parameter(name).copy_(_whole(weight))
        self.bundle.network.eval()

    def _shares(self, batch: Batch) -> list[tuple[slice, bool]]:
        """This process's micro-batches, of about even size, and whether each counts.

        Every process must run as many passes as the others. One that has no documents repeats the first, for nothing.
        """
        ends, size = np.cumsum([len(document) for document in batch.documents]), self.cluster.size
        parts = size * math.ceil(ends[-1] / (size * self.micro_batch))
        cuts = np.unique(np.searchsorted(ends, np.arange(parts + 1) * ends[-1] / parts, "right")).tolist()
        shares = [(slice(start, end), True) for start, end in itertools.pairwise(cuts)]
        shares += [(slice(0, 1), False)] * (-len(shares) % size)
        return shares[self.cluster.rank :: size]

    def _pack(self, examples: Sequence[Example]) -> dict[str, Tensor]:
        return {name: send(tensor, self.device, tensor.dtype) for name, tensor in pack(examples).items()}

    def in_precision(self) -> AbstractContextManager[Any]:
        """The context of a forward pass."""
        if self.precision == "int8":
            return using(self.int8)
        return nullcontext() if self.dtype == torch.float32 else torch.autocast(self.device.type, self.dtype)

    def _within_memory(self, job: Callable[[], Any]) -> Any:
        """Run `job`, with smaller micro-batches until it fits."""
        while True:
            try:
                return job()
            except torch.OutOfMemoryError:
                graphed = self.replays and self.replays.graphs
                share = min(self.micro_batch, math.ceil(self.settings.batch_tokens / self.cluster.size))
                # The other processes are waiting inside a collective, and can't be told to start the step again.
                if not graphed and (self.cluster.size > 1 or share <= self.settings.max_length):
                    raise HybridError(
                        f"Out of GPU memory on micro-batches of {share:,} tokens. Lower {setting('micro_batch')} or "
                        f"{setting('max_length')}, or use {setting('activation_checkpointing', True)}, "
                        f"{setting('train', 'lora')} or {setting('parallel', 'fsdp')}."
                    ) from None
            if self.replays and graphed:
                self.replays.stop()
                self.say("Out of GPU memory: training without CUDA graphs.")
            else:
                self.micro_batch = share // 2
                self.say(f"Out of GPU memory: halved the micro-batch to {self.micro_batch:,} tokens.")
            torch.cuda.empty_cache()


def choose_precision(bundle: Bundle, settings: Settings) -> str:
    """The type of the passes' products. What trains, and its optimizer, stay in float32."""
    device, weights = bundle.device, list(bundle.network.parameters())
    if settings.dtype != "auto":
        return settings.dtype
    if device.type == "cuda":
        if native_bfloat16(device):
            return "bfloat16"
        return "float32" if bundle.architecture.overflows_float16 else "float16"
    if sum(weight.numel() for weight in weights) <= SMALL_MODEL:
        return "float32"
    traced = settings.compile or settings.activation_checkpointing  # either would run a block's plain code again
    if bundle.trains_in_int8 and runs_int8(device) and settings.train != "all" and not traced:
        return "int8"
    return "bfloat16" if native_bfloat16(device) else "float32"


def _shard(network: Any, cluster: Cluster) -> Any:
    """A copy under FSDP2. The original waits in host memory, to be saved from."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    # A block's keys are a view, but nothing changes them in place, which is all that FSDP fears.
    warnings.filterwarnings("ignore", "FSDP2-wrapped module .* returned a view tensor")
    mesh = init_device_mesh(network.device.type, (cluster.size,))
    sharded = copy.deepcopy(network.cpu())
    for module in sharded.modules():
        if isinstance(module, Block):
            fully_shard(module, mesh=mesh)
    return fully_shard(sharded, mesh=mesh)


def _whole(tensor: Tensor) -> Tensor:
    """A sharded tensor gathered, or a plain one as it is."""
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor
