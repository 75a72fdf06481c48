"""Logits and generated tokens, against transformers."""

import pytest
import torch
import transformers

import hybrid
from hybrid.nn.rows import Rows
from hybrid.objectives import Example, pack

TEXTS = ["The name is bound to the object, and the object is not copied when the function is called.", "A class."]
TARGETS = ["It is a list.", "The value of the expression is then returned."]


def real(name):
    return pytest.param(name, marks=pytest.mark.hub)


def slow(name):
    return pytest.param(name, marks=[pytest.mark.hub, pytest.mark.slow])


TINY_ENCODERS = ["bert", "roberta", "xlmr", "camembert", "distilbert", "electra", "modernbert", "mpnet"]
ENCODERS = [*TINY_ENCODERS, real("answerdotai/ModernBERT-base"), real("distilbert/distilroberta-base")]
ENCODERS += [real("google-bert/bert-base-cased"), slow("distilbert/distilbert-base-uncased")]
ENCODERS += [slow("FacebookAI/xlm-roberta-base")]
TINY_WRITERS = ["t5", "flan", "mt5", "bart", "gpt2", "llama"]
WRITERS = [*TINY_WRITERS, real("google-t5/t5-small"), real("google/flan-t5-small")]
WRITERS += [real("facebook/bart-base"), slow("openai-community/gpt2"), slow("HuggingFaceTB/SmolLM2-135M")]


def assert_logits_match(ours, theirs):
    assert (ours - theirs).abs().max() <= 1e-4 * theirs.abs().max()


def open_both(name, tiny):
    source = name if "/" in name else tiny(name)
    model = hybrid.load(source, device="cpu")
    auto = {"encoder": "MaskedLM", "cross": "Seq2SeqLM", "causal": "CausalLM"}[model.bundle.kind]
    return model, getattr(transformers, f"AutoModelFor{auto}").from_pretrained(source, dtype=torch.float32).eval()


@torch.no_grad()
def assert_same_network(model, theirs):
    """Ours runs the texts as a batch, padded or packed, and theirs runs each alone."""
    network, tokenizer = model.network, model.bundle.tokenizer
    sources = [tokenizer.raw(text).input_ids for text in TEXTS]
    assert sources == [tokenizer.wrap(tokens) for tokens in tokenizer.encode(TEXTS)]
    if model.bundle.kind == "encoder":
        padded = network.head(network.encoder.read(Rows.padded(sources, network.device)).hidden)
        for ours, source in zip(padded, sources, strict=True):
            assert_logits_match(ours[: len(source)], theirs(torch.tensor([source])).logits[0])
        return
    targets = tokenizer.encode(TARGETS)
    examples = [
        Example(source if network.encoder else [], target) for source, target in zip(sources, targets, strict=True)
    ]
    packed = network.head(network.predict(**pack(examples))).split([len(target) for target in targets])
    for ours, (source, target) in zip(packed, examples, strict=True):
        shifted = torch.tensor([[network.first, *target[:-1]]])
        output = theirs(torch.tensor([source]), decoder_input_ids=shifted) if source else theirs(shifted)
        assert_logits_match(ours, output.logits[0])


def their_text(model, theirs, text, **settings):
    tokenizer = model.bundle.tokenizer
    source = torch.tensor([tokenizer.raw(text).input_ids])
    spare = list(range(tokenizer.size, model.network.config.vocabulary)) or None
    tokens = theirs.generate(source, attention_mask=torch.ones_like(source), suppress_tokens=spare, **settings)[
        0
    ].tolist()
    if model.bundle.kind == "causal":
        return tokenizer.decode_piece(tokens[source.shape[1] :])
    return tokenizer.decode(tokens)


@pytest.mark.parametrize("name", ENCODERS)
def test_encoder_logits(name, tiny):
    assert_same_network(*open_both(name, tiny))


@pytest.mark.parametrize("name", WRITERS)
def test_logits_and_greedy_output(name, tiny):
    model, theirs = open_both(name, tiny)
    assert_same_network(model, theirs)
    texts = [f"translate English to German: {text}" for text in TEXTS]
    expected = [their_text(model, theirs, text, max_new_tokens=12, num_beams=1).rstrip("\ufffd") for text in texts]
    assert model.generate(texts, max_tokens=12, temperature=0) == expected
    assert any(expected)


@pytest.mark.parametrize("name", ["flan", "bart", "gpt2", "llama", real("google-t5/t5-small")])
def test_beam_search_and_penalties(name, tiny):
    model, theirs = open_both(name, tiny)
    texts = [f"translate English to German: {text}" for text in TEXTS]
    renamed = {"beams": "num_beams", "min_tokens": "min_new_tokens", "no_repeat_ngram": "no_repeat_ngram_size"}
    for settings in (
        {"beams": 4},
        {"beams": 3, "length_penalty": 2.0, "no_repeat_ngram": 2, "min_tokens": 9, "early_stopping": True},
        {"beams": 2, "length_penalty": 0.0, "repetition_penalty": 1.5},
        {"repetition_penalty": 1.3, "no_repeat_ngram": 1},
    ):
        given = {renamed.get(key, key): value for key, value in settings.items()}
        expected = [their_text(model, theirs, text, max_new_tokens=14, **given).rstrip("\ufffd") for text in texts]
        assert model.generate(texts, max_tokens=14, **settings) == expected, settings


@pytest.mark.parametrize("name", [real("facebook/bart-base"), slow("facebook/bart-large-cnn")])
def test_a_checkpoints_own_settings_apply(name, tiny):
    model, theirs = open_both(name, tiny)
    text = "The tower is 324 metres tall, and was the tallest structure in the world for 41 years."
    limit = model.bundle.defaults.get("max_tokens", 60)
    assert model.bundle.defaults["beams"] == 4
    assert model.generate(text) == their_text(model, theirs, text, max_new_tokens=limit)


@pytest.mark.parametrize("family", [*TINY_ENCODERS, *TINY_WRITERS])
def test_transformers_opens_what_we_save(family, tiny, tmp_path):
    model, theirs = open_both(family, tiny)
    with torch.no_grad():
        for weight in model.network.parameters():
            weight += 0.05 * torch.randn_like(weight)
    model.save(tmp_path)
    reopened, report = type(theirs).from_pretrained(tmp_path, output_loading_info=True)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    assert_same_network(model, reopened.eval())
    assert_same_network(hybrid.load(tmp_path, device="cpu"), reopened)
    assert transformers.AutoTokenizer.from_pretrained(tmp_path)(TEXTS) == model.bundle.tokenizer.raw(TEXTS)


@pytest.mark.parametrize(
    ("family", "architecture"),
    [
        ("t5-encoder", "T5EncoderModel"),
        ("distilbert", "DistilBertModel"),
        ("distilbert", "DistilBertForSequenceClassification"),
        ("xlmr", "XLMRobertaForTokenClassification"),
        ("camembert", "CamembertForSequenceClassification"),
        ("electra", "ElectraForPreTraining"),
    ],
)
@torch.no_grad()
def test_an_encoder_with_no_masked_language_head(family, architecture, tiny, tmp_path):
    theirs = getattr(transformers, architecture).from_pretrained(tiny(family)).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny(family))
    for part in theirs, tokenizer:
        part.save_pretrained(tmp_path / "theirs")
    hybrid.load(tmp_path / "theirs", device="cpu").save(tmp_path / "ours")
    model, tokens = hybrid.load(tmp_path / "ours", device="cpu"), tokenizer(TEXTS[0], return_tensors="pt").input_ids
    ours = model.network.encoder.read(Rows.padded(tokens.tolist(), tokens.device)).hidden
    for each in theirs, type(theirs).from_pretrained(tmp_path / "ours").eval():
        assert_logits_match(ours, each.base_model(tokens).last_hidden_state)
    with pytest.raises(hybrid.HybridError, match="head"):
        model.fill("A ___ class.")


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_cross_pairing_is_an_encoder_decoder_model(family, open_tiny, tmp_path):
    model = open_tiny(f"{family}+cross")
    model.save(tmp_path)
    assert_same_network(model, transformers.EncoderDecoderModel.from_pretrained(tmp_path).eval())


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_their_encoder_decoder_model_loads(family, tiny, tmp_path):
    theirs = transformers.EncoderDecoderModel.from_encoder_decoder_pretrained(str(tiny(family)), str(tiny(family)))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny(family))
    theirs.config.decoder_start_token_id = tokenizer.cls_token_id
    theirs.save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    assert_same_network(hybrid.load(tmp_path, device="cpu"), theirs.eval())


@torch.no_grad()
def test_a_causal_model_scores_a_continuation_as_theirs_does(tiny):
    model, theirs = open_both("gpt2", tiny)
    prompt, rest = model.bundle.tokenizer.encode(["The name", " is bound"])
    loss = theirs(torch.tensor([prompt + rest]), labels=torch.tensor([[-100] * len(prompt) + rest])).loss
    assert model.score(" is bound", given="The name").logprob == pytest.approx(-loss.item() * len(rest), abs=1e-3)


@pytest.mark.hub
def test_pseudo_log_likelihood_is_the_papers():
    assert hybrid.load("google-bert/bert-base-cased", device="cpu").score("Hello world!").logprob == pytest.approx(
        -12.411, abs=2e-3
    )
