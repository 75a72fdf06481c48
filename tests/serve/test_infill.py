"""llama.cpp's /infill, with the requests that llama.vim sends."""

import json
import re

import pytest

LLAMA_VIM = {
    "id_slot": 0,
    "input_prefix": "A class is an object.\n",
    "prompt": "The na",
    "input_suffix": " is bound.\n\n",
    "input_extra": [{"text": "Another file.\n" * 100, "time": [1, 2], "filename": "other.md"}],
    "n_predict": 128,
    "stop": [],
    "n_cmpl": 1,
    "n_indent": 0,
    "top_k": 40,
    "top_p": 0.9,
    "samplers": ["top_k", "top_p", "infill"],
    "stream": False,
    "cache_prompt": True,
    "t_max_prompt_ms": 500,
    "t_max_predict_ms": 250,
    "response_fields": ["content", "timings/prompt_n", "truncated", "tokens_cached"],
}


@pytest.fixture
def infill(served):
    return lambda **changes: served.http.post("/infill", json=LLAMA_VIM | changes).raise_for_status()


def test_it_inserts_what_a_completion_with_a_suffix_does(served, infill):
    body = {"prompt": "A class is an object.\nThe na", "suffix": " is bound.\n\n", "max_tokens": 4, "n": 2}
    texts = [choice["text"] for choice in served.http.post("/v1/completions", json=body).json()["choices"]]
    assert infill(n_predict=4, n_cmpl=2).json() == [{"content": text} for text in texts]
    one = infill(n_predict=4, response_fields=None)
    assert one.json()["content"] and re.search(r'"content"\s*:"', one.text)  # llama.vim drops any other answer
    streamed = infill(n_predict=4, response_fields=None, stream=True)
    assert json.loads(streamed.text.removeprefix("data: ")) == one.json()


def test_a_files_end_an_empty_file_and_a_warming_request_are_answered(infill):
    assert infill(input_suffix="\n\n").json()["content"] and infill(input_suffix="", n_predict=-1).json()["content"]
    assert infill(input_prefix="\n", prompt="", input_suffix="\n\n").json() == {"content": ""}
    assert infill(input_prefix="", prompt="", input_suffix="", n_predict=0, response_fields=[""]).json() == {}
