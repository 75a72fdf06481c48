"""Through the real `openai` client."""

import openai
import pytest

import hybrid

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
    prompt_tokens = sum(len(pairing.bundle.encode_prompt(prompt)) for prompt in PROMPTS)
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
        ("top_p", {"suffix": " it", "top_p": 0.5}),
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
