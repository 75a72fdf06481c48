"""Checkpoints of real sizes with random weights, for a benchmark that needs none trained, or can't download any."""

import json
import string
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

T5_PIECES, SENTINELS = 32000, 100
SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
SIZES = {  # width, and layers in each stack
    "t5-tiny": (256, 4),
    "t5-small": (512, 6),
    "t5-base": (768, 12),
    "bart-tiny": (32, 1),
    "bart-base": (768, 6),
    "gpt2-tiny": (32, 1),
    "gpt2": (768, 12),
    "modernbert-tiny": (256, 4),
    "modernbert-small": (512, 10),
    "modernbert-base": (768, 22),
}


@contextmanager
def random_checkpoint(
    name: str, device: torch.device, texts: Sequence[str] = (), layers: int | None = None, **config: Any
) -> Iterator[str]:
    """A temporary folder that holds one of `SIZES`, perhaps with other `layers` or other entries in its `config`.

    Its tokenizer has a token for each word of `texts`, so that they are about as long as a real one makes them.
    """
    width, layers = SIZES[name][0], layers or SIZES[name][1]
    config |= {"hidden_size": width, "num_hidden_layers": layers, "num_attention_heads": max(width // 64, 1)}
    torch.manual_seed(0)
    with device:
        model, tokenizer = _FAMILIES[name.partition("-")[0]](config, texts)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        del model
        yield folder


def _t5(sizes: dict[str, Any], texts: Sequence[str]) -> tuple[Any, Any]:
    others = {"d_ff": 4 * sizes["hidden_size"], "num_decoder_layers": sizes["num_hidden_layers"]}
    config = transformers.T5Config.from_dict({**sizes, **others, "decoder_start_token_id": 0})
    words = sorted({"▁" + word for text in texts for word in text.split()})
    pieces = ["<pad>", "</s>", "<unk>", "▁", *string.ascii_letters, *words]
    pieces += [f"▁w{index}" for index in range(len(pieces), T5_PIECES)]
    pieces += [f"<extra_id_{index}>" for index in reversed(range(SENTINELS))]
    return transformers.T5ForConditionalGeneration(config), transformers.T5Tokenizer([(each, -1.0) for each in pieces])


def _bart(sizes: dict[str, Any], texts: Sequence[str]) -> tuple[Any, Any]:
    others = dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 4 * sizes["hidden_size"])
    others |= {"decoder_layers": sizes["num_hidden_layers"], "decoder_attention_heads": sizes["num_attention_heads"]}
    model = transformers.BartForConditionalGeneration(transformers.BartConfig.from_dict(sizes | others))
    return model, transformers.RobertaTokenizer(**_byte_pairs(texts, SPECIALS, model.config.vocab_size))


def _gpt2(sizes: dict[str, Any], texts: Sequence[str]) -> tuple[Any, Any]:
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    return model, transformers.GPT2Tokenizer(**_byte_pairs(texts, ["<|endoftext|>"], model.config.vocab_size))


def _modernbert(sizes: dict[str, Any], texts: Sequence[str]) -> tuple[Any, Any]:
    ids = {"bos_token_id": 0, "cls_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "sep_token_id": 2}
    config = transformers.ModernBertConfig.from_dict(
        {**sizes, **ids, "intermediate_size": 3 * sizes["hidden_size"] // 2}
    )
    model = transformers.ModernBertForMaskedLM(config)
    return model, transformers.RobertaTokenizer(**_byte_pairs(texts, SPECIALS, config.vocab_size))


_FAMILIES = {"t5": _t5, "bart": _bart, "gpt2": _gpt2, "modernbert": _modernbert}


def _byte_pairs(texts: Sequence[str], specials: list[str], size: int) -> dict[str, Any]:
    tokenizer, alphabet = Tokenizer(models.BPE()), pre_tokenizers.ByteLevel.alphabet()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    trainer = trainers.BpeTrainer(special_tokens=specials, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    learned = json.loads(tokenizer.to_str())["model"]
    # Three tokens in four start a word, which in a byte-level vocabulary is spelled Ġ.
    fillers = {f"Ġw{index}" if index % 4 else f"w{index}": index for index in range(len(learned["vocab"]), size)}
    return {"vocab": learned["vocab"] | fillers, "merges": [tuple(pair) for pair in learned["merges"]]}
