from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import openai
import pytest

import hybrid
from hybrid.serve import build_app
from hybrid.serve.server import in_background

KEY = "sesame"


@pytest.fixture(scope="session")
def served(tiny, open_tiny, tmp_path_factory):
    """A real server on this machine, with two pairings, a GPT-2, a classifier and a sentence model."""
    from hybrid.finetuning.classify import add_head
    from hybrid.kinds.bundle import Tuning
    from hybrid.kinds.encoder import encoder_of
    from hybrid.nn.pooling import Pooling

    root = tmp_path_factory.mktemp("served")
    names = SimpleNamespace(**{name: str(root / name) for name in ("pairing", "guided", "classifier", "sentences")})
    names.gpt2 = str(tiny("gpt2"))
    open_tiny("modernbert+aligned").save(names.pairing)
    open_tiny("modernbert+llama").save(names.guided)
    classifier, sentences = add_head(open_tiny("bert").bundle, "classify", ["bad", "good"], 0), open_tiny("bert").bundle
    classifier.tuning, sentences = Tuning(max_length=32), encoder_of(sentences)
    sentences.pooling = Pooling(32)
    sentences.pooling.max_length = 32
    hybrid.Model(classifier).save(names.classifier)
    hybrid.Model(sentences).save(names.sentences)

    with ExitStack() as stack:
        app = build_app(list(vars(names).values()), KEY, allowed_origins=["https://notes.example"], device="cpu")
        address = stack.enter_context(in_background(app))
        headers = {"Authorization": f"Bearer {KEY}"}
        http = stack.enter_context(httpx.Client(base_url=address, headers=headers, timeout=120, trust_env=False))
        client = stack.enter_context(openai.OpenAI(base_url=f"{address}/v1", api_key=KEY, max_retries=0))
        yield SimpleNamespace(names=names, http=http, openai=client, address=address, queue=app.state.queue)


@pytest.fixture(scope="session")
def pairing(served):
    """The same model as the server's first, to check its answers with."""
    return hybrid.load(served.names.pairing, "cpu")
