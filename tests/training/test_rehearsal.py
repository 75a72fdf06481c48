"""A guided pairing's causal half is held to how it wrote everyday English."""

import json

import pytest
import torch

from hybrid import HybridError
from hybrid.evaluation.plain_text import EVERYDAY
from hybrid.nn.lora import add_lora, without_lora
from hybrid.text.sentences import runs_of_four
from hybrid.training import rehearsal

pytestmark = pytest.mark.usefixtures("no_plot")


def test_its_term_is_the_divergence_from_the_model_without_its_lora(open_tiny):
    bundle = open_tiny("bert+llama").bundle
    causal, term = bundle.network.causal, rehearsal.Rehearsal(bundle, 8)
    add_lora(causal, 4)
    assert term.divergence(0, 1).item() == pytest.approx(0, abs=1e-6)
    for name, weight in causal.named_parameters():
        if name.endswith("lora_up"):
            weight.data.normal_(0, 0.3, generator=torch.Generator().manual_seed(0))

    term.texts = term.texts[:1]
    tokens = torch.tensor(term.texts[0])

    def predictions(network):
        hidden = network.predict(tokens[:1], torch.tensor([1]), tokens.roll(-1), torch.tensor([len(tokens)]))
        return torch.distributions.Categorical(logits=network.head(hidden)[1:])

    expected = torch.distributions.kl_divergence(predictions(without_lora(causal)), predictions(causal)).mean()
    assert term.divergence(0, 1).item() == pytest.approx(expected.item(), rel=1e-3) and expected > 1e-4


def test_it_is_a_guided_pairings_default_and_lessens_the_drift(open_tiny, train):
    def drift(out, **settings):
        model = open_tiny("bert+llama")
        train(model, out, steps=8, lr=0.02, **settings)
        return rehearsal.Rehearsal(model.bundle, 4096).divergence(1, 0).item()

    assert drift("usual") < 0.9 * drift("free", rehearsal=0)
    with pytest.raises(HybridError, match="rehearsal is for a guided pairing"):
        train("bert+llama", "frozen", train="decoder", rehearsal=1)


def test_a_run_that_began_without_it_goes_on_without_it(train, tmp_path):
    unbroken = train("bert+llama", "unbroken", rehearsal=0)
    train("bert+llama", rehearsal=0, callbacks=[lambda metrics: metrics["step"] == 2])
    record = json.loads((tmp_path / "run/run.json").read_text())
    del record["rehearsal"]
    (tmp_path / "run/run.json").write_text(json.dumps(record))
    with pytest.raises(HybridError, match=r"rehearsal was 0\.0 and is now 2"):
        train("bert+llama", rehearsal=2)
    assert train("bert+llama").losses == unbroken.losses


def test_a_verdict_measures_other_text_than_is_rehearsed():
    rehearsed, measured = (set(runs_of_four(path.read_text("utf-8"))) for path in (rehearsal.TEXTS, EVERYDAY))
    assert len(rehearsed & measured) < 0.005 * len(measured)
