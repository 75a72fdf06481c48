"""How the time and the memory of preparing a corpus grow with its size."""

import random
import tempfile
import time
from contextlib import closing
from pathlib import Path

from hybrid.bench.watched import WatchedWorker
from hybrid.storage import load_bundle
from hybrid.text.files import read_texts
from hybrid.text.tokenizer import Tokenizer
from hybrid.training.corpus import python_docs, tokenise
from hybrid.training.order import Shuffled, hold_out
from hybrid.training.settings import Settings
from hybrid_kernels.bench.command import Command, Option
from hybrid_kernels.bench.records import describe_machine, markdown_table
from hybrid_kernels.bench.workers import cores


class Prepare(Command):
    options = (
        Option("--megabytes", [10.0, 100.0], "the corpus sizes to try"),
        Option("--model", "google-t5/t5-small", "whose tokenizer to use"),
        Option("--text", help="a corpus to draw lines from (default: Python's documentation)"),
    )

    def run(self) -> None:
        tokenizer = load_bundle(self.args.model).tokenizer
        texts = list(read_texts(self.args.text)) if self.args.text else python_docs()
        print(f"{self.args.model}'s tokenizer, on {describe_machine()['cpu']} with {cores()} cores\n")
        rows = [["corpus", "tokens", "preparation", "peak private memory", "second start"]]
        for size in self.args.megabytes:
            with tempfile.TemporaryDirectory() as scratch:
                corpus, draw = Path(scratch, "corpus.txt"), random.Random(0)
                with corpus.open("wb") as file:
                    while file.tell() < size * 1e6:
                        file.write(f"{draw.choice(texts)}\n".encode())
                tokens, first, memory = _measure(corpus, tokenizer)
                _, second, _ = _measure(corpus, tokenizer)
            rows.append(
                [f"{size:,g} MB", f"{tokens:,}", f"{first:.1f} s", f"{memory / 1e6:,.0f} MB", f"{second:.2f} s"]
            )
        print(markdown_table(rows, text_columns=0))


def _measure(corpus: Path, tokenizer: Tokenizer) -> tuple[int, float, int]:
    """Tokens, seconds and peak bytes of one start. It gets a new process, so that no earlier start's memory counts."""
    with closing(WatchedWorker(lambda process: process.memory_full_info().uss)) as worker:
        tokens, seconds = worker.call(_start, corpus, tokenizer)
    return tokens, seconds, worker.peak


def _start(corpus: Path, tokenizer: Tokenizer) -> tuple[int, float]:
    """All that a run does with its corpus before the first step."""
    settings, began = Settings(cache=corpus.parent / "cache"), time.perf_counter()
    documents = tokenise(corpus, tokenizer, settings, lambda _: None)
    held = hold_out(documents, settings.eval_tokens)
    Shuffled(documents, len(held.documents), settings.seed).take(settings.batch_tokens)
    return documents.summary.tokens, time.perf_counter() - began
