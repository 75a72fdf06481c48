"""A tokenizer of one text's own words, for showing an objective when there is no model."""

import string

import tokenizers

from hybrid.text.segmentation import segments
from hybrid.text.tokenizer import SENTINEL, Tokenizer, check_text

SPECIAL = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>", "mask_token": "<mask>"}


def word_tokenizer(text: str, letters: bool = False) -> Tokenizer:
    """Each word and each punctuation mark is a token, with the space before it.

    With `letters` it can also spell other words, such as a misspelling of one of the text's.
    """
    from transformers import PreTrainedTokenizerFast

    check_text(text)
    # The tokenizers library knows no rule for words, so it is given this text's, the longest first.
    own = sorted({"a", *filter(str.strip, segments(text))}, key=len, reverse=True)
    pattern = "|".join("".join(f"\\x{{{ord(character):x}}}" for character in word) for word in own)
    splitter = tokenizers.pre_tokenizers.Split(tokenizers.Regex(rf"\s*(?:{pattern})"), "isolated")
    words = [word for word, _ in splitter.pre_tokenize_str(text)]
    alphabet = [*text, *string.printable, "’"] if letters else []
    pieces = dict.fromkeys([*SPECIAL.values(), "a", *words, *alphabet])  # a Tokenizer probes itself with "a"
    ids = {piece: id for id, piece in enumerate(pieces)}
    spelling = {"unk_token": "<unk>", "continuing_subword_prefix": "", "max_input_chars_per_word": len(text) + 1000}
    model = tokenizers.models.WordPiece(ids, **spelling) if letters else tokenizers.models.WordLevel(ids, "<unk>")
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer, backend.decoder = splitter, tokenizers.decoders.Fuse()
    raw = PreTrainedTokenizerFast(tokenizer_object=backend, **SPECIAL)
    raw.add_tokens([SENTINEL.format(index) for index in range(100)], special_tokens=True)
    return Tokenizer(raw)
