"""A tokenizer of one text's own words, for showing an objective when there is no model."""

import tokenizers

from hybrid.text.segmentation import segments
from hybrid.text.tokenizer import SENTINEL, Tokenizer, check_text

SPECIAL = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "mask_token": "<mask>"}


def word_tokenizer(text: str) -> Tokenizer:
    """Each word and each punctuation mark is a token, with the space before it."""
    from transformers import PreTrainedTokenizerFast

    check_text(text)
    # The tokenizers library knows no rule for words, so it is given this text's, the longest first.
    own = sorted({"a", *filter(str.strip, segments(text))}, key=len, reverse=True)
    pattern = "|".join("".join(f"\\x{{{ord(character):x}}}" for character in word) for word in own)
    splitter = tokenizers.pre_tokenizers.Split(tokenizers.Regex(rf"\s*(?:{pattern})"), "isolated")
    words = [word for word, _ in splitter.pre_tokenize_str(text)]
    pieces = dict.fromkeys([*SPECIAL.values(), "a", *words])  # a Tokenizer probes itself with "a"
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({piece: id for id, piece in enumerate(pieces)}, "<unk>"))
    backend.pre_tokenizer, backend.decoder = splitter, tokenizers.decoders.Fuse()
    raw = PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)
    raw.add_tokens([SENTINEL.format(index) for index in range(100)], special_tokens=True)
    return Tokenizer(raw)
