"""Our collators, with transformers' models as the judge."""

import pickle

import pytest
import torch
import transformers as t

import hybrid
from hybrid import HybridError

STOCK = {
    "t5": t.AutoModelForSeq2SeqLM,
    "bart": t.AutoModelForSeq2SeqLM,
    "roberta": t.AutoModelForMaskedLM,
    "gpt2": t.AutoModelForCausalLM,
}
SHORT = ["The name is bound to the object.", "A class is a type, and so it has a name. It is not copied.", "If it is"]


@pytest.fixture
def tokenizer(tiny):
    return lambda family: t.AutoTokenizer.from_pretrained(tiny(family))


@pytest.mark.parametrize(("family", "objective"), [("t5", "span"), ("bart", "bart")])
def test_a_stock_model_learns_under_trainer(tiny, tokenizer, texts, tmp_path, family, objective):
    torch.manual_seed(0)
    model, raw = STOCK[family].from_config(t.AutoConfig.from_pretrained(tiny(family))), tokenizer(family)
    rows = [raw(text[:120]) for text in texts]
    held_out = hybrid.Denoiser(raw, objective, seed=0)(rows[:16])
    before = model.eval()(**held_out).loss.item()
    arguments = t.TrainingArguments(
        tmp_path, max_steps=20, learning_rate=1e-2, use_cpu=True, save_strategy="no", report_to=[], disable_tqdm=True
    )
    t.Trainer(model, arguments, data_collator=hybrid.Denoiser(raw, objective), train_dataset=rows[16:]).train()
    assert model.eval()(**held_out).loss.item() < before - 0.5


@pytest.mark.parametrize(
    ("family", "objective"),
    [("t5", "span"), ("t5", "ul2"), ("bart", "bart"), ("bart", "span"), ("bart", "prefix"), ("roberta", "mlm")],
)
@torch.no_grad()
def test_labels_are_shifted_once_and_as_transformers_shifts_them(tiny, open_tiny, tokenizer, family, objective):
    ours, theirs = open_tiny(family), STOCK[family].from_pretrained(tiny(family))
    expected = theirs(**hybrid.Denoiser(tokenizer(family), objective, seed=3)(SHORT)).loss
    torch.testing.assert_close(ours.network(**ours.collator(objective, seed=3)(SHORT)).loss, expected)


def test_a_causal_batch_is_the_text_itself_with_padding_ignored(tokenizer):
    raw = tokenizer("gpt2")
    batch = hybrid.Denoiser(raw, "clm")([SHORT[0], "If it"])
    real = batch["attention_mask"].bool()
    assert batch["labels"][real].tolist() == [*raw(SHORT[0]).input_ids, raw.eos_token_id, *raw("If it").input_ids]
    assert torch.equal(batch["input_ids"][real], batch["labels"][real]) and (batch["labels"][~real] == -100).all()


def test_texts_and_rows_of_ids_give_the_same_batch(tokenizer):
    raw = tokenizer("bart")
    padded = raw(SHORT, padding=True, return_tensors="pt").input_ids
    forms = SHORT, [{"text": text} for text in SHORT], [{"input_ids": ids} for ids in padded]
    first, *others = (hybrid.Denoiser(raw, "bart", seed=0)(rows) for rows in forms)
    for batch in others:
        torch.testing.assert_close(batch, first)


def test_each_call_draws_anew_and_a_seed_repeats_them(tokenizer):
    denoiser = hybrid.Denoiser(tokenizer("t5"), seed=0)
    twin = pickle.loads(pickle.dumps(denoiser))
    calls = [denoiser(SHORT)["labels"].tolist() for _ in range(2)]
    assert calls[0] != calls[1] and calls == [twin(SHORT)["labels"].tolist() for _ in range(2)]


def test_long_texts_are_split_and_tiny_ones_counted(tokenizer, texts, caplog):
    raw, text = tokenizer("bart"), " ".join(texts[:5])
    denoiser = hybrid.Denoiser(raw, "bart", max_length=40)
    labels = denoiser(["", text, "a"])["labels"]
    assert labels.shape[1] <= 42 and raw.decode(labels[labels != -100], skip_special_tokens=True) == text
    assert denoiser.skipped == 2 and "under 2 tokens" in caplog.text


@pytest.mark.parametrize(("family", "objective"), [("t5", "span"), ("bart", "bart"), ("bert", "mlm"), ("gpt2", "clm")])
def test_special_tokens_in_a_text_are_just_text(tokenizer, family, objective):
    raw = tokenizer(family)
    denoiser = hybrid.Denoiser(raw, objective, seed=0)
    text = "a <extra_id_7> b </s> c [SEP] d <pad> e [CLS] f <s> g"
    found = torch.cat([denoiser([text])[side][0, 1:-1] for side in ("input_ids", "labels")]).tolist()
    spelled = {id for token, id in raw.get_vocab().items() if token in text.split()[1::2]}
    assert spelled & set(raw(text).input_ids[1:-1]) and not spelled & set(found)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda raw: hybrid.Denoiser("t5-small"), "AutoTokenizer"),
        (
            lambda raw: hybrid.Denoiser(raw, "mlm"),
            "doesn't suit this tokenizer. Choose from span, phrases, blanks, prefix",
        ),
        (lambda raw: hybrid.Denoiser(raw, max_length=4096), "sentinels"),
        (lambda raw: hybrid.Denoiser(raw, max_length=0), "max_length is 0"),
        (lambda raw: hybrid.Denoiser(raw)([]), "nothing to hide"),
        (lambda raw: hybrid.Denoiser(raw)("one text"), "Put it in a list"),
        (lambda raw: hybrid.Denoiser(raw)([{}]), "remove_unused_columns"),
        (lambda raw: hybrid.Denoiser(raw)([None]), "Expected a text"),
        (lambda raw: hybrid.Denoiser(raw)([{"input_ids": [[5, 6]]}]), "one flat list"),
        (lambda raw: hybrid.Denoiser(raw)([{"input_ids": [5, 10**6]}]), "this tokenizer's ids"),
    ],
)
def test_a_slip_is_refused_with_its_cure(tokenizer, act, message):
    with pytest.raises(HybridError, match=message):
        act(tokenizer("t5"))
