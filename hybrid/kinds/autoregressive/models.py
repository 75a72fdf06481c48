"""The three kinds that run on an `AutoregressiveNetwork`."""

from collections.abc import Mapping
from typing import Any

from hybrid.decoding.session import Session
from hybrid.kinds.autoregressive.network import AutoregressiveNetwork
from hybrid.kinds.autoregressive.session import AutoregressiveSession
from hybrid.kinds.autoregressive.tree_session import TreeSession
from hybrid.kinds.bundle import Bundle, Prompts
from hybrid.runtime.prefix_tree import with_room
from hybrid.runtime.runtime import Runtime


class Autoregressive(Bundle):
    network: AutoregressiveNetwork

    def start(
        self, runtime: Runtime[AutoregressiveNetwork], sources: Prompts, prefixes: Prompts, beams: int, steps: int
    ) -> Session:
        if runtime.on_engine and not (self.cross_attends or self.network.config.local_layers):
            return TreeSession(runtime, prefixes, beams, steps)
        return AutoregressiveSession(runtime, sources, prefixes, beams, steps)

    def cache_slots(self, source: int, prefix: int, beams: int, steps: int) -> int:
        return source + beams * (1 + prefix + steps)

    @property
    def decoder_start(self) -> list[int]:
        return [self.network.first]

    def transformers_configs(self) -> tuple[dict[str, Any], dict[str, int]]:
        first = "decoder_start_token_id" if self.cross_attends else "bos_token_id"
        tokens = {"eos_token_id": self.format.end, "pad_token_id": self.tokenizer.pad, first: self.network.first}
        return tokens | super().transformers_configs()[0], tokens


class CausalLM(Autoregressive):
    kind = "causal"
    title = "Causal model", "Left to right only"
    fills = False
    continues = ends_continuations = True

    def cache_slots(self, source: int, prefix: int, beams: int, steps: int) -> int:
        return with_room(super().cache_slots(source, prefix, beams, steps))


class Seq2Seq(Autoregressive):
    kind = "cross"
    title = "Encoder-decoder", "Pretrained as one"
    cross_attends = True

    def cache_layout(self, source: int, prefix: int, steps: int) -> tuple[int, ...]:
        return (prefix,)


class CrossPairing(Seq2Seq):
    title = "Pairing", "The encoder, with a decoder"
    paired = continues = True

    def pretraining_defaults(self, given: Mapping[str, Any], from_scratch: bool) -> dict[str, Any]:
        """Its cross-attention is new, and needs more than a fine-tuning's rate."""
        return {"lr": {"lora": 1e-3, "decoder": 3e-4}.get(given.get("train", "all"), 1e-4)}
