"""Prefix tuning (Li and Liang 2021): learned keys and values that the causal half reads before a task's prompt.

A prefix is a tensor [layers, 2, H, P, D]. It changes none of the model's weights, so one int8 engine serves every task,
and plain continuations stay as they were.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from hybrid.decoding.session import Session
from hybrid.kinds.autoregressive.network import AutoregressiveNetwork
from hybrid.kinds.autoregressive.tree_session import TreeSession
from hybrid.kinds.bundle import Bundle, Prompts
from hybrid.kinds.guided.pairing import CausalHalf
from hybrid.nn.network import LanguageModel
from hybrid.nn.rows import Rows
from hybrid.nn.stack import AttentionMasks
from hybrid.objectives.formats import BlankFormat, Runs
from hybrid.runtime.prefix_tree import Tree
from hybrid.runtime.runtime import Runtime
from hybrid.runtime.transfer import send

SUFFIX = ".prefix"  # of a prefix's name among a model's `heads`, after its operation's


@torch.no_grad()
def read_as_prefix(causal: AutoregressiveNetwork, tokens: Sequence[int]) -> Tensor:
    """The keys and values of real text. A prefix that starts from those learns far sooner than a random one."""
    return torch.stack(causal.decoder.read(Rows.joined([tokens], causal.device), keep=True).kv)[:, :, 0]


class Prompting(BlankFormat):
    """A blank follows a prompt, and the text after it closes it."""

    name = "prompt"
    has_source = False

    def source(self, kept: Runs) -> list[int]:
        return []

    def literals(self, kept: Runs) -> list[list[int]]:
        return list(map(list, kept))


@dataclass
class PrefixedHalf(CausalHalf):
    """The causal half once it has read a prefix. It fills one prompt's blank at a time."""

    prefix: Tensor = field(default_factory=Tensor, repr=False, compare=False)

    @classmethod
    def of(cls, causal: Bundle, prefix: Tensor) -> "PrefixedHalf":
        format = Prompting(causal.tokenizer, causal.max_length - prefix.shape[3], causal.format.end)
        return causal.into(cls, format=format, prefix=prefix)

    def start(self, runtime: Runtime[Any], sources: Prompts, prefixes: Prompts, beams: int, steps: int) -> Session:
        return TreeSession(runtime, prefixes, beams, steps, self.prefix)


class PrefixedNetwork(LanguageModel):
    """A source is a prompt. A target holds one or more answers to it, each of which closes with the token `end`."""

    def __init__(self, causal: AutoregressiveNetwork, start: Tensor, end: int) -> None:
        super().__init__()
        self.config, self.encoder, self.decoder, self.head = causal.config, None, causal.decoder, causal.head
        self.start, self.end = start.to(causal.device, torch.float32), end
        # Keys and values differ in size by orders of magnitude, so each head's change is learned in its own units.
        self.scale = self.start[..., 1:, :].square().mean((3, 4), keepdim=True).sqrt()
        self.change = nn.Parameter(torch.zeros_like(self.start[..., 1:, :]))

    @property
    def prefix(self) -> Tensor:
        """Its first slot stays as it is, since a causal model parks its attention there."""
        return torch.cat([self.start[..., :1, :], self.start[..., 1:, :] + self.scale * self.change], 3)

    def predict(self, source: Tensor, source_lengths: Tensor, target: Tensor, target_lengths: Tensor) -> Tensor:
        """A prompt is read once, and its answers are branches of it."""
        tree, predicting = Tree(), []
        prompts, answers = source.cpu().split(source_lengths.tolist()), target.cpu().split(target_lengths.tolist())
        for prompt, written in zip(prompts, answers, strict=True):
            node = fork = tree.add(prompt.tolist())[-1]
            for token in written.tolist():
                predicting.append(node)
                node = fork if token == self.end else tree.add([token], node)[0]

        slots, nodes = self.start.shape[3], len(tree.tokens)
        visible = np.tile(np.arange(slots + nodes) < slots, (nodes, 1))
        for node in range(nodes):
            tree.mark_ancestors(node, visible[node, slots:])
        tokens, positions = send([tree.tokens], self.device), send([tree.positions], self.device) + slots
        masks = AttentionMasks(send(torch.from_numpy(visible), self.device, torch.bool)[None, None])
        x = self.decoder.embed(tokens, positions)
        hidden = self.decoder.after(self.prefix[:, :, None].unbind(), x, positions, masks)
        return hidden[0, send(predicting, self.device)]


@dataclass
class PrefixTuning(Bundle):
    """What the training loop is given in place of a guided pairing, when only one of its prefixes trains."""

    network: PrefixedNetwork
    pairing: Bundle | None = field(default=None, repr=False, compare=False)
    key: str = ""

    trains_in_int8 = True

    def trained_weights(self, train: str, lora_rank: int) -> tuple[str, list[str]]:
        return "the causal half's prefix", ["change"]

    def drop_untrained_lora(self) -> None:
        """The pairing's LoRA is none of this run's business."""

    def to_save(self) -> Bundle:
        assert self.pairing is not None
        heads = self.pairing.heads | {self.key: self.network.prefix.detach().to("cpu", torch.float16)}
        return replace(self.pairing, heads=heads, provenance=self.provenance, shipped=False)
