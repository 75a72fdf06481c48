"""The aligned pairing as a kind of model."""

from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

from torch import Tensor

from hybrid.decoding.distinct import DistinctRows
from hybrid.decoding.session import Session
from hybrid.errors import HybridError
from hybrid.kinds.aligned.decoder import are_continued
from hybrid.kinds.aligned.format import AlignedFormat
from hybrid.kinds.aligned.network import AlignedNetwork
from hybrid.kinds.aligned.tree_session import start_aligned
from hybrid.kinds.bundle import Bundle, Prompts
from hybrid.kinds.masked import MaskedLM, MaskedNetwork
from hybrid.objectives.formats import OneMask
from hybrid.runtime.runtime import Runtime
from hybrid.text.spacing import for_writing

ADAPTER = "adapter.safetensors"
INT8_WIDTH = 768  # of the narrowest half of a shipped pairing


class AlignedPairing(Bundle):
    network: AlignedNetwork

    kind: ClassVar = "aligned"
    title = "Pairing", "The encoder, with a decoder"
    paired = continues = has_mlm_head = shares_positions = True

    def masked_lm(self) -> MaskedLM:
        own = self.network
        return self.into(
            MaskedLM,
            name=self.origin.name if self.origin else f"the encoder of {self.name}",
            network=MaskedNetwork(own.encoder, own.head, own.mask).eval(),
            format=OneMask(self.tokenizer.plain, self.max_length, own.end),
            defaults={},
        )

    @property
    def suits_int8(self) -> bool:
        return is_like_a_shipped_half(self)

    def start(self, runtime: Runtime[Any], sources: Prompts, prefixes: Prompts, beams: int, steps: int) -> Session:
        session = self.new_session(runtime, sources, beams, steps)
        return DistinctRows(session, len(sources), beams) if runtime.on_engine else session

    def new_session(self, runtime: Runtime[Any], sources: Prompts, beams: int, steps: int) -> Session:
        scores = partial(runtime.network.next_scores, are_continued(sources, self.network.mask))
        return start_aligned(runtime, sources, beams, steps, scores)

    def cache_slots(self, source: int, prefix: int, beams: int, steps: int) -> int:
        return source + beams * (steps + 2)

    def positions(self, source: int, prefix: int, steps: int, longest_blank: int | None = None) -> tuple[int, int]:
        """A fill stands at its own blank's positions, so only the longest counts."""
        return source, longest_blank or steps

    def pretraining_defaults(self, given: Mapping[str, Any], from_scratch: bool) -> dict[str, Any]:
        """A large encoder's loss leaps in its first steps unless they are smaller."""
        lr, warmup = (1e-3, 30) if self.network.config.width > 768 else (2e-3, 5)
        defaults = {"train": "decoder", "lora_rank": self.network.rank, "dropout": 0.0, "warmup": warmup}
        return defaults | {"batch_tokens": 1024, "max_length": 128, "lr": 5e-5 if given.get("train") == "all" else lr}

    def finetuning_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        defaults = {"train": "lora", "lora_rank": self.network.rank, "dropout": 0.0}
        return defaults | super().finetuning_defaults({**defaults, **given})

    def check_training(self, lora_rank: int, parallel: str) -> None:
        if lora_rank != self.network.rank:
            raise HybridError(f"This pairing's adapter has rank {self.network.rank}. For another, pair it anew.")
        if parallel == "fsdp":
            raise HybridError("FSDP can't shard the weights that an aligned decoder shares with its encoder. Use ddp.")

    def trained_weights(self, train: str, lora_rank: int) -> tuple[str, list[str]]:
        if train == "all":
            return super().trained_weights(train, lora_rank)
        return "the aligned decoder's adapter", list(self.network.weights_under("decoder."))

    def merge_lora(self) -> None:
        """Its LoRA is its decoder, and stays."""

    drop_untrained_lora = merge_lora

    def manifest(self) -> dict[str, Any]:
        return {"rank": self.network.rank}

    def extra_weights(self) -> dict[str, dict[str, Tensor]]:
        return {ADAPTER: self.network.weights_under("decoder.")}


def is_like_a_shipped_half(half: Bundle) -> bool:
    """Of the same family, and no narrower. Adapting a model leaves it as robust to rounding as it was."""
    return half.architecture.family("decoder").suits_int8 and half.network.config.width >= INT8_WIDTH


def align(encoder: Bundle, rank: int) -> AlignedPairing:
    if not isinstance(encoder, MaskedLM):
        raise HybridError(
            f"{encoder.name} has no masked-language head, which the aligned decoder writes with. "
            'Pair the model that it was tuned from, or use decoder="cross".'
        )
    if encoder.network.config.positions == "relative":
        raise HybridError(
            f'The aligned decoder can\'t use the relative positions of {encoder.name}. Use decoder="cross".'
        )
    masked = encoder.network
    network = AlignedNetwork(masked.encoder, masked.head, masked.mask, rank).eval()
    format = AlignedFormat(for_writing(encoder.tokenizer), encoder.max_length, network.end)
    return encoder.into(AlignedPairing, network=network, format=format)
