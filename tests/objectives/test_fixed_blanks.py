"""Blanks that are drawn once, for evaluation."""

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, Trainer, TrainingArguments

import hybrid
from hybrid.training.corpus import python_docs

TEXTS = [text[:150] for text in python_docs()[:6]]


def test_trainer_evaluates_one_model_alike_every_time_while_training_draws_anew(tiny, tmp_path):
    collator = hybrid.Denoiser(AutoTokenizer.from_pretrained(tiny("t5")), max_length=32)
    arguments = TrainingArguments(tmp_path, use_cpu=True, report_to="none", disable_tqdm=True)
    model, fixed = AutoModelForSeq2SeqLM.from_pretrained(tiny("t5")), collator.fixed({"text": text} for text in TEXTS)
    trainer = Trainer(model, arguments, data_collator=collator, eval_dataset=fixed)
    assert len({trainer.evaluate()["eval_loss"] for _ in range(3)}) == 1
    assert len({trainer.evaluate(TEXTS)["eval_loss"] for _ in range(2)}) == 2


def test_fixing_depends_on_its_seed_alone_and_leaves_the_collators_draws_as_they_were(open_tiny):
    model = open_tiny("t5")
    collator, untouched = model.collator(seed=1), model.collator(seed=1)
    assert collator.fixed(TEXTS) == model.collator().fixed(TEXTS) != collator.fixed(TEXTS, seed=1)
    assert torch.equal(collator(TEXTS)["source"], untouched(TEXTS)["source"])
