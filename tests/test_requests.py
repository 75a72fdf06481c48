"""A setting's field, its keyword and its flag can't drift apart."""

import inspect

import pytest
import typer

import hybrid
from hybrid.cli import app
from hybrid.requests.completing import CompleteRequest
from hybrid.requests.encoders import ClusterRequest, PredictRequest, SearchRequest
from hybrid.requests.evaluating import EvaluateRequest
from hybrid.requests.models import CreateRequest, LoadRequest, PairRequest
from hybrid.requests.proofreading import ProofreadRequest
from hybrid.requests.rephrasing import RephraseRequest
from hybrid.requests.training import FinetuneRequest, PretrainRequest
from hybrid.requests.writing import EmbedRequest, FillRequest, GenerateRequest, ScoreRequest

PLACEMENT = "device dtype backend"
# Each function's request, and its parameters that aren't that request's.
FUNCTIONS = {
    hybrid.Model.fill: (FillRequest, "self text"),
    hybrid.Model.complete: (CompleteRequest, "self before after"),
    hybrid.Model.rephrase: (RephraseRequest, "self text words"),
    hybrid.Model.proofread: (ProofreadRequest, "self text"),
    hybrid.Model.generate: (GenerateRequest, "self text"),
    hybrid.Model.stream: (GenerateRequest, "self text"),
    hybrid.Model.score: (ScoreRequest, "self text"),
    hybrid.Model.embed: (EmbedRequest, "self texts"),
    hybrid.Model.search: (SearchRequest, "self query texts"),
    hybrid.Model.cluster: (ClusterRequest, "self texts"),
    hybrid.Model.predict: (PredictRequest, "self inputs"),
    hybrid.load: (LoadRequest, "name tokenizer"),
    hybrid.pair: (PairRequest, f"encoder decoder {PLACEMENT}"),
    hybrid.create: (CreateRequest, f"preset corpus {PLACEMENT}"),
    hybrid.pretrain: (PretrainRequest, "model corpus out"),
    hybrid.finetune: (FinetuneRequest, "model data out"),
    hybrid.evaluate: (EvaluateRequest, "models corpus"),
}
COMMANDS = {
    "fill": FillRequest,
    "complete": CompleteRequest,
    "rephrase": RephraseRequest,
    "proofread": ProofreadRequest,
    "generate": GenerateRequest,
    "score": ScoreRequest,
    "embed": EmbedRequest,
    "search": SearchRequest,
    "cluster": ClusterRequest,
    "predict": PredictRequest,
    "pretrain": PretrainRequest,
    "finetune": FinetuneRequest,
}
ONLY_IN_PYTHON = {"callbacks", "suppress_tokens", "begin_suppress_tokens", "bad_words_ids"}


class Requested(Exception):
    pass


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_every_keyword_reaches_its_field_with_its_default(function, monkeypatch):
    def stop(values):
        raise Requested(values)

    request, inputs = FUNCTIONS[function]
    parameters = dict(inspect.signature(function).parameters)
    takes_the_rest = parameters.pop("others", None) and request is not FillRequest  # fill spells out all of its own
    keywords = parameters.keys() - inputs.split()
    assert keywords <= request.model_fields.keys() if takes_the_rest else keywords == request.model_fields.keys()
    for name in keywords:
        assert parameters[name].default in (None, request.model_fields[name].default), name

    monkeypatch.setattr(request, "__init__", lambda _, **values: stop(values))
    monkeypatch.setattr(request, "model_validate", stop)
    given = {name: f"the {name}" for name in request.model_fields}
    with pytest.raises(Requested) as requested:
        function(
            *[hybrid.Model(None)] * ("self" in parameters), **given | dict.fromkeys(set(inputs.split()) - {"self"}, "a")
        )
    assert requested.value.args[0] == given


@pytest.mark.parametrize("name", COMMANDS)
def test_every_setting_is_a_flag_and_has_help(name):
    flags = {flag: each for each in typer.main.get_command(app).commands[name].params for flag in each.opts}
    for setting, field in COMMANDS[name].model_fields.items():
        if (name, setting) == ("predict", "samples"):  # which it refuses
            continue
        assert field.description
        assert setting in ONLY_IN_PYTHON or field.description in flags[f"--{setting.replace('_', '-')}"].help
