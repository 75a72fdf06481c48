"""The guided pairing as a kind of model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from torch import Tensor

from hybrid.kinds.aligned.format import AlignedFormat
from hybrid.kinds.aligned.network import AlignedNetwork
from hybrid.kinds.aligned.pairing import ADAPTER, AlignedPairing, is_like_a_shipped_half
from hybrid.kinds.autoregressive.models import CausalLM
from hybrid.kinds.autoregressive.network import AutoregressiveNetwork
from hybrid.kinds.bundle import Bundle, Origin, Prompts, Tuning
from hybrid.kinds.guided.network import GuidedNetwork
from hybrid.kinds.guided.session import GuidedSession
from hybrid.kinds.guided.vocabularies import Vocabularies
from hybrid.nn.lora import add_lora, drop_untrained_lora, without_lora
from hybrid.objectives import Mixture, Phrases, Span
from hybrid.objectives.blanks import Blanks
from hybrid.objectives.formats import Plain
from hybrid.runtime.prefix_tree import PrefixTrees
from hybrid.runtime.runtime import Runtime


class Windowed(Plain):
    """The causal half's format. It can write past its model's length, by reading the latest tokens anew."""

    context = 512

    @property
    def horizon(self) -> int:  # type: ignore[override]
        return min(self.context, self.max_length // 8)


@dataclass
class CausalHalf(CausalLM):
    """The causal model as a writer of its own, since on a plain continuation the encoder adds nothing.

    It runs in its pairing's runtime, so that fills and continuations share one engine and one prompt cache.
    """

    pairing: Bundle | None = field(default=None, repr=False, compare=False)

    paired = True

    def runtime(self, writing: bool = False) -> Runtime[Any]:
        assert self.pairing is not None
        return self.pairing.runtime(writing).part("causal")


class GuidedFormat(AlignedFormat):
    """The causal model continues texts alone, so the pair needs no continuations."""

    objective = Mixture((Blanks(), Phrases(), Span(whole_words=True), Span(mean_span=1.5)), (0.64, 0.3, 0.03, 0.03))


@dataclass
class GuidedPairing(AlignedPairing):
    network: GuidedNetwork
    # What goes with `network.causal`.
    causal_config: dict[str, Any] = field(default_factory=dict)
    causal_origin: Origin | None = None

    kind = "guided"
    title = "Guided pairing", "The encoder, with a causal model"
    trains_in_int8 = True

    def causal_half(self) -> CausalHalf:
        vocabularies, causal = self.network.vocabularies, self.network.causal
        format = Windowed(vocabularies.causal, vocabularies.max_length, vocabularies.end)
        own = {"config": self.causal_config, "origin": self.causal_origin}
        return self.into(CausalHalf, network=causal, format=format, pairing=self, **own)

    def aligned_half(self) -> AlignedPairing:
        own = self.network
        network = AlignedNetwork(own.encoder, own.head, own.mask, own.rank, own.decoder).eval()
        defaults = {name: value for name, value in self.defaults.items() if name != "min_tokens"}
        return self.into(AlignedPairing, network=network, format=AlignedFormat(**vars(self.format)), defaults=defaults)

    @property
    def suits_int8(self) -> bool:
        return super().suits_int8 and is_like_a_shipped_half(self.causal_half())

    def new_session(self, runtime: Runtime[Any], sources: Prompts, beams: int, steps: int) -> GuidedSession:
        return GuidedSession(runtime, sources, beams, steps)

    def causal_caches(self, runtime: Runtime[Any], session: Any) -> Mapping[int, PrefixTrees]:
        """Only the CPU engine's are kept. On a GPU, reading many rows again takes no longer than a few."""
        return cast(GuidedSession, session.session).causal_caches() if runtime.on_engine else {}

    def cache_slots(self, source: int, prefix: int, beams: int, steps: int) -> int:
        return 2 * super().cache_slots(source, prefix, beams, steps)  # each half has a cache

    def pretraining_defaults(self, given: Mapping[str, Any], from_scratch: bool) -> dict[str, Any]:
        defaults = super().pretraining_defaults(given, from_scratch)
        if given.get("train") == "prefix":  # its mask is dense, so short passes are the quickest on a CPU
            defaults |= {"lr": 0.02, "batch_tokens": 512, "decay": 0.8}
            return defaults | {"micro_batch": 256 if self.device.type == "cpu" else 1024}
        if self.device.type == "cpu":  # three passes a step are as quick as one, and keep a third of the activations
            defaults["micro_batch"] = 400
        if given.get("train", "lora") == "lora":
            defaults["rehearsal"] = 2.0
        return defaults | {"train": "lora", "lr": min(defaults["lr"], 1e-3)}

    def trained_weights(self, train: str, lora_rank: int) -> tuple[str, list[str]]:
        if train == "all":
            return super().trained_weights(train, lora_rank)
        if train == "decoder":
            return "the adapter and the gate", [name for name in self.adapter() if not name.startswith("causal.")]
        add_lora(self.network.causal, lora_rank)
        return "the adapter, the gate and the causal model's LoRA", list(self.adapter())

    def drop_untrained_lora(self) -> None:
        drop_untrained_lora(self.network.causal)

    def adapter(self) -> dict[str, Tensor]:
        lora = {name: weight for name, weight in self.network.weights_under("causal.").items() if "lora" in name}
        return self.network.weights_under("decoder.") | self.network.weights_under("gate.") | lora

    def manifest(self) -> dict[str, Any]:
        return super().manifest() | {"causal_lora": any(name.startswith("causal.") for name in self.adapter())}

    def extra_weights(self) -> dict[str, dict[str, Tensor]]:
        return {ADAPTER: self.adapter()}

    def extra_models(self) -> dict[str, Bundle]:
        half = self.causal_half()
        return {"causal": half.into(CausalLM, network=without_lora(half.network), defaults={}, tuning=Tuning())}


def guide(aligned: AlignedPairing, causal: Bundle) -> GuidedPairing:
    """The two models' weights become the new one's, and aren't copied."""
    decoder = cast(AutoregressiveNetwork, causal.network)
    vocabularies = Vocabularies(
        aligned.tokenizer, causal.tokenizer, decoder.first, causal.format.end, causal.max_length
    )
    return aligned.into(
        GuidedPairing,
        network=GuidedNetwork(aligned.network, decoder, vocabularies).eval(),
        format=GuidedFormat(**vars(aligned.format)),
        causal_config=causal.config,
        causal_origin=causal.origin,
    )
