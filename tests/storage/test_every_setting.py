"""Change each of transformers' settings in turn, on a tiny model. Hybrid must give its result, or name the setting.

The settings come from the installed transformers, so a new one fails here until a family or this file accounts for it.
"""

import copy
import dataclasses
import inspect
import json
import math
import random
import re
import shutil
import sys

import pytest
import torch
import transformers as t
from safetensors.torch import save_model

import hybrid
from hybrid import HybridError
from hybrid.families.family import families
from hybrid.nn.rows import Rows
from hybrid.objectives import Example, pack

TINY = {name: {"xlm-roberta": "xlmr"}.get(name, name) for name in families()}
TWINS = ("xlm-roberta", "camembert", "mt5")  # nearly another family, and left to the slow tests
SOURCE, TARGET = list(range(20, 60)), list(range(70, 90))

LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 32}
ROPES = [{"rope_type": "default"}, {"rope_type": "linear", "factor": 4.0}, {"rope_type": "llama3", **LLAMA3}]
ROPES += [{"rope_type": "yarn", "factor": 4.0}]
ACTIVATIONS = ["swish", "gelu_fast", "mish"]
# Values that a setting's type doesn't suggest. Of those that transformers takes, all are tried.
VALUES = {
    **dict.fromkeys(["hidden_act", "hidden_activation", "activation", "activation_function"], ACTIVATIONS),
    **dict.fromkeys(["classifier_activation", "dense_act_fn", "summary_activation"], ACTIVATIONS),
    "feed_forward_proj": ["gated-silu", "gelu"],
    "classifier_pooling": ["mean"],
    "summary_type": ["last"],
    "problem_type": ["multi_label_classification"],
    "id2label": [{"0": "a", "1": "b", "2": "c"}],
    "label2id": [{"a": 0, "b": 1}],
    "dtype": ["bfloat16"],
    "transformers_version": ["4.0.0"],
    "_name_or_path": ["other"],
    "layer_types": [["sliding_attention", "full_attention"]],
    "rope_parameters": [
        *({**rope, "rope_theta": 50.0} for rope in ROPES),
        *(
            {kind: {**rope, "rope_theta": 50.0} for kind in ("full_attention", "sliding_attention")}
            for rope in ROPES[:2]
        ),
    ],
    "is_causal": [True, False],
    "per_layer_config": [{"1": {"intermediate_size": 24}}],
}
NOT_SETTINGS = {"model_type", "architectures", "_attn_implementation"}
# What is refused, whatever its value. A setting that is refused and isn't here is one to implement, or to add.
REFUSED = {"is_encoder_decoder", "is_causal", "per_layer_config"}
FAIL_THERE = {"add_cross_attention", "return_dict"}  # some of transformers' own models don't run with these changed
REFUSED_IN = {"mpnet": {"relative_attention_num_buckets"}, "modernbert": {"head_dim"}, "bart": {"tie_word_embeddings"}}


def settings_of(config, model_class):
    """Its fields, and whatever else the model's code reads from it."""
    code = inspect.getsource(sys.modules[model_class.__module__])
    read = re.findall(r'config\.(\w+)\b(?!\()|(?:getattr|hasattr)\((?:self\.)?config, "(\w+)"', code)
    fields = [field.name for field in dataclasses.fields(config)]
    names = {*fields, *config.to_dict(), *map("".join, read), "is_causal", "per_layer_config"}
    return sorted(names - NOT_SETTINGS)


def other_values(name, value):
    if name in VALUES:
        return VALUES[name]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int):
        return [2 * value or 2]
    return [random.Random(name).uniform(0.2, 0.4)] + ([4, True] if value is None else [])


def their_logits(model):
    source = torch.tensor([[*SOURCE, model.config.eos_token_id] if "BartForSeq" in type(model).__name__ else SOURCE])
    labels = {"labels": torch.tensor([TARGET])} if "Conditional" in type(model).__name__ else {}
    return source[0], model(source, **labels, return_dict=True).logits[0]


def our_logits(bundle, source):
    network = bundle.network
    if bundle.task:
        network.separator = None  # these tokens are no text, and are all of one type
        return network.logits(source, torch.tensor([len(source)]))[0]
    if not bundle.writes:
        return network.head(network.encoder.read(Rows.padded([SOURCE], "cpu")).hidden)[0]
    example = Example(SOURCE, TARGET) if bundle.cross_attends else Example(SOURCE[:1], [*SOURCE[1:], 0])
    return network.head(network.predict(**pack([example])))


def changed_models(model_class, stated, name, value):
    """For each other value that transformers runs: the config.json, a random model, and its logits."""
    for other in other_values(name, value):
        config = stated | {name: other}
        try:
            torch.manual_seed(0)
            model = model_class(model_class.config_class.from_dict(copy.deepcopy(config))).eval()
            for weight in model.parameters():
                weight.add_(0.15 * torch.randn_like(weight))
            source, logits = their_logits(model)
        except Exception:  # each of transformers' checks has its own
            continue
        yield config, model, source, logits


def walk():
    for name, family in families().items():
        yield pytest.param(name, family.architecture, marks=[pytest.mark.slow] * (name in TWINS))
        if "classify" in family.tasks:
            classifier = re.sub("For.*", "ForSequenceClassification", family.architecture)
            yield pytest.param(name, classifier, marks=pytest.mark.slow)


@pytest.fixture
def one_tokenizer(monkeypatch):
    """Reading the same tokenizer for each setting would take most of the time."""

    def use(folder):
        tokenizer = hybrid.load(folder, "cpu").bundle.tokenizer
        monkeypatch.setattr("hybrid.storage.checkpoints.read_tokenizer", lambda *_: tokenizer)

    return use


@pytest.mark.parametrize(("family", "class_name"), list(walk()))
@torch.no_grad()
def test_each_config_key_gives_their_logits_or_is_refused(family, class_name, tiny, tmp_path, one_tokenizer):
    model_class, original = getattr(t, class_name), tiny(TINY[family])
    one_tokenizer(original)
    stated = json.loads((original / "config.json").read_text()) | {"architectures": [class_name]}
    stated.pop("layer_types", None)  # so that it follows the number of layers
    config, faults, untried = model_class.config_class.from_dict(copy.deepcopy(stated)), [], []
    expected_refusals = REFUSED | REFUSED_IN.get(family, set()) | ({"is_decoder"} if "Seq" in class_name else set())
    for name in settings_of(config, model_class):
        outcomes = []
        for changed, theirs, source, expected in changed_models(model_class, stated, name, getattr(config, name, None)):
            save_model(theirs, tmp_path / "model.safetensors")
            (tmp_path / "config.json").write_text(json.dumps(changed))
            try:
                found = our_logits(hybrid.load(tmp_path, "cpu").bundle, source)
            except HybridError as error:
                outcomes.append("refused" if name in str(error) else f"not named in: {error}")
                continue
            same = found.shape == expected.shape and (found - expected).abs().max() <= 1e-4 * expected.abs().max()
            outcomes.append("same" if same else f"other logits for {changed[name]}")
        faults += [f"{name}: {each}" for each in outcomes if each not in ("same", "refused")]
        if outcomes and "same" not in outcomes and name not in expected_refusals:
            faults.append(f"{name} is always refused")
        untried += [name] * (not outcomes)
    assert not faults, "\n".join(faults)
    assert set(untried) <= FAIL_THERE | expected_refusals, "give these a value in VALUES"


TEXT = "The name is bound to the object"


def generation_values(written):
    """For each setting a value that changes the tokens `written` if any can; then those that only a seq2seq applies."""
    applied = {
        "max_new_tokens": 5,
        "min_new_tokens": 9,
        "num_beams": 3,
        "early_stopping": True,
        "length_penalty": 3.0,
        "repetition_penalty": 2.0,
        "no_repeat_ngram_size": 1,
        "bad_words_ids": [written[1:3], [written[-1]]],
        "suppress_tokens": written[:2],
        "begin_suppress_tokens": written[:1],
        "forced_eos_token_id": 30,
        "eos_token_id": [written[3], 2],
    }
    only_seq2seq = {"max_length": 6, "min_length": 9, "forced_bos_token_id": 30}
    harmless = {"pad_token_id": 4, "bos_token_id": 4, "decoder_start_token_id": 30, "transformers_version": "4.0.0"}
    harmless |= dict.fromkeys(["temperature", "top_p", "min_p", "top_h", "typical_p"], 0.5)
    harmless |= {"top_k": 3, "epsilon_cutoff": 0.1, "eta_cutoff": 0.1, "use_cache": False, "max_cache_len": 64}
    harmless |= {"cache_implementation": "dynamic", "cache_config": {}, "prefill_chunk_size": 64}
    harmless |= dict.fromkeys(["output_attentions", "output_hidden_states", "output_scores", "output_logits"], True)
    harmless |= dict.fromkeys(["return_dict_in_generate", "disable_compile", "remove_invalid_values"], True)
    harmless |= dict.fromkeys(["num_assistant_tokens", "assistant_lookbehind", "target_lookbehind"], 3)
    harmless |= {"num_assistant_tokens_schedule": "heuristic", "assistant_confidence_threshold": 0.1}
    harmless |= {"max_matching_ngram_size": 3, "prompt_lookup_num_tokens": 3, "low_memory": False}
    harmless |= {"_from_model_config": False, "compile_config": None, "continuous_batching_config": None}
    return applied | harmless, only_seq2seq


# `generate` refuses these, whatever they hold.
UNAPPLIED = """
    max_time stop_strings use_mtp encoder_repetition_penalty encoder_no_repeat_ngram_size renormalize_logits
    exponential_decay_length_penalty sequence_bias token_healing guidance_scale watermarking_config is_assistant
    num_return_sequences assistant_early_exit assistant_ensemble_weight speculation_type penalty_alpha dola_layers
    diversity_penalty num_beam_groups constraints force_words_ids
""".split()  # noqa: SIM905


def their_text(folder, model, theirs):
    tokenizer, causal = model.bundle.tokenizer, not model.bundle.cross_attends
    source = torch.tensor([tokenizer.raw(TEXT).input_ids])
    theirs.generation_config = t.GenerationConfig.from_pretrained(folder)
    output = theirs.generate(source, attention_mask=torch.ones_like(source), return_dict_in_generate=True)
    tokens = output.sequences[0, source.shape[1] if causal else 1 :].tolist()
    ends = torch.tensor(theirs.generation_config.eos_token_id).flatten().tolist()
    tokens = tokens[:-1] if tokens[-1] in ends else tokens
    return tokens, (tokenizer.decode_piece(tokens) if causal else tokenizer.decode(tokens)).rstrip("\ufffd")


@pytest.mark.parametrize(("family", "beams"), [("gpt2", 1), ("bart", 2)])
def test_each_generation_setting_gives_their_text_or_a_refusal(family, beams, tiny, tmp_path, one_tokenizer):
    folder = shutil.copytree(tiny(family), tmp_path / "model")
    one_tokenizer(folder)
    model, file = hybrid.load(folder, "cpu"), folder / "generation_config.json"
    theirs = getattr(t, families()[family].architecture).from_pretrained(folder)
    base = json.loads(file.read_text()) | {"max_new_tokens": 10, "num_beams": beams, "no_repeat_ngram_size": 2}
    base |= {"_from_model_config": False}
    file.write_text(json.dumps(base))
    written, unchanged = their_text(folder, model, theirs)
    values, only_seq2seq = generation_values(written)
    assert set(t.GenerationConfig().to_dict()) <= {*values, *only_seq2seq, *UNAPPLIED, "do_sample"}

    changing = set()
    for name, value in (values | only_seq2seq | dict.fromkeys(UNAPPLIED, 2)).items():
        stated = base | {name: value} | ({"max_new_tokens": None} if name == "max_length" else {})
        stated |= {"eos_token_id": written[3]} if name.startswith("min_") else {}
        if name == "decoder_start_token_id" and family == "gpt2":
            continue  # a causal model starts from its prompt
        file.write_text(json.dumps(stated))
        ours = hybrid.load(folder, "cpu", backend="sdpa")  # no graph to make for each
        if name == "max_length" and family == "gpt2":  # it counts the prompt, and `max_tokens` takes its place
            assert ours.generate(TEXT, max_tokens=10) == unchanged
            continue
        if name in UNAPPLIED or (name in only_seq2seq and family == "gpt2"):
            with pytest.raises(HybridError, match=f"{name}={value}.*give a temperature"):
                ours.generate(TEXT)
            continue
        _, expected = their_text(folder, model, theirs)
        assert ours.generate(TEXT) == expected, name
        changing |= {name} if expected != unchanged else set()
    assert changing >= {"bad_words_ids", "suppress_tokens", "begin_suppress_tokens", "eos_token_id"}


@pytest.mark.parametrize("beams", [1, 3])
def test_generation_settings_survive_saving_and_sampled_beams_work(tiny, tmp_path, beams):
    folder = shutil.copytree(tiny("bart"), tmp_path / "model")
    stated = {"do_sample": True, "num_beams": beams, "temperature": 0.7, "top_k": 9, "typical_p": 0.5}
    stated |= {"eos_token_id": [2, 9], "bad_words_ids": [[7, 8]], "suppress_tokens": [11], "max_new_tokens": 4}
    stated |= {"forced_bos_token_id": 300}
    (folder / "generation_config.json").write_text(json.dumps(stated))
    hybrid.load(folder, "cpu").save(tmp_path / "once")
    model, search = hybrid.load(tmp_path / "once", "cpu"), {"beams": beams} if beams > 1 else {"temperature": 0.7}
    with pytest.raises(HybridError, match="do_sample=true" if beams > 1 else "typical_p=0.5"):
        model.stream(TEXT)
    assert model.generate(TEXT, seed=0, **search).startswith(model.bundle.tokenizer.decode([300]))
    assert -math.inf < model.score("A name", given=TEXT).logprob < 0
    model.save(tmp_path / "twice")
    assert t.GenerationConfig.from_pretrained(tmp_path / "twice").to_dict().items() >= stated.items()
    with pytest.raises(HybridError, match="names the token 9999"):
        model.generate(TEXT, suppress_tokens=[9999], **search)
