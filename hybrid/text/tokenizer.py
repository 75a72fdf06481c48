"""Text to tokens and back, for whole texts and for the pieces between blanks."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from hybrid.errors import HybridError
from hybrid.text.segmentation import at_boundaries, with_marks

SENTINEL = "<extra_id_{}>"
# Letters too rare to merge with what follows. One stands before a piece so that the piece isn't read as a text's start.
ANCHORS = "ŋжø"
PART = "\ufffd"  # what a part of a character decodes to


def from_pretrained(folder: Path) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def describe(raw: Any) -> dict[str, Any]:
    """All that a Tokenizer needs of transformers' to encode and decode, as plain JSON."""
    added = raw.get_added_vocab()
    sentinels: list[int] = []
    while (name := SENTINEL.format(len(sentinels))) in added:
        sentinels.append(added[name])
    single, pair = raw("a"), raw("a", "a")
    flagged = (token for token, entry in raw.added_tokens_decoder.items() if entry.special)
    # A special token with no role, added after the vocabulary was learned, is a marker that the model was tuned to
    # read or write, such as <hl>. It is an ordinary token here.
    roles = {raw.unk_token_id, raw.mask_token_id, raw.pad_token_id, raw.bos_token_id, raw.eos_token_id}
    roles |= {*sentinels, *pair["input_ids"]}
    learned = raw.backend_tokenizer.get_vocab_size(with_added_tokens=False)
    special = {*raw.all_special_ids, *flagged, *sentinels}
    if not raw.split_special_tokens:  # with that setting, transformers reads no marker either
        special = {token for token in special if token in roles or token < learned}
    return {
        "spec": _without_specials(json.loads(raw.backend_tokenizer.to_str()), special),
        "size": len(raw),
        "max_length": int(raw.model_max_length),
        "unk": raw.unk_token_id,
        "mask": raw.mask_token_id,
        "pad": raw.pad_token_id or 0,
        "eos": raw.eos_token_id,
        "sentinels": sentinels,
        "special": sorted(special),
        "single": single["input_ids"],  # the tokens of the text "a", and of a pair of them
        "pair": pair["input_ids"],
        "pair_types": pair.get("token_type_ids", []),
        "truncation_side": raw.truncation_side,
        "cleans_up_spaces": _cleans_up_spaces(raw),
        "chat_tokens": [] if raw.split_special_tokens else _chat_tokens(raw, special),
    }


def _cleans_up_spaces(raw: Any) -> bool:
    """Whether transformers' `decode` removes the space before punctuation. It spares a BPE unless it is forced."""
    forced = getattr(raw, "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output", False)
    is_bpe = isinstance(raw.backend_tokenizer.model, tokenizers.models.BPE)
    return bool(raw.clean_up_tokenization_spaces and (forced or not is_bpe))


def _chat_tokens(raw: Any, special: set[int]) -> list[str]:
    """The special tokens that its chat template writes, either spelled out or by a name such as eos_token."""
    template = str(raw.chat_template or "")
    named = {token for name, token in raw.special_tokens_map.items() if name in template and isinstance(token, str)}
    return [token for token in raw.convert_ids_to_tokens(sorted(special)) if token in template or token in named]


class Tokenizer:
    """Wraps a transformers tokenizer, `raw`. Only in `encode_chat` can a text spell a special token."""

    def __init__(self, raw: Any, description: dict[str, Any] | None = None) -> None:
        """With a `description`, `raw` may be its folder, which is then read only if it is needed."""
        self.source = raw
        self.description = described = description or describe(raw)
        self.size: int = described["size"]
        self.max_length: int = described["max_length"]
        self.unk: int | None = described["unk"]
        self.mask: int | None = described["mask"]
        self.pad: int = described["pad"]
        self.eos: int | None = described["eos"]
        self.sentinels: list[int] = described["sentinels"]
        self.special: frozenset[int] = frozenset(described["special"])
        self.keep = "end" if described["truncation_side"] == "left" else "start"  # of a text that is cut
        self.cleans_up_spaces: bool = described["cleans_up_spaces"]
        self.chat_tokens: list[str] = described["chat_tokens"]

        self.fingerprint = hashlib.sha256(described["spec"].encode()).hexdigest()[:16]
        self.backend = tokenizers.Tokenizer.from_str(described["spec"])
        self.backend.encode_special_tokens = True

        # What the model expects before a text, after it, and between two, and the last token of the first one's type.
        self.probe = self.encode(["a"])[0]
        single, pair, types = described["single"], described["pair"], described["pair_types"]
        start = single.index(self.probe[0])
        end = start + len(self.probe)
        self.opening: list[int] = single[:start]
        self.closing: list[int] = single[end:]
        self.middle: list[int] = pair[end : len(pair) - len(self.probe) - len(self.closing)]
        self.separator: int | None = pair[types.index(1) - 1] if 1 in types else None

    def __reduce__(self) -> tuple[type[Tokenizer], tuple[Any]]:
        return type(self), (self.raw,)

    @cached_property
    def raw(self) -> Any:
        return from_pretrained(self.source) if isinstance(self.source, Path) else self.source

    @property
    def plain(self) -> Tokenizer:
        """The tokenizer as the encoder was trained with it: a pairing's may add tokens for whitespace."""
        return self

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        for text in texts:
            check_text(text)
        return [encoding.ids for encoding in self.backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def is_chat(self, text: str) -> bool:
        """Whether this is an instruct model's tokenizer, and the text has the tokens of its chat template."""
        return any(token in text for token in self.chat_tokens)

    def encode_chat(self, text: str) -> list[int]:
        """As transformers reads what `apply_chat_template` wrote, less any `opening`, which every prompt is given."""
        tokens: list[int] = self.raw(text, add_special_tokens=False, verbose=False)["input_ids"]
        return tokens[len(self.opening) :] if tokens[: len(self.opening)] == self.opening else tokens

    def encode_piece(self, text: str) -> list[int]:
        """The tokens of `text` where it follows other text: "able" is then a word's ending, and " able" a word."""
        for anchor in self.anchors:
            alone, tokens = self.encode([anchor, anchor + text])
            swallowed = text.strip() and len(tokens) == len(alone)
            if tokens[: len(alone)] == alone and not swallowed:
                return tokens[len(alone) :]
        return self.encode([text])[0]

    def encode_before_word(self, text: str, first: bool = True) -> list[int]:
        """As `encode` or, unless it is a text's `first` piece, `encode_piece`, for what a word will follow at once.

        A blank line is one token at the end of a text and two before a word, and a model has only met it as two.
        """
        encode = (lambda each: self.encode([each])[0]) if first else self.encode_piece
        tokens = encode(text + "a") if text.endswith("\n") else []
        if len(tokens) > 1 and self.pieces[tokens[-1]] == "a" and self.pieces[tokens[-2]].endswith("\n"):
            return tokens[:-1]
        return encode(text)

    @cached_property
    def anchors(self) -> list[str]:
        """Known letters first: WordPiece reads a whole word as unknown for one letter."""
        return sorted(ANCHORS, key=lambda anchor: self.unk in self.encode([anchor])[0])

    def spellings(self, text: str) -> list[str]:
        """Each token's part of the text, with the space before it. They join into the text, which decoding may not."""
        offsets = with_marks(text, self.backend.encode(text, add_special_tokens=False).offsets)
        ends = list(accumulate((end for _, end in offsets), max))
        return [text[start:end] for start, end in pairwise([0, *ends[:-1], len(text)])] if ends else []

    def unknown_characters(self, text: str) -> list[str]:
        """Those that it has no token for. WordPiece reads a whole word as unknown for one of them."""
        if self.unk is None:
            return []
        encoding = self.backend.encode(text, add_special_tokens=False)
        unknown = (text[a:b] for token, (a, b) in zip(encoding.ids, encoding.offsets, strict=True) if token == self.unk)
        suspects = list(dict.fromkeys("".join("".join(unknown).split())))
        alone = zip(suspects, self.encode(suspects), strict=True)
        return [character for character, tokens in alone if self.unk in tokens] or suspects

    def wrap(self, tokens: Sequence[int]) -> list[int]:
        """Add what the model expects around a text, such as CLS and SEP."""
        return [*self.opening, *tokens, *self.closing]

    def decode(self, tokens: Sequence[int]) -> str:
        plain = [token for token in tokens if token not in self.special]
        return str(self.backend.decode(self._with_valid_bytes(plain) if self.byte_tokens else plain))

    @cached_property
    def byte_tokens(self) -> dict[int, int]:
        """The byte of each of <0x00> to <0xFF>, in a vocabulary that spells rare characters with them, as Llama 2's."""
        ids = (self.backend.token_to_id(f"<0x{byte:02X}>") for byte in range(256))
        tokens = {token: byte for byte, token in enumerate(ids) if token is not None}
        return tokens if len(tokens) == 256 else {}

    def _with_valid_bytes(self, tokens: list[int]) -> list[int]:
        """The library gives up on a whole run of bytes for one broken character. Respell just that one as U+FFFD."""
        by_byte, valid = list(self.byte_tokens), list[int]()
        for are_bytes, run in groupby(tokens, self.byte_tokens.__contains__):
            if are_bytes:
                text = bytes(self.byte_tokens[token] for token in run).decode(errors="replace")
                valid += [by_byte[byte] for byte in text.encode()]
            else:
                valid += run
        return valid

    def decode_piece(self, tokens: Sequence[int], after: Sequence[int] = ()) -> str:
        """What `tokens` add to a text that they follow, with the space before them if they have one."""
        before = [*self.probe, *after]
        return self.decode([*before, *tokens])[len(self.decode(before)) :]

    def spaced_after(self, text: str) -> bool:
        """Whether a word straight after `text` starts with a token that spells a space."""
        tokens = self.encode_piece(text[-1] + "a") if text else self.probe
        return any(self.pieces[token].startswith(" ") for token in tokens[len(self.encode_piece(text[-1:].strip())) :])

    @cached_property
    def pieces(self) -> list[str]:
        """What each token adds to a text. A special token adds nothing."""
        skip = len(self.decode(self.probe))
        texts = self.backend.decode_batch([[*self.probe, token] for token in range(self.size)])
        return ["" if token in self.special else text[skip:] for token, text in enumerate(texts)]

    @cached_property
    def writable(self) -> np.ndarray:
        """What a model may write: no special or unused token, and no control character but tab and line end."""
        barred = re.compile(r"\[unused\d+\]|\|\|\|[A-Z_]+\|\|\||[\x00-\x08\x0b-\x1f\x7f]")
        return np.array([bool(piece) and not barred.search(piece) for piece in self.pieces])

    @cached_property
    def spaced(self) -> np.ndarray:
        return np.array([piece.startswith(" ") for piece in self.pieces])

    @cached_property
    def starts_word(self) -> np.ndarray:
        """Tokens that start with no letter or digit. A long text is cut before one."""
        return np.array([not (piece[:1].isalnum() or piece.startswith(PART)) for piece in self.pieces])

    def texts_of(self, tokens: Sequence[int]) -> list[str]:
        """Their `pieces`, except that a character in several tokens is spelled by the first, and the rest are empty."""
        texts = [self.pieces[token] for token in tokens]
        first = 0  # of the tokens that spell the latest character
        for at in range(1, len(texts)):
            if texts[at].startswith(PART) and texts[first].endswith(PART):
                texts[first], texts[at] = self.decode_piece(tokens[first : at + 1]), ""
            else:
                first = at
        return texts

    def word_starts(self, tokens: Sequence[int]) -> np.ndarray:
        """Which tokens start a word or a punctuation mark. A lone space starts the word after it."""
        # A special token, such as the unknown one, has no piece, and stands alone.
        texts = [text if self.pieces[id] else "\0" for id, text in zip(tokens, self.texts_of(tokens), strict=True)]
        starts = np.array(at_boundaries(texts), bool)
        starts[[at for at in range(1, len(texts)) if texts[at - 1] == " " and texts[at][:1].isalnum()]] = False
        starts[:1] = True
        return starts


def check_text(text: object) -> None:
    if not isinstance(text, str):
        raise HybridError(f"Expected a text, but got {type(text).__name__}. Pass a string for each text.")
    if found := re.search("[\ud800-\udfff]", text):
        raise HybridError(
            f"The text has a broken character (a lone surrogate) at position {found.start()}. Remove or retype it."
        )


def _without_specials(spec: dict[str, Any], special: set[int]) -> str:
    """A Unigram model holds its special tokens as ordinary pieces, and would match them. Respell those with a space."""
    spec |= {"truncation": None, "padding": None}
    for token in spec["added_tokens"]:
        token["special"] &= token["id"] in special
    if spec["model"]["type"] == "Unigram":
        vocabulary = spec["model"]["vocab"]
        respelled = {token for token in special if token < len(vocabulary)}
        for token in respelled:
            vocabulary[token][0] = f" {token}"
        spec["added_tokens"] = [token for token in spec["added_tokens"] if token["id"] not in respelled]
    return json.dumps(spec)
