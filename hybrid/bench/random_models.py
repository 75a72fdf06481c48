"""Checkpoints of real sizes with random weights, for a benchmark on a machine that can't download any."""

import json
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

PREFIX = "random:"
T5_PIECES, SENTINELS = 32000, 100

# What differs from the defaults of each family's configuration.
SIZES: dict[str, dict[str, Any]] = {
    "t5-tiny": {"d_model": 32, "d_ff": 64, "d_kv": 16, "num_heads": 2, "num_layers": 1},
    "t5-small": {},
    "t5-base": {"d_model": 768, "d_ff": 3072, "num_heads": 12, "num_layers": 12},
    "bart-tiny": {"d_model": 32, "layers": 1, "attention_heads": 2, "ffn_dim": 64},
    "bart-base": {"d_model": 768, "layers": 6, "attention_heads": 12, "ffn_dim": 3072},
    "gpt2-tiny": {"n_embd": 32, "n_layer": 1, "n_head": 2},
    "gpt2": {},
}
NAMES = [PREFIX + size for size in SIZES]


def save_random(name: str, texts: Sequence[str], folder: Path) -> None:
    """Its tokenizer has a token for each word of `texts`, so that they are about as long as a real one makes them."""
    sizes = dict(SIZES[name.removeprefix(PREFIX)])
    model: transformers.PreTrainedModel
    torch.manual_seed(0)
    if "t5" in name:
        config = transformers.T5Config.from_dict({**sizes, "decoder_start_token_id": 0})
        model = transformers.T5ForConditionalGeneration(config)
        tokenizer = _unigram(texts)
    elif "bart" in name:
        width = sizes.pop("d_model")
        sizes = {f"{side}_{key}": value for side in ("encoder", "decoder") for key, value in sizes.items()}
        model = transformers.BartForConditionalGeneration(transformers.BartConfig(d_model=width, **sizes))
        specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        tokenizer = transformers.RobertaTokenizer(**_byte_pairs(texts, specials, model.config.vocab_size))
    else:
        model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
        tokenizer = transformers.GPT2Tokenizer(**_byte_pairs(texts, ["<|endoftext|>"], model.config.vocab_size))
    transformers.logging.disable_progress_bar()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def _unigram(texts: Sequence[str]) -> Any:
    words = sorted({"▁" + word for text in texts for word in text.split()})
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *words]
    pieces += [f"▁w{index}" for index in range(len(pieces), T5_PIECES)]
    pieces += [f"<extra_id_{index}>" for index in reversed(range(SENTINELS))]
    return transformers.T5Tokenizer([(piece, -1.0) for piece in pieces])


def _byte_pairs(texts: Sequence[str], specials: list[str], size: int) -> dict[str, Any]:
    tokenizer, alphabet = Tokenizer(models.BPE()), pre_tokenizers.ByteLevel.alphabet()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(special_tokens=specials, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    learned = json.loads(tokenizer.to_str())["model"]
    fillers = {f"Ġw{index}": index for index in range(len(learned["vocab"]), size)}
    return {"vocab": learned["vocab"] | fillers, "merges": [tuple(pair) for pair in learned["merges"]]}
