import pytest
import torch
from transformers import AutoModelForMaskedLM, AutoTokenizer

import hybrid
from hybrid import HybridError


def test_a_transformers_model_is_copied_as_it_stands(tiny):
    theirs, tokenizer = AutoModelForMaskedLM.from_pretrained(tiny("bert")), AutoTokenizer.from_pretrained(tiny("bert"))
    with torch.no_grad():
        theirs.bert.embeddings.position_embeddings.weight.mul_(2)
        expected = theirs.bert(**tokenizer("the name", return_tensors="pt")).last_hidden_state[0].mean(0)
    models = hybrid.load(theirs, "cpu"), hybrid.load(theirs, "cpu", tokenizer=tokenizer), hybrid.pair(theirs)
    theirs.bert.embeddings.position_embeddings.weight.data.zero_()
    for model in models:
        torch.testing.assert_close(model.embed("the name"), expected, atol=1e-4, rtol=0)


def test_mistakes_name_their_cure(tiny):
    theirs = AutoModelForMaskedLM.from_pretrained(tiny("bert"))
    theirs.name_or_path = ""
    for source, settings, message in [
        (theirs, {}, "tokenizer=tokenizer"),
        (theirs, {"tokenizer": "bert"}, "AutoTokenizer"),
        (theirs, {"revision": "main"}, "revision is for a model on the hub"),
        (tiny("bert"), {"revision": "main"}, "revision is for a model on the hub"),
        (torch.nn.Linear(1, 1), {}, "not a Linear"),
    ]:
        with pytest.raises(HybridError, match=message):
            hybrid.load(source, **settings)
