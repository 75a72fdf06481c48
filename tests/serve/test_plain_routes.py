from dataclasses import asdict

import httpx
import pytest

import hybrid
from hybrid import HybridError
from hybrid.requests.completing import CompleteRequest
from hybrid.requests.rephrasing import RephraseRequest
from hybrid.requests.writing import EmbedRequest, FillRequest, GenerateRequest, ScoreRequest
from hybrid.serve import build_app, limits, listen
from hybrid.serve.models import ServedModels
from hybrid.writing.completing import complete
from hybrid.writing.rephrasing import rephrase

TEXTS = ["The name is bound to", "A class"]


@pytest.fixture
def post(served):
    return lambda route, **body: served.http.post(route, json=body).raise_for_status().json()


def test_each_route_gives_the_models_own_answer_for_one_text_or_a_list(post, pairing, served):
    blanked = [f"{text} ___ here." for text in TEXTS]
    fills = post("/fill", text=blanked, top=2, max_tokens=3)
    assert [each["input"] for each in fills] == blanked
    expected = [[fill.text for fill in each] for each in pairing.fill(blanked, top=2, max_tokens=3)]
    assert [[fill["text"] for fill in each["fills"]] for each in fills] == expected
    assert {fill["blanks"][0] for fill in post("/fill", text="It ___.", choices=["is", "was"])["fills"]} == {
        "is",
        "was",
    }

    settings = {"max_tokens": 6, "seed": 3}
    assert post("/generate", text=TEXTS[0], **settings) == {
        "input": TEXTS[0],
        "text": pairing.generate(TEXTS[0], **settings),
    }
    drawn = post("/generate", text=TEXTS, samples=2, **settings)
    assert [each["texts"] for each in drawn] == pairing.generate(TEXTS, samples=2, **settings)

    assert post("/score", text=TEXTS[0])["logprob"] == pytest.approx(pairing.score(TEXTS[0]).logprob)
    assert post("/score", text=" it", given="A")["logprob"] == pytest.approx(pairing.score(" it", given="A").logprob)
    each_its_own = [each["logprob"] for each in post("/score", text=TEXTS, given=["A", "The"])]
    assert each_its_own == pytest.approx([each.logprob for each in pairing.score(TEXTS, given=["A", "The"])])
    assert post("/embed", text=TEXTS)[1]["embedding"] == pytest.approx(pairing.embed(TEXTS)[1].tolist())

    classifier = hybrid.load(served.names.classifier, "cpu")
    scores = [each["scores"] for each in post("/predict", text=TEXTS, pair="an object", model=served.names.classifier)]
    assert scores == [pytest.approx(classifier.predict((text, "an object")).scores, abs=1e-5) for text in TEXTS]


def test_the_writers_routes_give_the_models_own_answers(post, served):
    guided, model = hybrid.load(served.names.guided, "cpu").bundle, {"model": served.names.guided}
    texts, afters = ["The name is bo", "A name is bound. " * 3000 + "A cl"], [" to it.", ""]
    expected = [
        complete(guided, text, after, CompleteRequest(max_words=2)) for text, after in zip(texts, afters, strict=True)
    ]
    answers = post("/complete", text=texts, after=afters, max_words=2, **model)
    assert answers == [{"input": text, **asdict(each)} for text, each in zip(texts, expected, strict=True)]

    text = "The name is bound to an object."
    offers = [asdict(each) for each in rephrase(guided, text, "name", RephraseRequest(top=2))]
    for words in "name", [4, 8]:
        assert offers and post("/rephrase", text=text, words=words, top=2, **model)["fills"] == offers


def test_a_pattern_that_backtracks_for_ever_does_not_hold_the_worker(served, post, monkeypatch):
    monkeypatch.setattr("hybrid.writing.rules.MATCHING_SECONDS", 0.2)
    body = {"text": "It is ___.", "pattern": r"(?:|()|()()){40}\1\2\3(?!)"}
    assert "takes too long to match" in served.http.post("/fill", json=body).json()["error"]["message"]
    [fill] = post("/fill", text="It is ___.", pattern=r"([a-z]+ ?)+", avoid=["the"], max_tokens=3)["fills"]
    assert fill["blanks"][0].replace(" ", "").isalpha() and "the" not in fill["blanks"][0].split()


@pytest.mark.parametrize(
    ("route", "body", "status", "param", "message"),
    [
        ("/fill", {"text": "No blank"}, 400, None, "has no blank"),
        ("/fill", {"text": "A ___", "tpo": 1}, 400, "tpo", "no parameter 'tpo'"),
        ("/fill", {"text": "A ___ " * 13}, 400, "text", "13 blanks"),
        ("/fill", {"text": "A ___", "length": "3-90"}, 400, "length", "at most 48 tokens"),
        ("/fill", {"text": ["A ___ " * 12] * 64, "top": 10, "max_tokens": 48}, 400, None, "368,640 tokens"),
        ("/fill", {"text": "A ___" + "a" * 20_000}, 400, "text", "limit here is 20,000"),
        ("/fill", {"text": "A {a|b|c|d|e|f|g|h|i|j|k}", "markers": True}, 400, "choices", "11 choices"),
        ("/fill", {"text": "A ___", "choices": ["a" * 201]}, 400, "choices", "201 characters"),
        ("/fill", {"text": "A ___", "top": 11}, 400, "top", "limit here is 10"),
        ("/generate", {"text": ["A"] * 64, "beams": 10, "max_tokens": 300}, 400, None, "192,000 tokens"),
        ("/fill", {"text": "A ___", "pattern": "a{999999999}"}, 400, "pattern", "repeats too much"),
        ("/fill", {"text": "A ___", "pattern": ["((a{99}){99}){99}"]}, 400, "pattern", "repeats too much"),
        ("/fill", {"text": "A ___", "pattern": "(" * 40 + "a" + "b)+" * 40}, 400, "pattern", "repeats too much"),
        ("/fill", {"text": "A ___", "pattern": "(?ix)a{9 9 9 9 9 9 9 9}"}, 400, "pattern", "can't be verbose"),
        ("/fill", {"text": "A ___", "pattern": "(a"}, 400, "pattern", "isn't a regular expression"),
        ("/complete", {"text": ["A"] * 64, "max_words": 100}, 400, None, "108,800 tokens"),
        ("/complete", {"text": ["A", "B"], "after": ["C"]}, 400, "after", "one each"),
        ("/rephrase", {"text": "A name"}, 400, "words", "words is missing"),
        ("/rephrase", {"text": "a" * 700, "words": [0, 700]}, 400, "words", "700 characters"),
        ("/proofread", {"text": ["a" * 20_000] * 4}, 400, "text", "limit is 64,000"),
        ("/proofread", {"text": "a", "ignore": [f"word{n}" for n in range(4000)]}, 400, "ignore", "is 20,000"),
        ("/fill", {}, 400, "text", "text is missing"),
        ("/fill", ["A ___"], 400, None, "must be a JSON object"),
        ("/generate", {"text": 7}, 400, "text", "must be text or a list"),
        ("/generate", {"text": ["A", " "]}, 400, "text", "text[1]: The text is empty"),
        ("/generate", {"text": "A", "max_tokens": 301}, 400, "max_tokens", "the limit here is 300"),
        ("/generate", {"text": "A", "top_p": 2}, 400, "top_p", "top_p is 2"),
        ("/generate", {"text": "A", "samples": 2, "temperature": 0}, 400, "samples", "would be the same"),
        ("/generate", {"text": "A", "seed": -2}, 400, "seed", "must be 0 or more"),
        ("/embed", {"text": "a" * 4001}, 400, "text", "limit here is 4,000"),
        ("/embed", {"text": ["a"] * 65}, 400, "text", "1 to 64"),
        ("/embed", {"text": []}, 400, "text", "1 to 64"),
        ("/embed", {"text": "a" * 1_000_001}, 413, None, "1,000,000 bytes"),
        ("/embed", {"text": "a", "model": "some/other"}, 404, "model", "isn't served here"),
        ("/score", {"text": ["a" * 500] * 9}, 400, "text", "4,500 characters in all"),
        ("/predict", {"text": "a"}, 400, None, "no task"),
        ("/predict", {"text": ["a", "b"], "pair": ["c"]}, 400, "pair", "one each"),
        ("/summarise", {"text": "a"}, 404, None, "/openapi.json"),
    ],
)
def test_a_refusal_names_its_cause(served, route, body, status, param, message):
    response = served.http.post(route, json=body)
    error = response.json()["error"]
    assert (response.status_code, error["param"]) == (status, param) and message in error["message"]


@pytest.mark.parametrize("content", [b"{", b"\xff", rb'{"text": "\ud800"}', rb'{"text": "a", "\ud800": 1}'])
def test_a_broken_body_is_the_clients_fault(served, content):
    response = served.http.post("/embed", content=content, headers={"Content-Type": "application/json"})
    assert response.status_code == 400 and response.json()["error"]["message"]


def test_a_chunked_body_is_held_to_the_limit_too(served):
    chunks = (b" " * 100_000 for _ in range(11))
    response = served.http.post("/embed", content=chunks, headers={"Content-Type": "application/json"})
    assert response.status_code == 413 and "1,000,000 bytes" in response.json()["error"]["message"]


def test_emphasis_stays_text(post):
    [fill] = post("/fill", text="This is ___very important___: call ___.", max_tokens=2)["fills"]
    assert fill["text"] == f"This is ___very important___: call {fill['blanks'][0]}."


def test_the_demos_markers_are_asked_for(post):
    text = "It {is|was} ___."
    [plain] = post("/fill", text=text, max_tokens=2)["fills"]
    assert plain["text"] == f"It {{is|was}} {plain['blanks'][0]}."
    assert {fill["text"] for fill in post("/fill", text="It {is|was}.", markers=True)["fills"]} == {"It is.", "It was."}
    [phrase] = post("/fill", text="It ___(phrase).", markers=True)["fills"]
    assert "(phrase)" not in phrase["text"] and len(phrase["blanks"][0].split()) > 1


def test_a_long_draft_is_filled_through_a_window(post):
    half = "The name is bound. " * 500
    [fill] = post("/fill", text=f"{half}It ___. {half}", max_tokens=2)["fills"]
    assert fill["windowed"] and fill["text"] == f"{half}It {fill['blanks'][0]}. {half}"


@pytest.mark.parametrize(
    ("route", "request_model"),
    [("/fill", FillRequest), ("/generate", GenerateRequest), ("/score", ScoreRequest), ("/embed", EmbedRequest)],
)
def test_a_route_takes_every_setting_of_its_operation(served, route, request_model):
    described = served.http.get("/openapi.json").json()
    schema = described["paths"][route]["post"]["requestBody"]["content"]["application/json"]["schema"]
    body = described["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    assert set(body["properties"]) == {"text", "model", *request_model.model_fields}


def test_a_seed_of_minus_one_draws_afresh(post, served):
    drawing = {"seed": -1, "temperature": 5, "max_tokens": 8, "min_tokens": 8}
    texts = [text for _ in range(2) for text in post("/generate", text="A", samples=3, **drawing)["texts"]]
    texts += [each["text"] for _ in range(2) for each in post("/v1/completions", prompt="A", n=3, **drawing)["choices"]]
    texts += [post("/fill", text="A ___.", **drawing)["fills"][0]["text"] for _ in range(2)]
    assert len(set(texts)) == 14
    greedy = served.http.post("/v1/completions", json={"prompt": "A", "n": 3, "model": served.names.gpt2})
    assert "would be the same" in greedy.json()["error"]["message"]


def test_no_text_is_cut_unasked(served):
    long = {"text": "The name is bound. " * 20}
    for route, model in ("/embed", served.names.sentences), ("/predict", served.names.classifier):
        assert "over the 32 tokens" in served.http.post(route, json=long | {"model": model}).json()["error"]["message"]
    assert "label" in served.http.post("/predict", json=long | {"model": served.names.classifier, "keep": "end"}).json()


def test_only_health_needs_no_key(served):
    with httpx.Client(base_url=served.address, trust_env=False) as stranger:
        assert stranger.get("/health").json()["limits"]["waiting"] == limits.WAITING
        for headers in {}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é".encode()}:
            assert stranger.post("/embed", json={"text": "a"}, headers=headers).status_code == 401
        assert stranger.get("/v1/models").status_code == stranger.get("/openapi.json").status_code == 401
    assert "/fill" in served.http.get("/openapi.json").json()["paths"]
    with pytest.raises(HybridError, match="API key is empty"):
        build_app(api_key="")


def test_it_listens_on_this_machine_alone_and_refuses_a_port_that_is_taken():
    with listen() as first, pytest.raises(HybridError, match="it is taken"):
        assert first.getsockname()[0] == "127.0.0.1"
        listen(port=first.getsockname()[1])


def test_the_default_model_answers_to_both_its_names():
    models = ServedModels()
    assert models.chosen("shipped:base") == models.chosen("the shipped pairing") == models.names[0]
