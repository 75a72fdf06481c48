"""The peer for span corruption: T5's preprocessing in NumPy, arranged as training scripts usually have it.

Each row's mask is drawn in a Python loop, and the sentinels are then placed for the whole batch at once.
"""

import numpy as np

from hybrid_kernels.spans import span_counts


class NumpyCollator:
    def __init__(self, first_sentinel: int, eos: int, seed: int = 0) -> None:
        self.first_sentinel, self.eos = first_sentinel, eos
        self.random = np.random.default_rng(seed)

    def corrupt(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows [B, L] of one length → T5's inputs and targets."""
        hidden = np.stack([self._mask(tokens.shape[1]) for _ in tokens])
        return self._replace(tokens, hidden), self._replace(tokens, ~hidden)

    def _split(self, total: int, parts: int) -> np.ndarray:
        """`parts` lengths above zero that sum to `total`."""
        cuts = self.random.permutation(total - 1) < parts - 1
        return np.bincount(np.concatenate([[0], cuts.cumsum()]))

    def _mask(self, length: int) -> np.ndarray:
        """Kept runs and spans alternate, from a kept run to a span."""
        noise, spans = span_counts(length)
        runs = np.stack([self._split(length - noise, spans), self._split(noise, spans)], 1).ravel()
        return np.repeat(np.arange(2 * spans) % 2 == 1, runs)

    def _replace(self, tokens: np.ndarray, dropped: np.ndarray) -> np.ndarray:
        """Put a sentinel in place of each run of dropped tokens, and add EOS."""
        opens = dropped.copy()
        opens[:, 1:] &= ~dropped[:, :-1]
        marked = np.where(opens, self.first_sentinel + 1 - opens.cumsum(1), tokens)
        rows = marked[opens | ~dropped].reshape(len(tokens), -1)
        return np.concatenate([rows, np.full((len(rows), 1), self.eos)], 1)
