"""Through the real `openai` client."""

from functools import partial

import openai
import pytest
import torch
import transformers

import hybrid
from hybrid.requests.completing import CompleteRequest
from hybrid.serve import build_app, limits
from hybrid.serve.server import in_background
from hybrid.writing import completing

PROMPTS = ["The name is bound to", "A class"]


@pytest.fixture
def complete(served):
    return lambda prompt, **settings: served.openai.completions.create(
        **{"model": served.names.pairing, "prompt": prompt} | settings
    )


def test_models_are_listed_and_others_are_not_found(served, complete):
    assert [model.id for model in served.openai.models.list()] == list(vars(served.names).values())
    assert served.openai.models.retrieve(served.names.gpt2).id == served.names.gpt2
    with pytest.raises(openai.NotFoundError, match="isn't served here"):
        complete("A", model="davinci")
    with pytest.raises(openai.AuthenticationError):
        served.openai.with_options(api_key="wrong").models.list()


def test_a_completion_is_what_generate_writes_with_its_true_counts(complete, pairing):
    answer = complete(PROMPTS, max_tokens=5, seed=1, n=2, frequency_penalty=0, best_of=1, logit_bias={}, user="me")
    expected = pairing.generate(PROMPTS, max_tokens=5, seed=1, samples=2)
    assert [choice.text for choice in answer.choices] == [*expected[0], *expected[1]]
    assert [(choice.index, choice.finish_reason) for choice in answer.choices] == [(at, "length") for at in range(4)]
    prompt_tokens = sum(map(len, pairing.bundle.tokenizer.raw(PROMPTS).input_ids))  # with the start token
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (prompt_tokens, 20)

    text = expected[0][0]
    [stopped] = complete(PROMPTS[0], max_tokens=5, seed=1, stop=[text[2:4]], echo=True).choices
    assert (stopped.text, stopped.finish_reason) == (PROMPTS[0] + text.partition(text[2:4])[0], "stop")


def test_a_stream_joins_to_the_same_texts(complete):
    settings = {"max_tokens": 12, "seed": 2, "echo": True}
    *chunks, last = complete(PROMPTS, stream=True, stream_options={"include_usage": True}, **settings)
    whole = complete(PROMPTS, **settings)
    for choice in whole.choices:
        own = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert len(own) > 4 and "".join(each.text for each in own) == choice.text
        assert [each.finish_reason for each in own] == [None] * (len(own) - 1) + [choice.finish_reason]
    assert last.usage == whole.usage
    with pytest.raises(openai.BadRequestError, match="top_p is 2"):
        complete("A", stream=True, top_p=2)


def test_a_suffix_makes_it_a_fill_in_which_underscores_are_text(complete, pairing):
    fills = pairing.fill("The ___ name is ? here.", blank="?", top=2, max_tokens=3)
    answer = complete("The ___ name is", suffix=" here.", max_tokens=3, n=2)
    assert ["The ___ name is" + choice.text + " here." for choice in answer.choices] == [fill.text for fill in fills]
    streamed = complete("The ___ name is", suffix=" here.", max_tokens=3, stream=True)
    assert "".join(chunk.choices[0].text for chunk in streamed) == answer.choices[0].text


@pytest.mark.parametrize(
    ("param", "settings"),
    [
        ("logprobs", {"logprobs": 0}),
        ("logit_bias", {"logit_bias": {"7": 1}}),
        ("best_of", {"best_of": 2}),
        ("presence_penalty", {"presence_penalty": 0.5}),
        ("frequency_penalty", {"frequency_penalty": -1}),
        ("beams", {"suffix": " it", "extra_body": {"beams": 2}}),
        ("logprobs", {"suffix": " it", "logprobs": 1}),
        ("max_tokens", {"max_tokens": 0}),
        ("prompt", {"prompt": [7, 8]}),
        ("grammar", {"extra_body": {"grammar": "x"}}),
    ],
)
def test_what_it_cannot_honour_is_refused_by_name(complete, param, settings):
    with pytest.raises(openai.BadRequestError, match=param) as refusal:
        complete(**{"prompt": "A"} | settings)
    assert refusal.value.param == param


def test_a_guided_pairing_continues_with_its_causal_model(complete, served):
    expected = hybrid.load(served.names.guided, "cpu").generate(PROMPTS[0], max_tokens=4, seed=0)
    assert complete(PROMPTS[0], model=served.names.guided, max_tokens=4, seed=0).choices[0].text == expected


def test_a_causal_model_refuses_a_suffix(complete, served):
    with pytest.raises(openai.BadRequestError, match="can't honour suffix"):
        complete("A", suffix=" it", model=served.names.gpt2)


@pytest.mark.parametrize("form", [{}, {"encoding_format": "float"}])
def test_embeddings_are_the_models_own(served, pairing, form):
    answer = served.openai.embeddings.create(model=served.names.pairing, input=PROMPTS, **form)
    assert [each.embedding for each in answer.data] == [pytest.approx(row) for row in pairing.embed(PROMPTS).tolist()]
    with pytest.raises(openai.BadRequestError, match="32 dimensions"):
        served.openai.embeddings.create(model=served.names.pairing, input="A", dimensions=8)


def test_token_ids_are_refused_with_the_clients_setting_and_many_texts_are_embedded(served, complete):
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        served.openai.embeddings.create(model=served.names.pairing, input=[[7, 8], [9]])
    with pytest.raises(openai.BadRequestError, match="tokenized_requests=False"):
        complete([[7, 8]])
    answer = served.openai.embeddings.create(model=served.names.pairing, input=["a"] * 100)
    assert (len(answer.data), answer.usage.prompt_tokens) == (100, 300)


def test_a_half_typed_word_is_finished_as_complete_does_it_on_a_long_page(complete, served):
    guided, page = hybrid.load(served.names.guided, "cpu"), "The name is bound to an object. " * 1000
    before, after = page + "The na", " is bound. " + page
    # As editors ask.
    asked = {"max_tokens": 4096, "temperature": 0.01, "top_p": 0.9, "stop": [f"<{n}>" for n in range(11)]}
    [choice] = complete(before, suffix=after, model=served.names.guided, **asked).choices
    word = completing.complete(guided.bundle, before, after, CompleteRequest(max_words=1)).text
    assert word[:1].isalpha() and choice.text.startswith(word)


def test_an_insertion_honours_n_max_tokens_and_stop(complete):
    ask = partial(complete, "The name is bound. ", suffix=" The class is not.")
    short = ask(max_tokens=1, n=3)
    assert len({choice.text for choice in short.choices}) == short.usage.completion_tokens == 3
    assert short.choices[0].finish_reason == "length"
    best = short.choices[0].text
    [stopped] = ask(max_tokens=1, n=3, stop=[best[-1]]).choices[:1]
    assert (stopped.text, stopped.finish_reason) == (best.partition(best[-1])[0], "stop")
    assert [choice.text for choice in complete("", suffix="\n", n=2).choices] == ["", ""]


def test_a_generous_limit_is_only_a_limit(complete, served, monkeypatch):
    monkeypatch.setattr(limits, "NEW_TOKENS", 20)
    greedy = {"max_tokens": 4096, "model": served.names.gpt2, "extra_body": {"suppress_tokens": [2]}}
    answer = complete("A name", **greedy)
    assert (answer.usage.completion_tokens, answer.choices[0].finish_reason) == (20, "length")
    assert complete("a" + " a" * 249, **greedy).usage.total_tokens == 256  # all of the model's positions
    assert complete("A name is bound. " * 2000, suffix="", **greedy).usage.completion_tokens == 20


def test_obfuscation_hides_the_size_of_each_piece(served):
    body = {"prompt": "A name", "seed": 0, "stream": True, "stream_options": {"include_obfuscation": True}}
    events = served.http.post("/v1/completions", json=body).text.split("\n\n")[:-2]
    assert len(events) > 4 and len({len(event) % 64 for event in events}) == 1


@pytest.mark.parametrize(("name", "family"), [("gpt2", "gpt2"), ("guided", "llama")])
def test_logprobs_are_those_of_transformers(complete, served, tiny, name, family):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny(family))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny(family))
    ask = partial(complete, model=getattr(served.names, name), logprobs=3, temperature=0)
    prompts = ["The name is bo", "</s>A café, ", "A"]
    for prompt, choice in zip(prompts, ask(prompts, echo=True, max_tokens=1).choices, strict=True):
        ids, listed = tokenizer(prompt).input_ids, choice.logprobs
        expected = model(torch.tensor([ids])).logits[0].log_softmax(1).detach()
        assert len(listed.tokens) == len(ids) + 1 and "".join(listed.tokens[:-1]) == prompt
        assert listed.token_logprobs[0] is None and listed.top_logprobs[0] is None
        assert listed.token_logprobs[1:-1] == pytest.approx(expected[range(len(ids) - 1), ids[1:]].tolist(), abs=1e-4)
        assert [max(top.values()) for top in listed.top_logprobs[1:]] == pytest.approx(expected.amax(1), abs=1e-4)
        assert listed.text_offset[-1] == len(prompt)

    [scored] = ask(prompts[0], echo=True, max_tokens=0).choices
    [both] = ask(prompts[0], echo=True, max_tokens=4).choices
    [new] = ask(prompts[0], max_tokens=4).choices
    assert scored.text == prompts[0] and scored.logprobs.tokens + new.logprobs.tokens == both.logprobs.tokens
    assert new.logprobs.token_logprobs == pytest.approx(both.logprobs.token_logprobs[-4:], abs=1e-4)
    assert new.logprobs.text_offset == both.logprobs.text_offset[-4:]
    *_, last = ask(prompts[0], max_tokens=4, stream=True)
    assert last.choices[0].logprobs == new.logprobs


def test_with_a_start_token_the_first_token_has_a_logprob_and_a_text_that_ends_lists_its_end(tiny, tmp_path):
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny("llama"), add_bos_token=True)
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    ids = tokenizer("A name").input_ids
    expected = model(torch.tensor([ids])).logits[0].log_softmax(1)[range(len(ids)), [*ids[1:], 2]].tolist()
    only_the_end = {"suppress_tokens": [id for id in range(len(tokenizer)) if id != 2]}
    with (
        pytest.MonkeyPatch.context() as patch,
        in_background(build_app([tmp_path], device="cpu")) as address,
        openai.OpenAI(base_url=f"{address}/v1", api_key="unused") as client,
    ):
        patch.setattr(limits, "TEXTS", len(tokenizer))  # for the list of tokens
        settings = {"max_tokens": 1, "logprobs": 0, "echo": True, "extra_body": only_the_end}
        answer = client.completions.create(model=str(tmp_path), prompt=["A name", "</s>A name"], **settings)
    plain, spelled = (choice.logprobs for choice in answer.choices)
    assert plain.token_logprobs == pytest.approx(expected, abs=1e-4) and plain.tokens[-1] == "</s>"
    assert spelled.token_logprobs == [None, *plain.token_logprobs] and answer.usage.prompt_tokens == 2 * len(ids)
