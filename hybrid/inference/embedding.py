"""A vector for each text: a sentence model's own, or the mean of any other model's output."""

import logging
from collections.abc import Sequence
from typing import Self, TypeVar

import torch
from torch import Tensor

from hybrid.errors import HybridError
from hybrid.inference.running import CHARACTERS_A_TOKEN, check_fit, check_texts, in_batches
from hybrid.kinds.bundle import Bundle
from hybrid.nn.pooling import Pooling
from hybrid.nn.rows import Rows
from hybrid.requests.writing import EmbedRequest
from hybrid.settings import suggest
from hybrid.text.tokenizer import check_text
from hybrid.text.unspellable import Unspellable

log = logging.getLogger("hybrid")

T = TypeVar("T", str, list[int])


def embed(bundle: Bundle, texts: Sequence[str], request: EmbedRequest) -> Tensor:
    """[N, E], on the CPU. The model reads an instruction before each text, and pools only the text (Su et al. 2023)."""
    with embedder_for(bundle, request) as embedder:
        vectors = embedder(texts)
    return (
        torch.stack(vectors) if vectors else torch.empty(0, embedder.pooling.size)[:, : embedder.pooling.truncate_dim]
    )


def embedder_for(bundle: Bundle, request: EmbedRequest) -> "Embedder":
    name, prompts = request.prompt_name, bundle.pooling.prompts if bundle.pooling else {}
    if name is not None and name not in prompts:
        raise HybridError(f"{bundle.name} has no prompt named {name!r}. {suggest(name, prompts)}")
    return Embedder(bundle, request.instruction, None if name is None else prompts[name])


def search_prompts(bundle: Bundle) -> tuple[str, str]:
    """What the model reads before a query, and before a text that is searched."""
    return bundle.pooling.search_prompts if bundle.pooling else ("", "")


class Embedder:
    """Embeds one chunk of texts after another and, on leaving its `with`, warns once of all that it cut."""

    def __init__(self, bundle: Bundle, instruction: str | None = None, prompt: str | None = None) -> None:
        """It reads the `instruction` before each text, or else the `prompt`, or else the model's default prompt."""
        network, tokenizer = bundle.runtime().network, bundle.format.source_tokenizer
        self.bundle, self.stack = bundle, network.encoder or network.stacks[0]
        pooling = self.pooling = (bundle.pooling or Pooling(self.stack.config.width)).to(bundle.device)
        self.max_length = min(pooling.max_length or tokenizer.max_length, bundle.max_length)
        self.room = self.max_length - len(tokenizer.wrap([]))
        self.count = self.cut = 0
        self.unspellable = Unspellable(tokenizer.plain, bundle.name)

        self.instruction, self.prefix = instruction, pooling.prompt if prompt is None else prompt
        if instruction is not None:
            check_texts(bundle, [instruction])
            self.prefix = instruction + " " * instruction[-1:].isalnum()  # or its last word would run into the text
        taken = len(self._encode([instruction or self.prefix])[0])
        if taken >= self.room:
            raise HybridError(f"The instruction has {taken} tokens, and leaves {bundle.name} no room. Shorten it.")
        self.skip = len(tokenizer.opening) + taken if taken and (instruction or not pooling.pools_prompt) else 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.unspellable.warn()
        if self.cut:
            which = "The text was" if self.count == 1 else f"{self.cut:,} of {self.count:,} texts were"
            end = "last" if self.bundle.tuning.keep == "end" else "first"
            log.warning("%s cut to the %s %d tokens, all that %s reads.", which, end, self.max_length, self.bundle.name)

    def __call__(self, texts: Sequence[str]) -> list[Tensor]:
        documents = [self.bundle.format.source_tokenizer.wrap(tokens) for tokens in self._fitted(texts)]
        for text, document in zip(texts, documents, strict=True):
            self.unspellable.note(self._cased(text[: CHARACTERS_A_TOKEN * self.max_length]), document)
            check_fit(self.bundle, len(document))
            if not document:
                raise HybridError(f"{self.bundle.name} has no vector for an empty text. Leave that text out.")
        self.count += len(texts)
        return in_batches(documents, len, self._run)

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self.bundle.format.source_tokenizer.plain.encode([self._cased(text) for text in texts])

    def _cased(self, text: str) -> str:
        return text.lower() if self.pooling.lowercase else text

    def _fitted(self, texts: Sequence[str]) -> list[list[int]]:
        """A sentence model was trained on texts cut to its length. Any other model refuses a long one."""
        if self.bundle.pooling is None:
            check_texts(self.bundle, texts)
            return self._encode([self.prefix + text for text in texts])
        for text in texts:
            check_text(text)
        longest = CHARACTERS_A_TOKEN * self.max_length
        documents = self._encode([self._kept(self.prefix + text, len(self.prefix) + longest) for text in texts])
        self.cut += sum(len(a) > self.room or len(b) > longest for a, b in zip(documents, texts, strict=True))
        return [self._kept(document, self.room) for document in documents]

    def _kept(self, whole: T, size: int) -> T:
        return whole[-size:] if self.bundle.tuning.keep == "end" else whole[:size]

    @torch.inference_mode()
    def _run(self, documents: list[list[int]]) -> list[Tensor]:
        hidden = self.stack.read(Rows.joined(documents, self.bundle.device)).hidden[0]
        return list(self.pooling(hidden, list(map(len, documents)), self.skip)[:, : self.pooling.truncate_dim].cpu())
