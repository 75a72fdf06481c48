"""A causal decoder's KV cache as a tree of tokens for each text, so that no prefix is ever run twice.

Beams and candidates are branches. Each token has one slot and sees its ancestors, so nothing is copied when beams are
reordered, and a word that must be tokenised anew is just another branch.
"""

import weakref
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from hybrid.nn.stack import AttentionMasks, Stack
from hybrid.runtime.kv_cache import KVCache
from hybrid.runtime.prompt_cache import Prompt
from hybrid.runtime.runtime import Runtime
from hybrid.runtime.transfer import send
from hybrid.runtime.workspace import Sizes, StaticWorkspace, Workspace, borrow, bucket

ROOT = -1
LEARNED = -2  # stands for the token of a slot whose keys and values were learned
GROWTH, MAX_ROOM = 64, 1024  # slots
SHARED, CHUNK = 32, 128  # the most new tokens of a text in a pass of all texts, and in one of its own


def with_room(slots: int) -> int:
    """The size that a cache grows to when it needs so many slots."""
    return slots + max(GROWTH, slots // 8)


class Tree:
    """A node is its slot's index."""

    def __init__(self) -> None:
        self.children: dict[tuple[int, int], int] = {}  # by parent and token
        self.tokens: list[int] = []
        self.parents: list[int] = []
        self.positions: list[int] = []
        self.chains: list[int] = []  # where the run of slots starts in which each is the last one's child
        self.done = 0  # nodes that have been run

    @property
    def prompt(self) -> list[int]:
        """Its first tokens, as far as each is the last one's child."""
        return self.tokens[: self.chains.count(0)]

    def add(self, tokens: Sequence[int], node: int = ROOT) -> list[int]:
        """The nodes of `tokens` after `node`."""
        nodes = []
        for token in tokens:
            parent, node = node, self.children.setdefault((node, token), len(self.tokens))
            if node == len(self.tokens):
                self.tokens.append(token)
                self.parents.append(parent)
                self.positions.append(0 if parent == ROOT else self.positions[parent] + 1)
                self.chains.append(self.chains[parent] if ROOT != parent == node - 1 else node)
            nodes.append(node)
        return nodes

    def mark_ancestors(self, node: int, visible: np.ndarray) -> None:
        while node != ROOT:
            visible[self.chains[node] : node + 1] = True
            node = self.parents[self.chains[node]]


class PrefixTrees:
    """Add tokens to `trees`, and then ask for their `states`.

    Attention adds up a lone row in another order than it does several, so a pass has at least `fewest_rows`. That may
    be 1 only if no text ever has more in a shared pass.
    """

    def __init__(self, runtime: Runtime, stack: Stack, texts: int, fewest_rows: int = 2, room: int = 0) -> None:
        """`room` is how many nodes a text may gain after its first call. On the engine they cost nothing until then."""
        self.runtime, self.stack, self.fewest_rows = runtime, stack, fewest_rows
        self.room = min(room, MAX_ROOM) if runtime.on_engine else 0
        self.trees, self.device = [Tree() for _ in range(texts)], stack.tokens.weight.device
        self.lends = runtime.on_engine and texts == 1 and not room  # its memory to the prompt cache, in place of a copy
        self._allocate(Workspace(Sizes(texts, 0, 0), self.device))

    def start_with(self, prefix: Tensor) -> int:
        """Begin a lone, empty tree with learned keys and values [layers, 2, H, P, D]. Gives the last node."""
        [tree] = self.trees
        nodes = tree.add([LEARNED] * prefix.shape[3])
        self._make_room()
        self.cache.start_with(prefix)
        tree.done = len(nodes)
        return nodes[-1]

    def states(self, nodes: Sequence[Sequence[int]]) -> Tensor:
        """The last hidden state [N, W] of each text's nodes, one text after another."""
        if self.lends and not self.trees[0].done:
            self._take_over()
        self._make_room()
        for index, tree in enumerate(self.trees):
            if not tree.done:
                self._open(index)
            if len(tree.tokens) - tree.done > SHARED:
                self._run_alone(index)
        if most := max(len(tree.tokens) - tree.done for tree in self.trees):
            self._run_together(max(most, self.fewest_rows))
        places = [(text, node) for text, each in enumerate(nodes) for node in each]
        return self.hidden[send(places, self.device).unbind(1)]

    def keep(self, texts: Sequence[int]) -> None:
        """Go on with these texts only."""
        for new, old in enumerate(texts):
            if new != old:
                kv = self.cache.kv[..., : self.trees[old].done, :]
                kv[:, :, new], self.hidden[new] = kv[:, :, old], self.hidden[old]
        self.trees = [self.trees[index] for index in texts]

    def alone(self, index: int, copy: bool) -> "PrefixTrees":
        """One text's tree as a cache of its own. Unless it is a `copy`, this one must not be used again."""
        tree, own = self.trees[index], PrefixTrees(self.runtime, self.stack, 1)
        own.trees, own.cache.kv, own.hidden = [tree], self.cache.kv[:, :, index, None], self.hidden[index, None]
        if copy:
            own.cache.kv, own.hidden = own.cache.kv[..., : tree.done, :].clone(), own.hidden[:, : tree.done].clone()
        return own

    def _take_over(self) -> None:
        """Go on in the memory of an ended tree whose prompt was nearly this one, as at a draft's last keystroke."""
        tree = self.trees[0]
        if known := self.runtime.prompts.take(tree.prompt):
            self.cache.kv, self.hidden, tree.done = known.kv[:, :, None], known.hidden[None], len(known.tokens)
            self._make_room()
            self._run_alone(0)
            self.remember(0)

    def _open(self, index: int) -> None:
        """Run a text's first tokens, less those that a recent prompt began with, as a draft does when it grows."""
        tree = self.trees[index]
        tree.done = self.runtime.prompts.copy_start(tree.prompt, self.cache.kv[:, :, index], self.hidden[index])
        is_new = tree.done < len(tree.prompt)
        self._run_alone(index)
        if is_new:
            self.remember(index)

    def remember(self, index: int) -> None:
        prompt = Prompt(self.trees[index].prompt, self.cache.kv[:, :, index], self.hidden[index], weakref.ref(self))
        self.runtime.prompts.add(prompt, copy=not self.lends)

    def _run_alone(self, index: int) -> None:
        tree = self.trees[index]
        while waiting := len(tree.tokens) - tree.done:
            texts = slice(index, index + 1)
            self._run(texts, *self._next_rows(texts, max(2, min(waiting, CHUNK))))

    def _run_together(self, rows: int) -> None:
        """In a static workspace this pass is a CUDA graph, with one for each of a few numbers of rows."""
        workspace, texts = self.workspace, slice(len(self.trees))
        if not isinstance(workspace, StaticWorkspace):
            self._run(texts, *self._next_rows(texts, rows))
            return
        rows, batch = bucket(rows), len(self.hidden)
        table, visible = self._next_rows(texts, rows)
        table = workspace.hold(f"table of {rows}", table, (3, batch, rows))
        visible = workspace.hold(f"mask of {rows}", visible, (batch, *visible.shape[1:]), idle=True)
        workspace.replay(f"{rows} rows", partial(self._run, slice(batch), table, visible))

    def _next_rows(self, texts: slice, rows: int) -> tuple[Tensor, Tensor]:
        """The tokens, positions and slots [3, B, L] of each text's next nodes, and the slots that they see [B, L, S].

        A text that has fewer is padded, in slots that its later nodes will take.
        """
        trees = self.trees[texts]
        tokens, positions, slots = table = np.zeros((3, len(trees), rows), np.int64)
        slots += np.array([tree.done for tree in trees])[:, None] + np.arange(rows)
        visible = slots[..., None] == np.arange(self.hidden.shape[1])
        for index, tree in enumerate(trees):
            first, tree.done = tree.done, min(tree.done + rows, len(tree.tokens))
            for row, node in enumerate(range(first, tree.done)):
                tokens[index, row], positions[index, row] = tree.tokens[node], tree.positions[node]
                tree.mark_ancestors(node, visible[index, row])
        return send(torch.from_numpy(table), self.device), send(torch.from_numpy(visible), self.device, torch.bool)

    def _run(self, texts: slice, table: Tensor, visible: Tensor) -> Tensor:
        tokens, positions, slots = table
        x, masks = self.stack.embed(tokens, positions), AttentionMasks(visible[:, None])
        hidden = self.cache.extend_rows(texts, x, positions, masks, slots)
        return self.hidden[texts].scatter_(1, slots[..., None].expand_as(hidden), hidden.float())

    def _make_room(self) -> None:
        waiting = max(2, *(min(len(tree.tokens) - tree.done, SHARED) for tree in self.trees))
        needed, texts = max(len(tree.tokens) for tree in self.trees) + bucket(waiting), len(self.trees)
        if needed > self.hidden.shape[1]:
            kv, hidden = self.cache.kv[:, :, :texts], self.hidden[:texts]
            sizes = Sizes(texts, 1, max(with_room(needed), needed + self.room))
            self.room = 0
            self._allocate(borrow(self.runtime, self.stack, self, sizes, kind="tree"))
            done = max(tree.done for tree in self.trees)
            self.cache.kv[:, :, :texts, :, :done], self.hidden[:texts, :done] = kv[..., :done, :], hidden[:, :done]

    def _allocate(self, workspace: Workspace) -> None:
        texts, _, slots = workspace.sizes
        self.workspace, self.cache = workspace, KVCache(self.runtime, self.stack, workspace, texts, slots)
        self.hidden = workspace.full("hidden", (texts, slots, self.stack.config.width), dtype=torch.float32)
