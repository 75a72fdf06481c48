"""A tokenizer of one text's own words, for showing an objective when there is no model."""

import tokenizers
from transformers import PreTrainedTokenizerFast

from hybrid.text.tokenizer import SENTINEL, Tokenizer, check_text

SPECIAL = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "mask_token": "<mask>"}


def word_tokenizer(text: str) -> Tokenizer:
    """Each word and each punctuation mark is a token, with the space before it."""
    check_text(text)
    splitter = tokenizers.pre_tokenizers.Split(tokenizers.Regex(r"\s*(\w+|[^\w\s])"), "isolated")
    words = [word for word, _ in splitter.pre_tokenize_str(text)]
    pieces = dict.fromkeys([*SPECIAL.values(), "a", *words])  # a Tokenizer probes itself with "a"
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({piece: id for id, piece in enumerate(pieces)}, "<unk>"))
    backend.pre_tokenizer, backend.decoder = splitter, tokenizers.decoders.Fuse()
    raw = PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)
    raw.add_tokens([SENTINEL.format(index) for index in range(100)], special_tokens=True)
    return Tokenizer(raw)
