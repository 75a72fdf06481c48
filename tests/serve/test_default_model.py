"""The default model's real weights, through a fill, a continuation and the server."""

import httpx
import openai
import pytest

import hybrid
from hybrid.serve import build_app
from hybrid.serve.models import DEFAULT
from hybrid.serve.server import in_background


@pytest.mark.hub
def test_the_default_model_fills_continues_and_serves(monkeypatch):
    model = hybrid.load(device="cpu")
    monkeypatch.setattr("hybrid.api.load", lambda *_: model)  # opening it takes longer than all the rest
    text, prompt = "The capital of France is ___, on the Seine.", "Monday, Tuesday, Wednesday,"
    [fill] = model.fill(text)
    written = model.generate(prompt, max_tokens=6, temperature=0)
    assert fill.blanks == ["Paris"] and written.startswith(" Thursday")

    with in_background(build_app()) as address, openai.OpenAI(base_url=f"{address}/v1", api_key="unused") as client:
        [served] = httpx.post(f"{address}/fill", json={"text": text}, timeout=300, trust_env=False).json()["fills"]
        assert (served["text"], served["logprob"]) == (fill.text, pytest.approx(fill.logprob, abs=1e-3))
        chunks = client.completions.create(model=DEFAULT, prompt=prompt, max_tokens=6, temperature=0, stream=True)
        assert "".join(chunk.choices[0].text for chunk in chunks) == written

        inserted = client.completions.create(model=DEFAULT, prompt="It was a beauti", suffix=" day.", max_tokens=1024)
        assert inserted.choices[0].text == "ful"

        body = {"text": ["I did not recieve the pacakge.", ""], "ignore": ["pacakge"]}
        found, none = httpx.post(f"{address}/proofread", json=body, timeout=300, trust_env=False).json()
        assert [(slip["start"], slip["end"], slip["replacement"]) for slip in found["slips"]] == [(10, 17, "receive")]
        assert none == {"input": "", "slips": []}
