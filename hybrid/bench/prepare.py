"""How the time and the memory of preparing a corpus grow with its size."""

import argparse
import multiprocessing
import os
import platform
import random
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, wait
from pathlib import Path

import psutil

from hybrid.storage import load_bundle
from hybrid.text.files import read_texts
from hybrid.text.tokenizer import Tokenizer
from hybrid.training.corpus import python_docs, tokenise
from hybrid.training.order import Shuffled, hold_out
from hybrid.training.settings import Settings

SAMPLE_SECONDS = 0.2


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("hybrid bench prepare", description=__doc__)
    parser.add_argument("--megabytes", type=float, nargs="+", default=[10, 100], help="the corpus sizes to try")
    parser.add_argument("--model", default="google-t5/t5-small", help="whose tokenizer to use")
    parser.add_argument("--text", help="a corpus to draw lines from; by default Python's documentation")
    arguments = parser.parse_args(argv)

    tokenizer = load_bundle(arguments.model).tokenizer
    texts = list(read_texts(arguments.text)) if arguments.text else python_docs()
    print(f"{arguments.model}'s tokenizer, {os.cpu_count()} {platform.machine()} cores\n")
    print("| corpus | tokens | preparation | peak private memory | second start |\n| --- | --- | --- | --- | --- |")
    for megabytes in arguments.megabytes:
        with tempfile.TemporaryDirectory() as scratch:
            corpus = Path(scratch, "corpus.txt")
            _write_corpus(corpus, texts, int(megabytes * 1e6))
            tokens, first, memory = _measure(corpus, tokenizer)
            _, second, _ = _measure(corpus, tokenizer)
        print(f"| {megabytes:,g} MB | {tokens:,} | {first:.1f} s | {memory / 1e6:,.0f} MB | {second:.2f} s |")


def _write_corpus(path: Path, texts: list[str], size: int) -> None:
    draw = random.Random(0)
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(f"{draw.choice(texts)}\n".encode())


def _measure(corpus: Path, tokenizer: Tokenizer) -> tuple[int, float, int]:
    """Tokens, seconds and peak bytes of one start. It gets a new process, so that no earlier start's memory counts."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        worker = psutil.Process(pool.submit(os.getpid).result())
        job, peak = pool.submit(_start, corpus, tokenizer), 0
        while not job.done():
            wait([job], SAMPLE_SECONDS)
            peak = max(peak, worker.memory_full_info().uss)
        return *job.result(), peak


def _start(corpus: Path, tokenizer: Tokenizer) -> tuple[int, float]:
    """All that a run does with its corpus before the first step."""
    settings, began = Settings(cache=corpus.parent / "cache"), time.perf_counter()
    documents = tokenise(corpus, tokenizer, settings, lambda _: None)
    held = hold_out(documents, settings.eval_tokens)
    Shuffled(documents, len(held.documents), settings.seed).take(settings.batch_tokens)
    return documents.summary.tokens, time.perf_counter() - began


if __name__ == "__main__":
    main()
