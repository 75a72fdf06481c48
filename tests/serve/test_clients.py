"""LangChain and lm-evaluation-harness, with the settings that the manual gives."""

import json

import pytest

import hybrid
from hybrid.serve import build_app
from hybrid.serve.server import in_background

pytestmark = pytest.mark.slow

SMOLLM = "HuggingFaceTB/SmolLM2-135M"
ROWS = [  # model-written
    {"text": "The capital of France is", "choices": ["Rome", "Paris", "a cheese"], "answer": 1},
    {"text": "Water freezes at zero degrees", "choices": ["Celsius", "north"], "answer": 0},
    {"text": "She ordered a café au", "choices": ["lait", "port 港口", "revoir"], "answer": 0},
    {"text": "Q: Which is a bird?\nA:", "choices": ["A shark.", "A wren."], "answer": 1},
    {"text": "Seventeen times nineteen is", "choices": ["300", "323"], "answer": 1},
]
TASKS = {
    "multiple_choice": {"doc_to_choice": "choices", "doc_to_target": "answer"},
    "loglikelihood_rolling": {"doc_to_target": "text"},
    "generate_until": {
        "doc_to_target": "{{choices[answer]}}",
        "generation_kwargs": {"until": [".", "\n"], "max_gen_toks": 6},
    },
}


def test_langchain_writes_streams_and_embeds(served, pairing):
    langchain = pytest.importorskip("langchain_openai", reason="needs the integrations extra")
    server = {"model": served.names.pairing, "base_url": f"{served.address}/v1", "api_key": served.openai.api_key}
    llm = langchain.OpenAI(seed=1, **server)
    expected = pairing.generate("The name is", max_tokens=256, temperature=0.7, top_p=1, seed=1)
    assert llm.invoke("The name is") == "".join(llm.stream("The name is")) == expected

    texts = [f"The name {number}" for number in range(70)]
    vectors = langchain.OpenAIEmbeddings(check_embedding_ctx_length=False, **server).embed_documents(texts)
    assert vectors == [pytest.approx(row, abs=1e-5) for row in pairing.embed(texts).tolist()]


@pytest.mark.hub
def test_lm_eval_scores_a_pairing_as_it_scores_its_causal_half_in_transformers(tiny, tmp_path):
    lm_eval = pytest.importorskip("lm_eval", reason="needs lm-eval[api]")
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    data = {"dataset_path": "json", "test_split": "train", "doc_to_text": "text"}
    data["dataset_kwargs"] = {"data_files": str(tmp_path / "rows.jsonl"), "cache_dir": str(tmp_path)}

    def evaluate(model, settings, kinds):
        tasks = [{"task": kind, "output_type": kind} | data | TASKS[kind] for kind in kinds]
        result = lm_eval.simple_evaluate(model, settings, tasks, device="cpu", bootstrap_iters=0)
        answers = {kind: [row["filtered_resps"] for row in result["samples"][kind]] for kind in kinds}
        return answers, result["results"]

    theirs, their_scores = evaluate("hf", f"pretrained={SMOLLM},dtype=float32", TASKS)
    hybrid.pair(tiny("modernbert"), SMOLLM, device="cpu").save(pairing := str(tmp_path / "pairing"))
    with in_background(build_app([pairing, SMOLLM], device="cpu")) as address:
        settings = f"base_url={address}/v1/completions,tokenizer={SMOLLM},tokenized_requests=False,model="
        ours, our_scores = evaluate("local-completions", settings + pairing, list(TASKS)[:2])
        written, _ = evaluate("local-completions", settings + SMOLLM, ["generate_until"])

    for our_row, their_row in zip(ours["multiple_choice"], theirs["multiple_choice"], strict=True):
        assert our_row == [(pytest.approx(logprob, abs=1e-3), greedy) for logprob, greedy in their_row]
    assert our_scores["multiple_choice"]["acc,none"] == their_scores["multiple_choice"]["acc,none"]
    ours, theirs_bits = (each["loglikelihood_rolling"]["bits_per_byte,none"] for each in (our_scores, their_scores))
    assert ours == pytest.approx(theirs_bits, abs=1e-4) and written["generate_until"] == theirs["generate_until"]
