"""Task heads, with transformers as the judge."""

import json

import pytest
import torch
import transformers as t

import hybrid
from hybrid import HybridError
from hybrid.finetuning.reader import Reader
from hybrid.kinds.task_head import add_head
from hybrid.objectives import Example, pack
from hybrid.storage import save_bundle

AUTO = {
    "classify": t.AutoModelForSequenceClassification,
    "tag": t.AutoModelForTokenClassification,
    "answer": t.AutoModelForQuestionAnswering,
}
PAIRS = [("Is the name bound?", "The name is bound to the object, and it is not copied."), ("A class", "is a type")]
TEXT = "The name is bound, and   the class (a type) is not copied."


@pytest.fixture
def theirs(tiny, tmp_path):
    """theirs(auto class, family, **config) is a transformers model with a random head, its tokenizer, and ours."""

    def make(auto, family, **config):
        torch.manual_seed(0)
        model = auto.from_pretrained(tiny(family), initializer_range=0.3, **config).eval()
        tokenizer = t.AutoTokenizer.from_pretrained(tiny(family))
        for part in model, tokenizer:
            part.save_pretrained(tmp_path / "theirs")
        return model, tokenizer, hybrid.load(tmp_path / "theirs", device="cpu")

    return make


@pytest.mark.parametrize("task", AUTO)
@pytest.mark.parametrize("family", ["bert", "roberta", "xlmr", "distilbert", "electra", "modernbert", "mpnet"])
@torch.no_grad()
def test_a_new_head_opens_in_transformers_with_our_loss_and_comes_back(open_tiny, tmp_path, family, task):
    bundle = add_head(open_tiny(family).bundle, task, ["start", "end"], seed=0)
    for weight in bundle.network.task_head.parameters():
        weight += 0.3 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    save_bundle(bundle, tmp_path / "ours")
    model, report = AUTO[task].from_pretrained(tmp_path / "ours", output_loading_info=True)
    assert not any(report.values()) and model.config.architectures == [type(model).__name__]

    tokenizer = t.AutoTokenizer.from_pretrained(tmp_path / "ours")
    batch = tokenizer(*map(list, zip(*PAIRS, strict=True)), padding=True, return_tensors="pt")
    documents = [Reader(bundle).document(pair) for pair in PAIRS]
    assert documents == [tokenizer(*pair).input_ids for pair in PAIRS]
    if task == "answer":  # theirs lets padding into the softmax, so each goes alone
        targets, places = [[1, 2], [3, 3]], torch.tensor([[[1], [2]], [[3], [3]]])
        alone = [tokenizer(*pair, return_tensors="pt") for pair in PAIRS]
        losses = [model(**x, start_positions=a, end_positions=b).loss for x, (a, b) in zip(alone, places, strict=True)]
        loss = sum(losses) / 2
    else:
        labels = torch.tensor([1, 0]) if task == "classify" else batch.input_ids % 2 - 100 * (1 - batch.attention_mask)
        labels = labels.masked_fill(labels < 0, -100)
        targets = [row.flatten()[: len(document)].tolist() for row, document in zip(labels, documents, strict=True)]
        loss = model(**batch, labels=labels).loss

    for part in model, tokenizer:
        part.save_pretrained(tmp_path / "theirs")
    packed = pack(list(map(Example, documents, targets)))
    for network in bundle.network, hybrid.load(tmp_path / "theirs", device="cpu").network:
        torch.testing.assert_close(network(**packed).loss, loss, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("bert", {"id2label": {0: "no", 1: "maybe", 2: "yes"}}),
        ("modernbert", {"classifier_pooling": "mean", "num_labels": 3, "problem_type": "multi_label_classification"}),
        ("roberta", {"num_labels": 1}),
        ("bart", {"id2label": {0: "no", 1: "maybe", 2: "yes"}}),
        ("distilbert", {"num_labels": 3, "problem_type": "regression"}),
    ],
)
def test_labels_are_those_of_their_pipeline(theirs, family, config):
    model, tokenizer, ours = theirs(AUTO["classify"], family, **config)
    pipeline = t.pipeline("text-classification", model, tokenizer=tokenizer, top_k=None, truncation=True, max_length=24)
    long = TEXT * 3
    for side, keep in ("right", "start"), ("left", "end"):
        tokenizer.truncation_side = side
        for texts in (TEXT,), PAIRS[0], PAIRS[0][::-1], (long, TEXT):
            [wanted] = pipeline([dict(zip(("text", "text_pair"), texts, strict=False))])
            found = ours.predict(texts, max_length=24, keep=keep)
            assert (found.label, found.score) == (wanted[0]["label"], pytest.approx(wanted[0]["score"], abs=1e-5))
            assert found.scores == pytest.approx({each["label"]: each["score"] for each in wanted}, abs=1e-5)


@torch.no_grad()
def test_barts_classifier_is_saved_as_theirs_and_trains_on(theirs, tmp_path):
    model, tokenizer, ours = theirs(AUTO["classify"], "bart", id2label={0: "no", 1: "yes"})
    ours.save(tmp_path / "ours")
    saved, report = AUTO["classify"].from_pretrained(tmp_path / "ours", output_loading_info=True)
    assert not any(report.values())
    batch = tokenizer(*map(list, zip(*PAIRS, strict=True)), padding=True, return_tensors="pt")
    packed = pack([Example(tokenizer(*pair).input_ids, [label]) for label, pair in enumerate(PAIRS)])
    for each in model, saved:
        loss = each(**batch, labels=torch.tensor([0, 1])).loss
        torch.testing.assert_close(hybrid.load(tmp_path / "ours", device="cpu").network(**packed).loss, loss)
    rows = [{"text": text, "label": label} for label, (text, _) in zip(("no", "yes"), PAIRS, strict=True)]
    with torch.enable_grad():
        tuned = hybrid.finetune(
            ours, rows, "classify", out=tmp_path / "run", steps=12, lr=3e-3, dropout=0.0, quiet=True
        )
    assert [tuned.predict(row["text"]).label for row in rows] == ["no", "yes"]


def test_entities_are_those_of_their_pipeline(theirs):
    model, tokenizer, ours = theirs(AUTO["tag"], "bert", id2label=dict(enumerate(["O", "B-X", "I-X", "B-Y", "I-Y"])))
    wanted = t.pipeline("token-classification", model, tokenizer=tokenizer, aggregation_strategy="first")(TEXT)
    assert len(wanted) > 1
    assert [(each.label, each.start, each.end, each.text, each.score) for each in ours.predict(TEXT)] == [
        (
            it["entity_group"],
            it["start"],
            it["end"],
            TEXT[it["start"] : it["end"]],
            pytest.approx(it["score"], abs=1e-5),
        )
        for it in wanted
    ]


@torch.no_grad()
def test_their_discriminator_scores_each_word(theirs):
    model, tokenizer, ours = theirs(t.AutoModelForPreTraining, "electra")
    batch = tokenizer(TEXT, return_tensors="pt")
    chances, owners = model(**batch).logits[0].sigmoid().tolist(), batch.word_ids()
    words = ours.predict(TEXT)
    assert [word.text for word in words[:6]] == ["The", "name", "is", "bound", ",", "and"]
    wanted = [max(chances[at] for at, owner in enumerate(owners) if owner == word) for word in range(owners[-2] + 1)]
    assert [word.score for word in words] == pytest.approx(wanted, abs=1e-5)


def test_a_head_that_is_missing_is_named(theirs, tmp_path):
    theirs(AUTO["tag"], "bert")
    config = tmp_path / "theirs/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"architectures": ["BertForQuestionAnswering"]}))
    with pytest.raises(HybridError, match=r"has no qa_outputs\.weight"):
        hybrid.load(config.parent)


NEWS = [
    "Wolfgang Müller-Schmidt of the U.N. met Apple's Tim Cook in São Paulo on Friday.",
    "A dull, overlong film, though the music is lovely.",
]


@pytest.mark.slow
@pytest.mark.hub
def test_published_classifiers_and_taggers_predict_as_in_transformers():
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    assert [{"label": each.label, "score": each.score} for each in hybrid.load(name).predict(NEWS)] == [
        pytest.approx(each, abs=1e-4) for each in t.pipeline("text-classification", name)(NEWS)
    ]
    wanted = t.pipeline("token-classification", "dslim/bert-base-NER", aggregation_strategy="first")(NEWS)
    assert len(wanted[0]) >= 4
    assert [
        [(it.label, it.start, it.end, it.score) for it in each]
        for each in hybrid.load("dslim/bert-base-NER").predict(NEWS)
    ] == [
        [(it["entity_group"], it["start"], it["end"], pytest.approx(it["score"], abs=1e-4)) for it in each]
        for each in wanted
    ]


@pytest.mark.slow
@pytest.mark.hub
@torch.no_grad()
def test_a_published_reader_answers_as_in_transformers_and_past_its_length():
    name, context = "distilbert/distilbert-base-cased-distilled-squad", NEWS[0]
    model, tokenizer = AUTO["answer"].from_pretrained(name), t.AutoTokenizer.from_pretrained(name)
    ours = hybrid.load(name)
    for question in "Where did they meet?", "Who works for Apple?", "When did they meet?":
        batch = tokenizer(question, context, return_tensors="pt")
        output, found = model(**batch), ours.predict((question, context))
        first, last = (batch.token_to_chars(int(logits.argmax())) for logits in output.values())
        assert found.text == context[first.start : last.end]
        chance = torch.cat(list(output.values())).softmax(1).amax(1).prod().item()
        assert found.score == pytest.approx(chance, abs=0.01)
    long = f"{NEWS[1]} " * 50 + context
    assert ours.predict(("Where did they meet Tim Cook?", long)).start == long.index("São Paulo")


@pytest.mark.slow
@pytest.mark.hub
def test_barts_published_classifier_predicts_as_in_transformers():
    name, pair = "facebook/bart-large-mnli", ("One day I will see the world.", "This example is about travel.")
    [wanted] = t.pipeline("text-classification", name, top_k=None)([{"text": pair[0], "text_pair": pair[1]}])
    found = hybrid.load(name, device="cpu").predict(pair)
    assert found.scores == pytest.approx({each["label"]: each["score"] for each in wanted}, abs=1e-4)
