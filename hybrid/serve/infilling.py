"""A completion with a `suffix`, as a blank to fill. The prompt, the completion and the suffix join into the text."""

from typing import Any
from unicodedata import east_asian_width

from hybrid.errors import HybridError
from hybrid.inference.generating import Completion
from hybrid.serve.batching import OnPiece
from hybrid.serve.operations import ModelCall

MARKER = "\0blank\0"  # so that underscores in a prompt stay text
BEFORE_A_SPACE = ".,;:!?)]”%"


class Infill(ModelCall):
    """An input is a prompt, then its suffix with the rank of the fill that is wanted. A fill comes as one piece."""

    def __call__(self, inputs: list[tuple[str, tuple[str, int]]], on_piece: OnPiece) -> list[Completion]:
        settings: dict[str, Any] = dict(self.settings)
        stops = settings.pop("stop", [])
        gaps = list(dict.fromkeys((prompt, suffix) for prompt, (suffix, _) in inputs))
        if any(MARKER in prompt + suffix for prompt, suffix in gaps):
            raise HybridError(f"The text holds {MARKER!a}, which marks the blank. Remove it.")
        texts = [prompt + MARKER.join(spaces(prompt, suffix)) + suffix for prompt, suffix in gaps]
        found = dict(zip(gaps, self.model.fill(texts, blank=MARKER, **settings), strict=True))

        completions, tokenizer = [], self.model.bundle.tokenizer
        for prompt, (suffix, rank) in inputs:
            if rank >= len(fills := found[prompt, suffix]):
                raise HybridError(f"Only {len(fills)} different fills were found. Lower n.")
            text = fills[rank].blanks[0].join(spaces(prompt, suffix))
            for stop in filter(None, [stops] if isinstance(stops, str) else stops):
                text = text.partition(stop)[0]
            read, written = tokenizer.encode([prompt + suffix])[0], tokenizer.encode_piece(text.removesuffix(" "))
            completions.append(Completion(text, len(read), len(written), cut_off=False))
        for row, completion in enumerate(completions):
            on_piece(row, completion.text)
        return completions


def spaces(prompt: str, suffix: str) -> tuple[str, str]:
    """The spaces that the completion needs at its ends, as a fill brings none.

    "She poured" and " and sat" get one before. "un" and "able" get none, as the gap is inside a word.
    """
    last, first = prompt[-1:], suffix[:1]
    if last.isalnum() and first.isalnum():
        return "", ""
    before = _is_spaced_letter(last) or (last != "" and last in BEFORE_A_SPACE)
    return " " * before, " " * _is_spaced_letter(first)


def _is_spaced_letter(character: str) -> bool:
    return character.isalnum() and east_asian_width(character) not in "WF"
