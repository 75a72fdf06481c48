"""Each setting of a checkpoint's tokenizer gives transformers' tokens and text."""

import json
import shutil
import unicodedata
from dataclasses import replace
from functools import cache

import pytest
import torch
import transformers as t
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import normalizers

import hybrid
from hybrid import HybridError
from hybrid.inference.detokenizing import Detokenizer
from hybrid.text.tokenizer import Tokenizer

TEXT = "The Name <hl> isn't bound , is it ? It 's a café . " * 3
# Values away from the defaults.
CHANGED = {
    "truncation_side": "left",
    "padding_side": "left",
    "model_max_length": 20,
    "model_input_names": ["input_ids", "attention_mask"],
    "clean_up_tokenization_spaces": True,
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": True,
    "split_special_tokens": True,
    "add_prefix_space": True,
    "trim_offsets": False,
    "do_lower_case": True,
    "strip_accents": True,
    "tokenize_chinese_chars": False,
}
# These have their own test below, or are about chats, logging and where the files are.
OTHERS = """
    chat_template chat_control_tokens sanitize_control_tokens response_template response_schema verbose backend
    deprecation_warnings files_loaded init_inputs init_kwargs name_or_path vocab_file SPECIAL_TOKENS_ATTRIBUTES
""".split()  # noqa: SIM905


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("family", ["bert", "t5", "bart"])
def test_each_setting_gives_their_tokens_and_text(family, tiny, tmp_path):
    plain = t.AutoTokenizer.from_pretrained(tiny(family))
    assert {name for name in vars(plain) if not name.startswith("_")} <= {*CHANGED, *OTHERS}
    plain.add_tokens(["<hl>"], special_tokens=True)
    for name, value in CHANGED.items():
        plain.save_pretrained(tmp_path)
        edit(tmp_path / "tokenizer_config.json", **{"clean_up_tokenization_spaces": "clean" in name} | {name: value})
        theirs = t.AutoTokenizer.from_pretrained(tmp_path)
        ours = Tokenizer(theirs)
        [tokens] = ours.encode([TEXT])
        assert ours.wrap(tokens) == theirs(TEXT).input_ids, name
        assert ours.wrap([*tokens, *ours.middle, *tokens]) == theirs(TEXT, TEXT).input_ids, name
        assert (ours.separator is not None) == (1 in theirs(TEXT, TEXT).get("token_type_ids", ())), name
        room = min(ours.max_length, 30) - len(ours.wrap([]))
        cut = theirs(TEXT, truncation=True, max_length=min(theirs.model_max_length, 30)).input_ids
        assert ours.wrap(tokens[-room:] if ours.keep == "end" else tokens[:room]) == cut, name

        tokens = [token for token in tokens if token != ours.unk]
        text, pieces = Detokenizer(ours, ours.decode, (), ours.cleans_up_spaces), []
        for end in range(1, len(tokens) + 1):
            text.update(tokens[:end])
            pieces.append(text.take(last=end == len(tokens)))
        assert "".join(pieces) == text.text == theirs.decode(tokens), name


def test_a_classifier_in_memory_that_truncates_on_the_left_reads_the_end(tiny):
    theirs = t.AutoModelForSequenceClassification.from_pretrained(tiny("bert")).eval()
    tokenizer, text = t.AutoTokenizer.from_pretrained(tiny("bert")), "A name is bound. " * 9 + "The loop runs."
    tokenizer.truncation_side = "left"
    expected = theirs(**tokenizer(text, truncation=True, max_length=20, return_tensors="pt")).logits.softmax(1).max()
    model = hybrid.load(theirs, "cpu", tokenizer=tokenizer)
    assert model.predict(text, max_length=20).score == pytest.approx(expected.item(), abs=1e-5)
    assert model.predict(text, max_length=20, keep="start").score != pytest.approx(expected.item(), abs=1e-5)


@pytest.mark.parametrize("opens", [False, True])
def test_an_instruct_model_reads_its_chat_template_as_transformers_does(tiny, tmp_path, opens):
    folder = shutil.copytree(tiny("llama"), tmp_path / "model")
    tokenizer = t.AutoTokenizer.from_pretrained(folder, bos_token="<s>", add_bos_token=opens)
    turns = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}{{ eos_token }}\n{% endfor %}"
    tokenizer.chat_template = turns + "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
    tokenizer.save_pretrained(folder)
    chat = {"conversation": [{"role": "user", "content": "What is a name?"}], "add_generation_prompt": True}
    prompt = tokenizer.apply_chat_template(**chat, tokenize=False)
    inputs = tokenizer.apply_chat_template(**chat, return_tensors="pt", return_dict=True)
    theirs = t.AutoModelForCausalLM.from_pretrained(folder)
    written = theirs.generate(**inputs, max_new_tokens=8)[0, inputs.input_ids.shape[1] :]

    model = hybrid.load(folder, "cpu")
    ours = model.bundle.tokenizer
    assert bool(ours.opening) == opens
    assert [*ours.opening, *model.bundle.encode_prompt(prompt)] == inputs.input_ids[0].tolist()
    assert model.generate(prompt, max_tokens=8) == tokenizer.decode(written, skip_special_tokens=True).rstrip("\ufffd")
    with torch.no_grad():
        expected = theirs(**inputs).logits[0, -1].log_softmax(0)[ours.encode(["A"])[0][0]].item()
    assert model.score("A", given=prompt).logprob == pytest.approx(expected, abs=1e-4)
    with pytest.raises(HybridError, match="only the reply's own words"):
        model.score("A name</s>", given=prompt)

    assert not ours.special & set(ours.encode([prompt])[0]), "a corpus stays text"
    base = hybrid.load(tiny("llama"), "cpu").bundle
    assert not base.tokenizer.special & set(base.encode_prompt(prompt)), "and so does a base model's prompt"


@cache
def llama_2():
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *"abgins:"]
    return Tokenizer(t.LlamaTokenizer(vocab={piece: id for id, piece in enumerate(pieces)}, merges=[]))


@settings(max_examples=40)
@given(st.text("a 港口🙂é", max_size=4), st.text("b港🙂🎉é", min_size=1, max_size=30), st.integers(0, 3))
def test_bytes_keep_their_characters_after_any_prompt_and_before_any_cut(prompt, text, cut):
    tokenizer = llama_2()
    [before], tokens = tokenizer.encode([f"sign: {prompt}"]), tokenizer.encode_piece(text + "🙂")
    assert set(tokens[-4:]) <= tokenizer.byte_tokens.keys()
    tokens = tokens[: len(tokens) - cut]

    def detokenizer():
        return Detokenizer(tokenizer, lambda start: tokenizer.decode_piece(start, before[-4:]), ())

    whole, streamed, pieces = detokenizer(), detokenizer(), []
    whole.update(tokens)
    for end in range(1, len(tokens) + 1):
        streamed.update(tokens[:end])
        pieces.append(streamed.take(last=end == len(tokens)))
    assert whole.text == "".join(pieces) == text + "🙂" * (not cut)


@pytest.mark.parametrize("family", ["modernbert", "roberta", "bert"])
def test_decomposed_accents_give_the_same_words(family, tiny):
    tokenizer = t.AutoTokenizer.from_pretrained(tiny(family), strip_accents=True)
    model = hybrid.load(tiny(family), "cpu")
    if family == "modernbert":  # as the published one
        tokenizer.backend_tokenizer.normalizer = normalizers.NFC()
    model.bundle.format = replace(model.bundle.format, tokenizer=Tokenizer(tokenizer))
    for text in "José met André", "Él, ñandú y Zoë.", "Việt à 한국어 ok":
        composed, decomposed = (model.score(unicodedata.normalize(form, text)).words for form in ("NFC", "NFD"))
        assert [unicodedata.normalize("NFC", word.text) for word in decomposed] == [word.text for word in composed]
