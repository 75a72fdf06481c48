"""Which words can stand for each content word of a phrase, in its sentence."""

from collections.abc import Sequence

import torch
from torch import Tensor

from hybrid.kinds.bundle import Bundle
from hybrid.writing.prompting import Prompted
from hybrid.writing.rephrasing import prompts
from hybrid.writing.rephrasing.likeness import WordVectors, content_words, stem
from hybrid.writing.rephrasing.selection import Selection


class Matcher:
    """A causal half lists each word's synonyms and antonyms, all in one pass. Other models have only embeddings.

    It steers a search, so it must judge hundreds of words a step. It is a rough form of the head for lone words.
    """

    def __init__(self, bundle: Bundle, near: Selection) -> None:
        self.content, self.vectors, self.causal = content_words(near.words), WordVectors(bundle), bundle.causal_half()
        self.own = self.vectors.of(self.content)
        if self.causal:
            prompted, sentence = Prompted(self.causal, prompts.WORD), near.holding(near.words)
            nodes = [
                prompted.after(prompts.word_prompt(sentence, word, kind))
                for kind in (prompts.SYNONYMS, prompts.ANTONYMS)
                for word in self.content
            ]
            synonyms, antonyms = prompted.next_logprobs(nodes).clamp(min=-18.0).chunk(2)
            self.listed = 0.7 * synonyms - 0.15 * antonyms  # [M, V]

    def matches(self, words: Sequence[str]) -> Tensor:
        """[N, M]: how far each word can stand for each content word, from 0 to 1. Its own forms match it fully."""
        cosines = self.vectors.of(words) @ self.own.T
        if self.causal:
            firsts = [tokens[0] for tokens in self.causal.tokenizer.encode([f" {word}" for word in words])]
            matches = (self.listed[:, firsts].T + 6.4 * cosines + 1.5).sigmoid()
        else:
            matches = (14.0 * cosines - 4.0).sigmoid()
        stems = list(map(stem, self.content))
        return matches.maximum(torch.tensor([[float(word == own) for own in stems] for word in map(stem, words)]))
