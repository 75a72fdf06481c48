"""A page's Python examples run in order, on tiny models, made-up files and runs of one step."""

import ast
import csv
import json
import re
import shutil
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest.mock import create_autospec

import pytest

import hybrid
from hybrid.training.corpus import python_docs
from hybrid_kernels import bench

TEXTS = [text[:200] for text in python_docs()]
HUB_NAME = re.compile(r"(?!runs/)[\w-]+/[\w.-]*(bert|t5|bart|gpt2|minilm|mpnet|e5)[\w.-]*", re.IGNORECASE)
FILE_NAME = re.compile(r"[\w/-]+(/|\.(txt|csv|jsonl|json|conll))")
FAMILIES = "modernbert", "roberta", "distilbert", "flan", "t5", "bart", "gpt2"  # the first in a name wins, else bert
ADDRESS = "http://127.0.0.1:7860"
API_ADDRESS = "http://127.0.0.1:8000/v1"


def rows():
    for number, text in enumerate(TEXTS[:40]):
        row = dict.fromkeys(("text", "abstract", "context", "source"), text)
        row |= dict.fromkeys(("title", "target", "answers"), text.split()[0])
        yield row | {"id": number, "label": ["good", "bad"][number % 2], "question": "Which word?"}


def write_file(path):
    path = path if path.suffix else path / "a.txt"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".txt":
            file.write("\n".join(TEXTS))
        elif path.suffix == ".conll":
            file.write("Ada B-PER\nwrote O\n\nIn O\nRome B-LOC\n\n" * 20)
        elif path.suffix == ".csv":
            csv.writer(file).writerows([next(rows()), *(row.values() for row in rows())])
        else:
            file.writelines(json.dumps(row) + "\n" for row in rows())


def briefly(train, *arguments, out, **settings):
    shutil.rmtree(out, ignore_errors=True)  # a page may show several ways to start one run
    lengths = "minutes", "epochs"
    return train(*arguments, out=out, **{k: v for k, v in settings.items() if k not in lengths} | {"steps": 1})


@pytest.fixture
def run_page(tiny, open_tiny, tmp_path, monkeypatch):
    def load(name=None, *arguments, real=hybrid.load, **settings):
        if name is None and not Path("shipped").exists():
            open_tiny("modernbert+aligned").save("shipped")
        return real(name or "shipped", *arguments, **settings)

    def stand_in(constant):
        if FILE_NAME.fullmatch(constant):
            write_file(Path(constant))
        elif HUB_NAME.fullmatch(constant):
            return str(tiny(next((family for family in FAMILIES if family in constant.lower()), "bert")))
        elif constant == ADDRESS:
            from hybrid.demo import Shelf, build_page, serve

            load()
            page = build_page(Shelf(["shipped"], ""))
            stack.callback(page.close)
            return serve(page, "127.0.0.1", block=False)
        elif constant == API_ADDRESS:
            from hybrid.serve import build_app
            from hybrid.serve.server import in_background

            open_tiny("modernbert+aligned").save("runs/mine")
            return stack.enter_context(in_background(build_app(["runs/mine"]))) + "/v1"
        return constant

    def run(page):
        # What a fragment may take for granted.
        names = {"hybrid": hybrid, "corpus": TEXTS, "texts": TEXTS[:8], "model": open_tiny("t5")}
        for block in page.blocks("python"):
            tree = ast.parse(block, page.path.name)
            for node in ast.walk(tree):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    node.value = stand_in(node.value)
            exec(compile(tree, page.path.name, "exec"), names)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(vars(hybrid), "load", load)
    monkeypatch.setitem(vars(hybrid), "evaluate", partial(hybrid.evaluate, passages=2))
    monkeypatch.setattr("hybrid.storage.pushing.push_bundle", lambda *_: None)  # tests/sharing has a hub to push to
    monkeypatch.setattr(bench, "write_report", create_autospec(bench.write_report))  # tests/kernels runs a short one
    for name in "pretrain", "finetune":
        monkeypatch.setitem(vars(hybrid), name, partial(briefly, getattr(hybrid, name)))
    with ExitStack() as stack:
        yield run


@pytest.mark.pages("```python")
def test_python_examples_run(page, run_page):
    run_page(page)
