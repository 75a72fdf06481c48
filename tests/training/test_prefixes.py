"""Prefix tuning: the pass that trains a prefix, the run, and the operations that read one."""

import re

import pytest
import torch
import transformers

import hybrid
from hybrid.kinds.guided.prefix import PrefixedNetwork, read_as_prefix
from hybrid.objectives import Example, pack
from hybrid.requests.writing import FillRequest
from hybrid.text.blanks import Blanked
from hybrid.text.lengths import SENTENCE
from hybrid.writing import sentences
from hybrid.writing.prompting import Prompted
from hybrid.writing.rephrasing.prompts import PHRASE
from hybrid.writing.request import Blank, Draft
from hybrid.writing.search import Search

pytestmark = pytest.mark.usefixtures("no_plot")

THINGS = "name", "class", "value", "object", "module", "list", "key", "type"
GAPS = [
    {"before": f"The {one} is bound. ", "after": f" The {other} is used.", "answer": ["It is in the list.", "It is."]}
    for one in THINGS
    for other in THINGS
]
PAIRS = [{"before": f"The {each} ", "words": "is bound to", "after": " it.", "answer": "names"} for each in THINGS]
FOUR_WORDS = "(is|the) (in|a) (to|of) (a|an)"  # a random model writes no sentence unaided
SHORT = {"train": "prefix", "batch_tokens": 96, "quiet": True}


@pytest.fixture
def guided(open_tiny, monkeypatch):
    monkeypatch.setattr(sentences, "TASK", sentences.TASK._replace(examples=["It is a name.\n"]))
    monkeypatch.setattr("hybrid.training.teachers.filling.TASK", sentences.TASK)
    monkeypatch.setattr("hybrid.training.teachers.rephrasing.TASK", PHRASE._replace(examples=["[ a ] b\n"]))
    return open_tiny("modernbert+llama")


def stock_logprobs(stock, read, answer):
    logits = stock(torch.tensor([[*read, *answer]])).logits[0, len(read) - 1 : -1]
    return logits.log_softmax(1)[range(len(answer)), answer]


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_answers_that_share_a_prompt_have_transformers_probabilities(family, tiny, open_tiny):
    causal, stock = open_tiny(family).network, transformers.AutoModelForCausalLM.from_pretrained(tiny(family))
    text, end = [2, 40, 41, 42, 43], 9
    rows = [([50, 51, 52], [[60, 61, end], [60, 62, 63, end]]), ([50, 53], [[end], [64, end]])]
    network = PrefixedNetwork(causal, read_as_prefix(causal, text), end).eval()
    batch = pack([Example(prompt, [token for each in answers for token in each]) for prompt, answers in rows])
    expected = [stock_logprobs(stock, text + prompt, each) for prompt, answers in rows for each in answers]
    torch.testing.assert_close(network.logprobs(**batch), torch.cat(expected), atol=1e-4, rtol=0)


@pytest.mark.parametrize("backend", ["auto", "sdpa"])
def test_a_stored_prefix_is_read_as_the_text_that_made_it(backend, tiny, open_tiny):
    bundle, text = open_tiny("modernbert+llama", backend).bundle, [2, 40, 41, 42, 43]
    stock = transformers.AutoModelForCausalLM.from_pretrained(tiny("llama"))
    bundle.heads = {PHRASE.key: read_as_prefix(bundle.network.causal, text)}
    causal = bundle.causal_half()
    read, answer = text + causal.tokenizer.encode(["a name ["])[0], causal.tokenizer.encode_piece(" is bound")
    with torch.inference_mode():
        [own] = Prompted(causal, PHRASE).logprobs([("a name [", "is bound")])
        torch.testing.assert_close(own[:-1], stock_logprobs(stock, read, answer), atol=1e-3, rtol=0)


def test_in_int8_a_prefix_is_read_as_its_text_is(tiny, tmp_path):
    """The engine rotates the values that it caches, where a head is as wide as the rotation."""
    sizes = {"hidden_size": 64, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}
    config = transformers.AutoConfig.from_pretrained(tiny("llama"), **sizes, initializer_range=0.15)
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    transformers.AutoTokenizer.from_pretrained(tiny("llama")).save_pretrained(tmp_path)
    hybrid.pair(tiny("modernbert"), tmp_path).save(tmp_path / "pairing")
    bundle = hybrid.load(tmp_path / "pairing", quantize="int8").bundle
    task, pairs = PHRASE._replace(examples=["The name is bound to the object."]), [("a name [", "is in the list")]
    with torch.inference_mode():
        [expected] = Prompted(bundle.causal_half(), task).logprobs(pairs)
        bundle.heads = {task.key: read_as_prefix(bundle.network.causal, task.shots(bundle.causal_half(), 64))}
        assert bundle.runtime().network.causal.decoder.value_turn is not None
        torch.testing.assert_close(Prompted(bundle.causal_half(), task).logprobs(pairs)[0], expected, atol=0.15, rtol=0)


def test_a_run_trains_one_prefix_and_nothing_else(guided, tmp_path):
    weights = {name: weight.clone() for name, weight in guided.network.state_dict().items()}
    continued = guided.generate("The name is", temperature=0, max_tokens=8)
    run = hybrid.pretrain(guided, GAPS, out=tmp_path / "run", objective="gaps", steps=12, lr=0.2, **SHORT)
    assert run.held_out[12] < run.held_out[0] - 0.2 and run.finished
    assert list(guided.bundle.heads) == ["fill.sentence.prefix"]
    assert all(torch.equal(weight, guided.network.state_dict()[name]) for name, weight in weights.items())
    saved = hybrid.load(tmp_path / "run", "cpu")
    assert torch.equal(saved.bundle.heads[sentences.TASK.key], guided.bundle.heads[sentences.TASK.key])
    assert saved.generate("The name is", temperature=0, max_tokens=8) == continued

    again = hybrid.pretrain(guided, GAPS, out=tmp_path / "run", objective="gaps", steps=12, lr=0.2, **SHORT)
    assert again.held_out == run.held_out
    further = hybrid.pretrain(guided, GAPS, out=tmp_path / "further", objective="gaps", steps=1, **SHORT)
    assert further.held_out[0] == pytest.approx(run.held_out[12], abs=0.01)
    with pytest.raises(hybrid.HybridError, match="prefix was None"):
        hybrid.pretrain(guided, GAPS, out=tmp_path / "run", objective="gaps", steps=12, lr=0.2, **SHORT)


def test_a_run_that_was_stopped_ends_as_one_that_was_not(guided, open_tiny, tmp_path):
    def prefix(model, out, **more):
        hybrid.pretrain(model, PAIRS, out=tmp_path / out, objective="rewording", steps=4, **SHORT, **more)
        return model.bundle.heads[PHRASE.key]

    halfway = prefix(guided, "run", callbacks=[lambda metrics: metrics["step"] == 2])
    whole = prefix(open_tiny("modernbert+llama"), "whole")
    assert not torch.equal(halfway, whole)
    assert torch.equal(prefix(open_tiny("modernbert+llama"), "run"), whole)


def test_a_csv_file_teaches_what_its_rows_do(guided, open_tiny, tmp_path):
    file = tmp_path / "gaps.csv"
    file.write_text('Before;After;Answer\nIt is bound. ; It is used.;"[""It is one."", ""It is.""]"\n')
    row = {"before": "It is bound. ", "after": " It is used.", "answer": ["It is one.", "It is."]}
    runs = [
        hybrid.pretrain(open_tiny("modernbert+llama"), corpus, out=tmp_path / out, objective="gaps", steps=1, **SHORT)
        for out, corpus in {"file": file, "rows": [row]}.items()
    ]
    assert runs[0].losses == runs[1].losses


@pytest.mark.parametrize(
    ("name", "corpus", "settings", "message"),
    [
        ("t5", GAPS, {"objective": "gaps"}, "needs a guided pairing"),
        (None, GAPS, {}, "the objective gaps or rewording"),
        (None, GAPS, {"objective": "slips"}, "the objective gaps or rewording"),
        (None, GAPS, {"objective": "gaps", "stream": True}, "Leave out stream"),
        (None, None, {"objective": "gaps"}, "a table of before, after, answer"),
        (None, [GAPS[0] | {"answer": []}], {"objective": "gaps"}, "Row 1 has no answer"),
        (None, [GAPS[0] | {"answer": "It\nis."}], {"objective": "gaps"}, "Row 1 has '.n' in its answer"),
        (None, [GAPS[0] | {"answer": "It is. " * 200}], {"objective": "gaps"}, "Row 1 takes .* tokens"),
        (None, PAIRS, {"objective": "gaps"}, "Row 1 has the answer 'names', which isn't a whole sentence"),
        (None, [PAIRS[0] | {"before": "The", "words": "re"}], {"objective": "rewording"}, "Row 1 has words that"),
    ],
)
def test_a_slip_is_named(name, corpus, settings, message, guided, open_tiny, tmp_path):
    with pytest.raises(hybrid.HybridError, match=message):
        hybrid.pretrain(open_tiny(name) if name else guided, corpus, out=tmp_path / "run", steps=1, **SHORT, **settings)
    assert not (tmp_path / "run").exists()


# Filling with a prefix


@pytest.fixture
def taught(guided, monkeypatch):
    """It has a prefix for sentences. `prompts` are those that it has been given."""
    guided.bundle.heads = {sentences.TASK.key: read_as_prefix(guided.network.causal, [2, 40, 41]).half()}
    real, guided.prompts = sentences.prompt, []
    monkeypatch.setattr(sentences, "prompt", lambda text: guided.prompts.append(real(text)) or real(text))
    return guided


def test_a_sentence_has_transformers_probability_while_it_is_searched(taught, tiny):
    text, options = Blanked(("It is bound. ", " It is used.")), ("It is in a list.", "It is not a name.")
    found = sentences.search_for(taught.bundle, Search(Draft(text, (Blank(SENTENCE, options),)), FillRequest(), 2))
    stock, tokenizer = (
        transformers.AutoModelForCausalLM.from_pretrained(tiny("llama")),
        taught.bundle.causal_half().tokenizer,
    )
    read = [2, 40, 41, *tokenizer.encode(["Ending: It is used.\nBeginning: It is bound."])[0]]
    expected = {
        each: stock_logprobs(stock, read, tokenizer.encode_piece(f" {each}\n")).sum().item() for each in options
    }
    assert {each.fills[0]: each.score for each in found} == pytest.approx(expected, abs=0.02)


def test_its_sentences_keep_the_users_demands_and_the_pairings_logprob(taught):
    text = "The name is bound. ___. It is used."
    fills = taught.fill(text, length="sentence", top=2, max_tokens=12, pattern=FOUR_WORDS, avoid=["the"])
    assert taught.prompts and len(fills) == 2
    for fill in fills:
        [sentence] = fill.blanks
        assert re.fullmatch(FOUR_WORDS, sentence) and "the" not in sentence
        assert len(taught.bundle.tokenizer.encode_piece(f" {sentence}")) <= 12
        assert fill.logprob == pytest.approx(taught.fill(text, choices=[sentence])[0].logprob, abs=1e-3)


@pytest.mark.parametrize("before", ["", "# Names\n\n", "Dear all,\n\n"])
def test_a_sentence_that_follows_no_other_is_the_pairings_own(before, taught):
    assert taught.fill(f"{before}___. It is used.", length="sentence", pattern=FOUR_WORDS) and not taught.prompts


def test_a_later_sentence_is_written_after_the_earlier_fills(taught):
    demands = {"length": [None, "sentence", "sentence"], "pattern": [None, FOUR_WORDS, FOUR_WORDS]}
    [fill] = taught.fill("The {name|class} is bound. ___. It is used. ___.", markers=True, **demands)
    assert taught.prompts[-1].endswith(f"The {fill.blanks[0]} is bound. {fill.blanks[1]}. It is used.")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("Hi,\n\n", " One. Two! Three.", "Ending: One. Two!\nBeginning: Hi,"),
        ("", ". Ask Dr. Lee.\n\nBye.", "Ending: Ask Dr. Lee.\n\nBye.\nBeginning:"),
        ("a " * 5000, "", "Ending:\nBeginning:" + " a" * 100),
        ("", " b" * 5000, "Ending:" + " b" * 50 + "\nBeginning:"),
    ],
    ids=["two sentences", "a stop", "long before", "long after"],
)
def test_a_prompt_holds_the_text_near_the_blank(before, after, expected):
    assert sentences.prompt(Blanked((before, after))) == expected


def test_another_causal_model_gets_the_heads_and_no_prefix(taught, tiny):
    taught.bundle.heads["fill.length.ending"] = torch.tensor(1.0)
    assert list(hybrid.pair(taught, tiny("gpt2"), device="cpu").bundle.heads) == ["fill.length.ending"]
