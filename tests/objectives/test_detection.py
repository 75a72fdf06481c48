"""Replaced-token detection, with transformers' ELECTRA as the judge."""

import pytest
import torch
import transformers as t
from scipy import stats
from torch.nn import functional as F

import hybrid
from hybrid import HybridError
from hybrid.kinds.electra import with_detector
from hybrid.nn.rows import Rows
from hybrid.objectives import Rtd, pack
from hybrid.training.trainer import Trainer

TEXT = "The name is bound to the object, and it is not copied. A class is a type, and so it has a name."


@pytest.fixture
def train(open_tiny, texts, tmp_path):
    def train(model, out="run", **settings):
        model = open_tiny(model) if isinstance(model, str) else model
        settings = {"steps": 4, "batch_tokens": 128, "max_length": 32, "dropout": 0.0, "quiet": True, **settings}
        return hybrid.pretrain(model, texts[:40], out=tmp_path / out, **{"objective": "rtd", **settings})

    return train


def read_by_encoder(network, batch):
    """The loss, and the tokens that the encoder was given."""
    given = []
    hook = network.encoder.tokens.register_forward_pre_hook(lambda _, arguments: given.append(arguments[0]))
    loss = network(**batch).loss
    hook.remove()
    return loss, given[-1]


@torch.no_grad()
def test_a_trained_bert_opens_as_electra_and_has_its_loss(open_tiny, train):
    model = open_tiny("bert")
    folder = train(model, objective="rtd:density=0.5").folder / "model"
    electra, report = t.AutoModelForPreTraining.from_pretrained(folder, output_loading_info=True)
    assert isinstance(electra, t.ElectraForPreTraining) and not any(report.values())

    original = t.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt").input_ids
    model.network.generator.out.bias[original[0].mode().values] = 8  # so that some guesses are right
    batch = model.collator("rtd:density=0.8", seed=0)([TEXT])
    masked = batch["target"] != -100
    loss, given = read_by_encoder(model.network, batch)
    assert 0 < (given != original).sum() < masked.sum() and torch.equal(given[0, ~masked], original[0, ~masked])

    logits = model.network.generator(Rows.packed(batch["source"], batch["source_lengths"]), masked.nonzero()[:, 0])
    detecting = electra(given, labels=given != original).loss
    torch.testing.assert_close(loss, F.cross_entropy(logits, original[0, masked]) + 50 * detecting)


@torch.no_grad()
def test_the_generator_is_a_quarter_as_wide_and_its_guesses_are_samples(open_tiny, texts):
    model = open_tiny("roberta")
    model.bundle = with_detector(model.bundle, Rtd())
    generator = model.network.generator
    assert generator.stack.config.width == 32 // 4
    generator.norm.weight.zero_()
    generator.out.bias.fill_(-torch.inf)[10:13] = torch.tensor([0.6, 0.3, 0.1]).log()
    batch = model.collator("rtd:density=0.5", 64, seed=0)(texts[:30])
    counts = read_by_encoder(model.network, batch)[1][0, batch["target"] != -100].bincount()[10:].numpy()
    assert stats.chisquare(counts, [share * counts.sum() for share in (0.6, 0.3, 0.1)]).pvalue > 0.01


@torch.no_grad()
def test_the_loss_is_the_same_however_a_batch_is_divided(open_tiny, texts):
    model = open_tiny("modernbert")
    model.bundle = with_detector(model.bundle, Rtd())
    examples = model.collator(max_length=40, seed=0).examples(["If it is", *texts[:3]])
    whole, parts = model.network(**pack(examples)), [model.network(**pack([each])) for each in examples]
    torch.testing.assert_close(whole.loss, sum(loss * count for loss, count in parts) / whole.count)


@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_it_reloads_whole_with_its_embeddings_still_shared(open_tiny, train, family):
    model = open_tiny(family)
    run = train(model)
    loaded = hybrid.load(run.folder, device="cpu")
    torch.testing.assert_close(loaded.network.state_dict(), model.network.state_dict(), rtol=0, atol=0)
    generator = loaded.network.generator
    assert generator.out.weight is generator.stack.tokens[0].weight is loaded.network.encoder.tokens.weight
    assert train(loaded, "more", objective=None).losses[0] > 10, "rtd is now its own objective"

    tokens = t.AutoTokenizer.from_pretrained(run.folder / "model")(TEXT, return_tensors="pt").input_ids
    hidden = t.AutoModel.from_pretrained(run.folder / "model")(tokens).last_hidden_state
    torch.testing.assert_close(model.network.encoder.read(Rows.padded(tokens.tolist(), "cpu")).hidden, hidden)


def test_the_encoder_learns_to_spot_a_word_that_is_out_of_place(open_tiny, tmp_path):
    model, text = open_tiny("roberta"), "The name is bound to the object."
    settings = {"steps": 80, "lr": 1e-2, "batch_tokens": 256, "dropout": 0.0, "eval_tokens": 0, "quiet": True}
    # A wider generator would learn the sentence by heart, and leave nothing to detect.
    hybrid.pretrain(model, [text] * 50, out=tmp_path / "run", objective=Rtd(0.3, generator=1 / 32), **settings)
    network, tokenizer = model.network, model.bundle.tokenizer
    tokens = tokenizer.wrap(tokenizer.encode([text])[0])
    tokens[2] = tokens[-3]
    assert network.detector(network.encoder.read(Rows.padded([tokens], "cpu")).hidden[0]).argmax() == 2


def test_a_broken_run_resumes_exactly(train, monkeypatch):
    unbroken, step = train("roberta", "unbroken", steps=8, lr=3e-3), Trainer.step
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "step", lambda self, batch, n, lr: 1 / 0 if n == 6 else step(self, batch, n, lr))
        train("roberta", steps=8, lr=3e-3, save_every=2)
    assert train("roberta", steps=8, lr=3e-3).losses == unbroken.losses


def test_what_rtd_rules_out_is_refused(open_tiny, train):
    model = open_tiny("bert")
    with pytest.raises(HybridError, match="needs a generator"):
        model.collator("rtd")
    with pytest.raises(HybridError, match="Leave out train"):
        train(model, train="lora")
    assert model.fill("A ___ b")

    train(model, steps=1)
    with pytest.raises(HybridError, match="head"):
        model.fill("A ___ b")
    with pytest.raises(HybridError, match=r"Choose from rtd\.$"):
        train(model, "other", objective="mlm")
    with pytest.raises(HybridError, match=r"rtd:generator=0\.25"):
        train(model, "other", objective="rtd:generator=0.5")
    assert train(hybrid.pair(model, "cross"), "paired", steps=1, objective=None).losses
