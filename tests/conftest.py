"""Tiny random checkpoints of every family, saved by transformers, with vocabularies learned from Python's manual."""

import json
import os
from functools import cache
from pydoc_data.topics import topics

import pytest
import torch
from hypothesis import HealthCheck, settings

# The same examples in every run, and no verdict that depends on how busy the machine is.
settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
settings.load_profile("seeded")

if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"  # read when triton is first imported

TEXT = [" ".join(paragraph.split()) for topic in topics.values() for paragraph in topic.split("\n\n")][:1500]


def learn(model, trainer, pre_tokenizer):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator(TEXT, trainer)
    return json.loads(tokenizer.to_str())["model"]


@cache
def tiny_tokenizer(kind):
    import transformers
    from tokenizers import models, pre_tokenizers, trainers

    size = {"vocab_size": 500, "show_progress": False}
    if kind in ("unigram", "xlmr"):
        trainer = trainers.UnigramTrainer(**size, special_tokens=["<pad>", "</s>", "<unk>"], unk_token="<unk>")
        pieces = learn(models.Unigram(), trainer, pre_tokenizers.Metaspace())["vocab"]
        # The trainer's scores and order vary in their last digits, and so would every seeded test.
        pieces = pieces[:3] + sorted([piece, round(score, 1)] for piece, score in pieces[3:])
        if kind == "xlmr":
            specials = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]
            return transformers.XLMRobertaTokenizer(vocab=[*specials, *map(tuple, pieces[3:]), ("<mask>", 0.0)])
        sentinels = [(f"<extra_id_{index}>", 0.0) for index in reversed(range(100))]
        return transformers.T5Tokenizer(vocab=[*map(tuple, pieces), *sentinels])
    specials = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
    trainer = trainers.BpeTrainer(**size, special_tokens=specials, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    bpe = learn(models.BPE(), trainer, pre_tokenizers.ByteLevel(add_prefix_space=False))
    if kind == "wordpiece":
        words = sorted({piece.lstrip("Ġ") for piece in bpe["vocab"] if piece not in specials} - {""})
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words, *(f"##{w}" for w in words if w.isalnum())]
        return transformers.BertTokenizer(vocab={piece: id for id, piece in enumerate(pieces)}, do_lower_case=False)
    vocabulary = {"vocab": bpe["vocab"], "merges": [tuple(pair) for pair in bpe["merges"]]}
    if kind == "gpt2":
        return transformers.GPT2Tokenizer(**vocabulary, unk_token="</s>", bos_token="</s>", eos_token="</s>")
    return transformers.RobertaTokenizer(**vocabulary)


def tiny_model(family):
    import transformers as t

    kinds = dict.fromkeys(("bert", "distilbert", "electra", "mpnet"), "wordpiece") | {"gpt2": "gpt2", "llama": "gpt2"}
    kinds |= dict.fromkeys(("xlmr", "camembert"), "xlmr")
    kinds |= dict.fromkeys(("t5", "flan", "mt5", "t5-encoder"), "unigram")
    tokenizer = tiny_tokenizer(kinds.get(family, "bpe"))
    bert = {"vocab_size": len(tokenizer), "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    bert |= {"intermediate_size": 48, "max_position_embeddings": 258, "pad_token_id": tokenizer.pad_token_id}
    t5 = {"vocab_size": len(tokenizer) + 4, "d_model": 32, "d_kv": 16, "d_ff": 48, "num_layers": 2, "num_heads": 3}
    t5 |= {"decoder_start_token_id": 0}
    torch.manual_seed(0)
    if family == "bert":
        model = t.BertForMaskedLM(t.BertConfig(**bert))
    elif family == "roberta":
        model = t.RobertaForMaskedLM(t.RobertaConfig(**bert))
    elif family == "xlmr":
        model = t.XLMRobertaForMaskedLM(t.XLMRobertaConfig(**bert))
    elif family == "camembert":
        model = t.CamembertForMaskedLM(t.CamembertConfig(**bert))
    elif family == "mpnet":
        model = t.MPNetForMaskedLM(t.MPNetConfig(**bert))
    elif family == "llama":
        grouped = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "rope_theta": 500.0}
        model = t.LlamaForCausalLM(t.LlamaConfig(**bert | grouped, bos_token_id=2, eos_token_id=2))
    elif family == "mt5":
        model = t.MT5ForConditionalGeneration(t.MT5Config(**t5))
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.3)
    elif family == "electra":
        model = t.ElectraForMaskedLM(t.ElectraConfig(**bert, embedding_size=16))
    elif family == "distilbert":
        sizes = {"dim": 32, "n_layers": 2, "n_heads": 2, "hidden_dim": 48, "max_position_embeddings": 258}
        model = t.DistilBertForMaskedLM(t.DistilBertConfig(vocab_size=len(tokenizer), **sizes))
    elif family == "t5-encoder":
        model = t.T5EncoderModel(t.T5Config(**t5))
    elif family == "modernbert":
        ids = {"bos_token_id": 0, "cls_token_id": 0, "eos_token_id": 2, "sep_token_id": 2}
        model = t.ModernBertForMaskedLM(t.ModernBertConfig(**bert, **ids, local_attention=8))
    elif family == "t5":
        model = t.T5ForConditionalGeneration(t.T5Config(**t5))
    elif family == "flan":
        model = t.T5ForConditionalGeneration(
            t.T5Config(**t5, feed_forward_proj="gated-gelu", tie_word_embeddings=False)
        )
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.3)
    elif family == "bart":
        sides = {"layers": 2, "attention_heads": 2, "ffn_dim": 48}
        sides = {f"{side}_{name}": value for side in ("encoder", "decoder") for name, value in sides.items()}
        config = t.BartConfig(vocab_size=len(tokenizer), d_model=32, max_position_embeddings=256, **sides)
        model = t.BartForConditionalGeneration(config)
        model.final_logits_bias.normal_(std=0.1)
    else:
        ids = {"bos_token_id": 2, "eos_token_id": 2}
        model = t.GPT2LMHeadModel(
            t.GPT2Config(vocab_size=len(tokenizer), n_positions=256, n_embd=32, n_layer=2, n_head=2, **ids)
        )
    with torch.no_grad():  # norms and biases that start at 1 and 0 would hide a mix-up
        for weight in model.parameters():
            weight += 0.15 * torch.randn_like(weight)
    return model, tokenizer


@pytest.fixture(scope="session", autouse=True)
def corpus_cache(tmp_path_factory):
    os.environ["HYBRID_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """tiny(family) is the folder of a model. Don't write in it.

    The families: bert, roberta, xlmr, camembert, distilbert, electra, modernbert, mpnet, t5, t5-encoder, flan, mt5,
    bart, gpt2 and llama.
    """

    @cache
    def folder(family):
        path = tmp_path_factory.mktemp(family)
        for part in tiny_model(family):
            part.save_pretrained(path)
        return path

    return folder


@pytest.fixture(scope="session")
def open_tiny(tiny):
    """open_tiny("t5") is a new Model on the CPU; "roberta+aligned", "bert+gpt2" and "bert+llama" are pairings.

    A pairing's new weights are made random, as training would leave them.
    """
    import hybrid

    def open_model(name, backend="auto"):
        family, _, decoder = name.partition("+")
        if not decoder:
            return hybrid.load(tiny(family), device="cpu", backend=backend)
        model = hybrid.pair(
            tiny(family), tiny(decoder) if decoder in ("gpt2", "llama") else decoder, device="cpu", backend=backend
        )
        generator = torch.Generator().manual_seed(0)
        with torch.no_grad():
            for key, weight in model.network.named_parameters():
                if key.startswith(("decoder.", "gate.")):
                    weight += (0.01 if "end_" in key else 0.1) * torch.randn(weight.shape, generator=generator)
        return model

    return open_model
