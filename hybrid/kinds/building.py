"""From a config.json to the kind of model that it describes."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from hybrid.errors import HybridError
from hybrid.families.architecture import Architecture
from hybrid.kinds.autoregressive.formats import PairedSentinels, TwoTokenizers
from hybrid.kinds.autoregressive.models import CausalLM, CrossPairing, Seq2Seq
from hybrid.kinds.autoregressive.network import AutoregressiveNetwork
from hybrid.kinds.bundle import Bundle
from hybrid.kinds.encoder import Encoder, EncoderNetwork
from hybrid.kinds.masked import MaskedLM, MaskedNetwork
from hybrid.nn.stack import Head, Stack
from hybrid.objectives.formats import OneMask, Plain, Rewrite, Sentinels
from hybrid.text.spacing import for_writing
from hybrid.text.tokenizer import Tokenizer


def empty_bundle(
    name: str, config: dict[str, Any], tokenizer: Tokenizer, writing: Tokenizer | None = None, mlm_head: bool = True
) -> Bundle:
    """Its weights have shapes but no storage. `writing` is the decoder's tokenizer, if it has one of its own."""
    config = Architecture(config).with_inherited_keys()
    architecture = Architecture(config)
    encoder, decoder = architecture.stacks.get("encoder"), architecture.stacks.get("decoder")
    length = min(stack.max_length for stack in architecture.stacks.values())
    with torch.device("meta"), _Uninitialised():
        if decoder is None:
            stack = Stack(architecture.stacks["encoder"])
            format = OneMask(tokenizer, length, stack.config.vocabulary)
            if not (mlm_head and architecture.family("encoder").head):
                return Encoder(name, EncoderNetwork(stack).eval(), format, config)
            if tokenizer.mask is None:
                raise HybridError("The encoder's tokenizer has no mask token. Use the one it was trained with.")
            return MaskedLM(name, MaskedNetwork(stack, Head(stack), tokenizer.mask).eval(), format, config)
        first, end = architecture.ends(writing or tokenizer)
        network = AutoregressiveNetwork(encoder, decoder, first, architecture.shared).eval()

    if encoder is None:
        return CausalLM(name, network, Plain(tokenizer, length, end), config)
    # An EncoderDecoderModel is a pairing of ours if it has sentinels. One from transformers only answers.
    kind = CrossPairing if architecture.paired and tokenizer.sentinels else Seq2Seq
    if writing:
        reader = Sentinels(tokenizer, encoder.max_length, end)
        return kind(name, network, TwoTokenizers(writing, length, end, reader), config)
    if tokenizer.mask is None:
        return kind(name, network, Sentinels(tokenizer, length, end), config)
    if architecture.paired or tokenizer.sentinels:
        return kind(
            name, network, PairedSentinels(for_writing(tokenizer) if kind.paired else tokenizer, length, end), config
        )
    return kind(name, network, Rewrite(tokenizer, length, end), config)


class _Uninitialised(TorchFunctionMode):
    """Skips `torch.nn.init`, whose first call on the meta device spends seconds importing the compiler."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return kwargs["tensor"]
        return func(*args, **(kwargs or {}))
