"""Time embedding beside sentence-transformers, and scoring beside a batched transformers loop."""

import importlib.util
import random
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor, nn

import hybrid
from hybrid.bench import stock
from hybrid.inference.embedding import Embedder
from hybrid.text.files import read_texts
from hybrid.training.corpus import python_docs
from hybrid_kernels.bench.command import DEVICE, DTYPE, Benchmark, ByDevice, Option, record_options
from hybrid_kernels.bench.harness import TOLERANCES, Case, Pass, milliseconds, relative_error
from hybrid_kernels.bench.records import OURS

# A peer is tried at each batch size, and timed at its best.
BATCH_SIZES: dict[str, dict[str, tuple[int, ...]]] = {
    "sentence-transformers": {"cpu": (2, 4, 8, 32), "cuda": (32, 128, 512)},
    "transformers": {"cpu": (16, 32, 128), "cuda": (128, 512, 2048)},
}
SCORED_WORDS = range(5, 21)

Run = Callable[[list[str], int], Tensor]  # texts and a batch size → a vector or a score for each


class Encode(Benchmark):
    size = "texts"
    options = (
        Option("--cases", ["embed", "score"], choices=["embed", "score"]),
        Option("--text", [], "a case of embedding for each file (default: Python's documentation)", type=Path),
        Option("--column", help="the column that holds a table's text"),
        Option("--texts", ByDevice(4096, 96), "drawn from each file"),
        Option("--sentences", ByDevice(256, 6), "to score, drawn from them all"),
        Option("--embedder", "sentence-transformers/all-MiniLM-L6-v2"),
        Option("--scorer", "google-bert/bert-base-cased"),
        DEVICE,
        DTYPE,
        *record_options(rounds=3),
    )

    def cases(self) -> Iterator[Case]:
        args = self.args
        corpora = {path.name: list(read_texts(path, column=args.column)) for path in args.text}
        corpora = corpora or {"Python's documentation": python_docs()}
        if "embed" in args.cases:
            if not importlib.util.find_spec("sentence_transformers"):
                raise ValueError("The peer isn't installed: pip install sentence-transformers, or give --cases score.")
            embedder = Embedder(hybrid.load(args.embedder, args.device, args.dtype).bundle)

            def vectors(texts: list[str]) -> Tensor:
                return torch.stack(embedder(texts))  # `embed`, less a warning of cut texts at every round

            for name, texts in corpora.items():
                peer = "sentence-transformers", _sentence_transformer
                yield self._case(args.embedder, f"embeds {name}", _draw(texts, args.texts), vectors, *peer)
        if "score" in args.cases:
            model = hybrid.load(args.scorer, args.device, args.dtype)
            parts = (part for texts in corpora.values() for text in texts for part in re.split(r"(?<=[.?!])\s+", text))
            sentences = _draw([part for part in parts if len(part.split()) in SCORED_WORDS], args.sentences)

            def scores(texts: list[str]) -> Tensor:
                return torch.tensor([score.logprob for score in model.score(texts)])

            yield self._case(args.scorer, "scores sentences", sentences, scores, "transformers", _loop)

    def _case(
        self, model: str, task: str, texts: list[str], ours: Callable[..., Tensor], peer: str, load: Callable[..., Run]
    ) -> Case:
        """Everyone tokenises within the timing, and is checked against the stock peer's answer."""
        sizes = BATCH_SIZES[peer][self.args.device]
        open_peer = cache(lambda patched: load(model, partial(self._readied, patched=patched)))
        expected = cache(lambda: open_peer(False)(texts, sizes[1]).double())

        def passes(run: Callable[[], Tensor], note: Callable[[], str] | None = None) -> dict[str, Pass]:
            return {"all texts": Pass(run, lambda: relative_error([run()], [expected()]), note=note)}

        def theirs(patched: bool) -> dict[str, Pass]:
            runs = {size: partial(open_peer(patched), texts, size) for size in sizes}
            expected()  # which also warms up
            best = min(runs, key=lambda size: milliseconds(runs[size], self.device, wall_clock=True))
            return passes(runs[best], lambda: f"in batches of {best}, its best of {', '.join(map(str, runs))}")

        contenders = {OURS: partial(passes, partial(ours, texts)), peer: partial(theirs, False)}
        if (self.args.device, self.args.dtype) == ("cpu", "float32") and hasattr(torch.ops.mkldnn, "_linear_pointwise"):
            contenders[f"{peer} with oneDNN"] = partial(theirs, True)
        return Case(f"{model} {task}", len(texts), contenders, TOLERANCES[self.dtype], wall_clock=True)

    def _readied(self, model: Any, patched: bool) -> Any:
        """A `patched` peer multiplies with oneDNN, as MKL is slow on AMD's processors. PyTorch has no public way to."""
        for module in model.modules():
            if patched and isinstance(module, nn.Linear):
                vars(module)["forward"] = partial(_onednn_linear, module)
        return stock.aligned(model.to(self.device, self.dtype))


def _draw(texts: list[str], count: int) -> list[str]:
    if not texts:
        raise ValueError("--text has too little in it. Give files with sentences of 5 to 20 words.")
    return random.Random(0).sample(texts, min(count, len(texts)))


def _sentence_transformer(name: str, readied: Callable[[Any], Any]) -> Run:
    from sentence_transformers import SentenceTransformer

    model = readied(SentenceTransformer(name, device="cpu"))
    return lambda texts, size: model.encode(texts, batch_size=size, convert_to_tensor=True).cpu()


def _loop(name: str, readied: Callable[[Any], Any]) -> Run:
    """As good a loop as one would write: masked copies sorted by length, and the head only where the mask is."""
    model = readied(transformers.AutoModelForMaskedLM.from_pretrained(name))
    tokenizer, device = transformers.AutoTokenizer.from_pretrained(name), model.device

    def narrow(masked: tuple[list[int], list[int]], _: nn.Module, __: Any, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state[masked][:, None]

    @torch.inference_mode()
    def run(texts: list[str], size: int) -> Tensor:
        encoded = enumerate(tokenizer(texts).input_ids)
        copies = sorted((len(ids), text, at, ids) for text, ids in encoded for at in range(1, len(ids) - 1))
        totals = torch.zeros(len(texts), device=device)
        for start in range(0, len(copies), size):
            _, owners, places, rows = zip(*copies[start : start + size], strict=True)
            inputs = tokenizer.pad({"input_ids": list(rows)}, return_tensors="pt").to(device)
            masked = list(range(len(rows))), list(places)
            true = inputs.input_ids[masked]
            inputs.input_ids[masked] = tokenizer.mask_token_id
            with model.base_model.register_forward_hook(partial(narrow, masked)):
                logprobs = model(**inputs).logits[:, 0].float().log_softmax(1)
            totals.index_add_(0, true.new_tensor(owners), logprobs[masked[0], true])
        return totals.cpu()

    return run


def _onednn_linear(linear: nn.Linear, x: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, linear.weight, linear.bias, "none", [], "")
