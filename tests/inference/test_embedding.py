"""Embeddings against sentence-transformers', on folders that it saved."""

import json
import shutil
from functools import cache

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Dense, Normalize, Pooling, Transformer
from torch.testing import assert_close
from transformers import AutoModel, AutoTokenizer

import hybrid
from hybrid import HybridError

TEXTS = ["A name is bound to an Object.", "", "x", "The loop runs until its Test is false. " * 9, "Classes, too."]
MODES = ("weightedmean", "cls", "max", "mean", "mean_sqrt_len_tokens", "lasttoken")


@pytest.fixture(scope="module")
def sentence_folder(tiny, tmp_path_factory):
    @cache
    def folder(family, modes=("mean",), lowercase=False, include_prompt=True, prompt=None):
        torch.manual_seed(0)
        modules = [
            Transformer(str(tiny(family)), max_seq_length=40, do_lower_case=lowercase),
            Pooling(32, modes, include_prompt),
            Dense(32 * len(modes), 24),
            Dense(24, 12, bias=False, activation_function=None),
            Normalize(),
        ]
        prompts = {"prompts": {"task": prompt}, "default_prompt_name": "task"} if prompt else {}
        path = tmp_path_factory.mktemp("sentence")
        SentenceTransformer(modules=modules, **prompts).save(str(path), create_model_card=False)
        return path

    return folder


def theirs(folder, texts=TEXTS, **options):
    return SentenceTransformer(str(folder), device="cpu").encode(texts, convert_to_tensor=True, **options)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("bert", {"modes": MODES}),
        ("roberta", {"lowercase": True}),
        ("mpnet", {}),
        ("modernbert", {"prompt": "A query: "}),
        ("t5-encoder", {"prompt": "A query: ", "include_prompt": False}),
    ],
)
def test_a_sentence_folder_embeds_as_theirs_does_and_saves_so(sentence_folder, family, options, tmp_path):
    folder = sentence_folder(family, **options)
    model, expected = hybrid.load(folder, device="cpu"), theirs(folder)
    assert_close(model.embed(TEXTS), expected, atol=2e-5, rtol=0)
    assert model.embed([]).shape == (0, 12)
    for _ in range(2):
        model.save(tmp_path)
    assert_close(hybrid.load(tmp_path, device="cpu").embed(TEXTS), expected, atol=2e-5, rtol=0)
    assert_close(theirs(tmp_path), expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize("family", ["bert", "t5-encoder"])
def test_an_instruction_is_read_but_not_pooled(sentence_folder, family):
    task, modes = "Represent the title: ", ("mean", "max", "weightedmean")
    expected = theirs(sentence_folder(family, modes, include_prompt=False), prompt=task)
    model = hybrid.load(sentence_folder(family, modes), device="cpu")
    assert_close(model.embed(TEXTS, instruction=task), expected, atol=2e-5, rtol=0)
    with pytest.raises(HybridError, match="no room"):
        model.embed("x", instruction=task * 20)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_any_other_model_gives_the_mean_and_cuts_nothing(tiny, family):
    model, texts = hybrid.load(tiny(family), device="cpu"), [text for text in TEXTS if text]
    network, tokenizer = AutoModel.from_pretrained(tiny(family)), AutoTokenizer.from_pretrained(tiny(family))
    expected = [network(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0) for text in texts]
    assert_close(model.embed(texts), torch.stack(expected), atol=2e-5, rtol=0)
    with pytest.raises(HybridError, match="reads at most"):
        model.embed("name " * 300)


def test_cut_texts_are_counted_in_one_warning(sentence_folder, caplog):
    model = hybrid.load(sentence_folder("bert", MODES), device="cpu")
    model.embed(TEXTS[:3])
    assert "cut" not in caplog.text
    vectors = model.embed([*TEXTS, TEXTS[3] * 30_000])
    assert caplog.text.count("cut") == 1 and "2 of 6 texts were cut to the first 40 tokens" in caplog.text
    assert_close(vectors[5], vectors[3])


@pytest.mark.parametrize("prompt", [None, "A query: "])
def test_a_model_that_truncates_on_the_left_keeps_the_end(sentence_folder, tmp_path, prompt, caplog):
    folder = shutil.copytree(sentence_folder("bert", prompt=prompt), tmp_path / "model")
    texts = [*TEXTS, TEXTS[3] * 20 + TEXTS[0]]
    from_the_right = theirs(folder, texts)
    edit(folder / "tokenizer_config.json", lambda old: old | {"truncation_side": "left"})
    model, expected = hybrid.load(folder, device="cpu"), theirs(folder, texts)
    assert not torch.allclose(expected, from_the_right, atol=1e-3)
    assert_close(model.embed(texts), expected, atol=2e-5, rtol=0)
    assert "cut to the last 40 tokens" in caplog.text
    model.save(tmp_path / "saved")
    assert_close(theirs(tmp_path / "saved", texts), expected, atol=2e-5, rtol=0)


def test_a_vector_does_not_depend_on_its_neighbours(sentence_folder):
    model = hybrid.load(sentence_folder("bert", MODES), device="cpu")

    @settings(max_examples=15)
    @given(st.lists(st.text(max_size=200), min_size=1, max_size=6))
    def check(texts):
        assert_close(model.embed(texts), torch.stack([model.embed(text) for text in texts]), atol=2e-5, rtol=0)

    check()


@pytest.mark.parametrize("similarity", ["cosine", "dot", "euclidean", "manhattan"])
def test_prompts_truncation_and_similarity_are_theirs_and_are_saved(sentence_folder, tmp_path, similarity, caplog):
    folder = shutil.copytree(sentence_folder("bert"), tmp_path / "model")
    prompts = {"query": "A query: ", "document": "A text: ", "title": "A title: "}
    settings = {"prompts": prompts, "truncate_dim": 7, "similarity_fn_name": similarity, "temperature": 2}
    edit(folder / "config_sentence_transformers.json", lambda old: old | settings)
    hybrid.load(folder, device="cpu").save(tmp_path / "saved")
    assert "nor Hybrid reads temperature" in caplog.text
    assert json.loads((tmp_path / "saved/config_sentence_transformers.json").read_text()).items() >= settings.items()

    model, other = hybrid.load(tmp_path / "saved", device="cpu"), SentenceTransformer(str(folder), device="cpu")
    for name in None, "title":
        expected = other.encode(TEXTS, prompt_name=name, convert_to_tensor=True)
        assert_close(model.embed(TEXTS, prompt_name=name), expected, atol=2e-5, rtol=0)
    [expected] = other.similarity(other.encode_query(["the loop"]), other.encode_document(TEXTS)).tolist()
    found = {hit.index: hit.similarity for hit in model.search("the loop", TEXTS)}
    assert found == pytest.approx(dict(enumerate(expected)), abs=1e-4)
    with pytest.raises(HybridError, match="Did you mean 'title'"):
        model.embed("x", prompt_name="titel")


@pytest.mark.parametrize("activation", [None, torch.nn.Identity()])
def test_a_cross_encoder_scores_as_theirs_does_and_saves_so(tiny, tmp_path, activation):
    torch.manual_seed(0)
    pairs = [("Is it bound?", text) for text in TEXTS if text]
    other = CrossEncoder(str(tiny("bert")), num_labels=1, max_length=32, activation_fn=activation, device="cpu")
    torch.nn.init.normal_(other.model.classifier.weight)
    other.save(str(tmp_path / "theirs"), create_model_card=False)
    hybrid.load(tmp_path / "theirs", device="cpu").save(tmp_path / "ours")
    expected = pytest.approx(other.predict(pairs).tolist(), abs=1e-5)
    assert [label.score for label in hybrid.load(tmp_path / "ours", device="cpu").predict(pairs)] == expected
    assert CrossEncoder(str(tmp_path / "ours"), device="cpu").predict(pairs).tolist() == expected


def edit(path, change):
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda at: shutil.rmtree(at / "1_Pooling"), "Copy it with its subfolders"),
        (lambda at: (at / "modules.json").write_text("[{"), "modules.json is cut short"),
        (
            lambda at: (at / "2_Dense/model.safetensors").write_bytes(b"\x10"),
            "2_Dense.model.safetensors is .*cut short",
        ),
        (lambda at: shutil.copy(at / "3_Dense/model.safetensors", at / "2_Dense"), "2_Dense don't fit"),
        (lambda at: edit(at / "modules.json", lambda old: [*old, {"type": "my.Dense", "path": ""}]), "my.Dense"),
        (lambda at: edit(at / "2_Dense/config.json", lambda old: old | {"activation_function": "my.F"}), "my.F"),
        (lambda at: edit(at / "1_Pooling/config.json", lambda old: old | {"pooling_mode": "sum"}), "modes among"),
        (lambda at: edit(at / "1_Pooling/config.json", lambda old: old | {"whiten": True}), "whiten=true"),
        (lambda at: edit(at / "2_Dense/config.json", lambda old: old | {"use_residual": True}), "use_residual=true"),
        (lambda at: edit(at / "sentence_bert_config.json", lambda old: old | {"query_length": 8}), "query_length=8"),
    ],
)
def test_a_damaged_or_unknown_module_is_named(sentence_folder, tmp_path, damage, message):
    folder = shutil.copytree(sentence_folder("bert", MODES), tmp_path / "model")
    damage(folder)
    with pytest.raises(HybridError, match=message):
        hybrid.load(folder)


@pytest.mark.hub
@pytest.mark.parametrize(
    "name",
    [
        "all-MiniLM-L6-v2",
        pytest.param("all-mpnet-base-v2", marks=pytest.mark.slow),
        pytest.param("distiluse-base-multilingual-cased-v2", marks=pytest.mark.slow),
    ],
)
def test_a_published_model_matches(name):
    name, texts = f"sentence-transformers/{name}", [*TEXTS, TEXTS[3] * 5, "Où est la gare ? 駅はどこですか"]
    assert_close(hybrid.load(name, device="cpu").embed(texts), theirs(name, texts), atol=1e-5, rtol=0)
