"""An encoder with no head that predicts words: a sentence model, a T5's encoder, or what a task's head stands on."""

from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from hybrid.errors import HybridError
from hybrid.kinds.bundle import Bundle
from hybrid.nn.network import Network, Output
from hybrid.nn.pooling import Pooling
from hybrid.nn.rows import Rows
from hybrid.nn.stack import Stack
from hybrid.objectives.formats import OneMask

ABOUT_A_HEAD = ("architectures", "id2label", "label2id", "num_labels", "_num_labels", "problem_type")
SHARPNESS = 20.0  # cosines are multiplied by this before their softmax, as in sentence-transformers


class EncoderNetwork(Network):
    encoder: Stack

    def __init__(self, encoder: Stack) -> None:
        super().__init__()
        self.config, self.encoder = encoder.config, encoder


class ContrastiveNetwork(EncoderNetwork):
    """Learns to embed each source nearer its own target than the others of its batch (Henderson et al. 2017)."""

    own_parts = ("pooling.",)

    def __init__(self, encoder: Stack, pooling: Pooling, skip: int) -> None:
        super().__init__(encoder)
        self.pooling, self.skip = pooling, skip

    def forward(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Output:
        lengths = torch.cat([source_lengths, target_lengths])
        hidden = self.encoder.read(Rows.packed(torch.cat([source, target]), lengths)).hidden[0]
        with torch.autocast(hidden.device.type, enabled=False):  # cosines near 1 differ in bits that bf16 lacks
            sources, targets = F.normalize(self.pooling(hidden, lengths, self.skip), dim=1).chunk(2)
            logits = SHARPNESS * sources @ targets.T
        own = torch.arange(len(logits), device=logits.device)
        return Output(F.cross_entropy(logits, own), own.new_full((), len(own)))


class Encoder(Bundle):
    network: EncoderNetwork

    kind = "encoder"
    title = "Bare encoder", "One token a blank"
    has_lm_head: ClassVar = False
    writes = False


def encoder_of(bundle: Bundle) -> Encoder:
    """The model's encoder, as a model of its own that shares its weights."""
    stack, family = bundle.network.encoder, bundle.architecture.family("encoder")
    if stack is None or (family.decoder and not family.encoder_architecture):
        raise HybridError(
            f"{bundle.name} has no encoder that stands alone. For this task use a masked model such as "
            "distilbert/distilroberta-base, a pairing or a T5."
        )
    config = {key: value for key, value in bundle.architecture.half("encoder").items() if key not in ABOUT_A_HEAD}
    if family.encoder_architecture:
        config |= {"architectures": [family.encoder_architecture], "is_encoder_decoder": False}
    format = OneMask(bundle.format.source_tokenizer, stack.config.max_length, stack.config.vocabulary)
    network = EncoderNetwork(stack)
    return Encoder(bundle.name, network, format, config, tuning=bundle.tuning, provenance=bundle.provenance)
