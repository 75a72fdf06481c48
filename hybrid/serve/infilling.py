"""A completion with a `suffix`, as a blank to fill. The prompt, the completion and the suffix join into the text."""

from typing import Any

from hybrid.errors import HybridError
from hybrid.inference.generating import Completion
from hybrid.requests.writing import FillRequest
from hybrid.serve.batching import OnPiece
from hybrid.serve.operations import ModelCall
from hybrid.writing.editing import insertions


class Infill(ModelCall):
    """An input is a prompt, then its suffix with the rank of the fill that is wanted. A fill comes as one piece."""

    def __call__(self, inputs: list[tuple[str, tuple[str, int]]], on_piece: OnPiece) -> list[Completion]:
        settings: dict[str, Any] = dict(self.settings)
        stops = settings.pop("stop", [])
        gaps = list(dict.fromkeys((prompt, suffix) for prompt, (suffix, _) in inputs))
        found = dict(zip(gaps, insertions(self.model.bundle, gaps, FillRequest.of(**settings)), strict=True))

        completions, tokenizer = [], self.model.bundle.tokenizer
        for prompt, (suffix, rank) in inputs:
            if rank >= len(fills := found[prompt, suffix]):
                raise HybridError(f"Only {len(fills)} different fills were found. Lower n.")
            text = fills[rank]
            for stop in filter(None, [stops] if isinstance(stops, str) else stops):
                text = text.partition(stop)[0]
            read, written = tokenizer.encode([prompt + suffix])[0], tokenizer.encode_piece(text.removesuffix(" "))
            completions.append(Completion(text, len(read), len(written), cut_off=False))
        for row, completion in enumerate(completions):
            on_piece(row, completion.text)
        return completions
