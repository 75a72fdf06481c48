"""The public functions, and the Model that they give."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar, overload

from torch import Tensor

from hybrid import inference, training
from hybrid.checkpoints import Bundle, load_bundle, pair_bundle, save_bundle
from hybrid.checkpoints.creating import create_bundle
from hybrid.checkpoints.devices import place
from hybrid.errors import HybridError
from hybrid.inference import Fill, Grouping, Hit, Score
from hybrid.model.network import Network
from hybrid.objectives.collator import Collator
from hybrid.objectives.collator import Denoiser as Denoiser
from hybrid.tasks import tuning
from hybrid.training import Run
from hybrid.training.corpus import python_docs

R = TypeVar("R")
Name = str | os.PathLike[str]


class Model:
    """Each method that takes a text takes a list of texts too, and then gives a list."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle

    def __repr__(self) -> str:
        bundle = self.bundle
        return f"<Model {bundle.name}: {bundle.kind}, {bundle.device}, {bundle.precision}, {bundle.backend} backend>"

    @property
    def network(self) -> Network:
        """The `nn.Module`, for a loop of one's own: `model.network(**model.collator()(texts)).loss`."""
        return self.bundle.network

    def collator(self, objective: Any = None, max_length: int | None = None, seed: int | None = None) -> Collator:
        """A `collate_fn` that corrupts texts, anew at each call, into the arguments of `network`.

        They come on the model's device, except from a DataLoader's workers, which can't reach one.
        """
        collator = Collator(self.bundle.format, objective, max_length, seed)
        collator.device = self.bundle.device
        return collator

    @overload
    def fill(self, text: str, **settings: Any) -> list[Fill]: ...
    @overload
    def fill(self, text: list[str], **settings: Any) -> list[list[Fill]]: ...
    def fill(self, text: str | Iterable[str], **settings: Any) -> list[Fill] | list[list[Fill]]:
        """The best fills of the text's blanks, best first.

        Settings: `top`, `beams`, `min_tokens` and `max_tokens` for each blank, `blank` (a marker in place of ___),
        `choices` (the only fills to rank; with several blanks, a list or None for each), and `rescore=False` (quicker:
        an aligned pairing's encoder then doesn't rank the best fills anew).
        """
        return _each(text, lambda texts: inference.fill(self.bundle, texts, **settings))

    @overload
    def generate(self, text: str, **settings: Any) -> str: ...
    @overload
    def generate(self, text: list[str], **settings: Any) -> list[str]: ...
    def generate(self, text: str | Iterable[str], **settings: Any) -> str | list[str]:
        """The new text only. A pairing continues the text; a T5 or a BART answers it, unless `mode="continue"`.

        Settings: `max_tokens`, `min_tokens`, `temperature` (0 is greedy), `top_k`, `top_p`, `seed`, `beams`,
        `length_penalty`, `repetition_penalty`, `no_repeat_ngram`, `stop` and `mode`. One that is left out is the
        checkpoint's own.
        """
        return _each(text, lambda texts: inference.generate(self.bundle, texts, **settings))

    @overload
    def stream(self, text: str, **settings: Any) -> Iterator[str]: ...
    @overload
    def stream(self, text: list[str], **settings: Any) -> list[Iterator[str]]: ...
    def stream(self, text: str | Iterable[str], **settings: Any) -> Iterator[str] | list[Iterator[str]]:
        """What `generate` gives, in pieces as they are written."""
        return _each(text, lambda texts: [inference.stream(self.bundle, each, **settings) for each in texts])

    @overload
    def score(self, text: str, given: str | None = None, whole_words: bool = False) -> Score: ...
    @overload
    def score(
        self, text: list[str], given: str | list[str] | None = None, whole_words: bool = False
    ) -> list[Score]: ...
    def score(
        self, text: str | Iterable[str], given: str | Iterable[str] | None = None, whole_words: bool = False
    ) -> Score | list[Score]:
        """The encoder's pseudo-log-likelihood or, with `given`, the log-probability that `generate` writes the text."""

        def run(texts: list[str]) -> list[Score]:
            sources = None if given is None else [given] * len(texts) if isinstance(given, str) else list(given)
            if sources is not None and len(sources) != len(texts):
                raise HybridError(f"There are {len(texts)} texts and {len(sources)} in given. Give one, or one each.")
            return inference.score(self.bundle, texts, sources, whole_words)

        return _each(text, run)

    def embed(self, texts: str | Iterable[str], **settings: Any) -> Tensor:
        """A vector for each text: [N, D] for a list, and [D] for one text. Its setting is `instruction`."""
        return inference.embed(self.bundle, _listed(texts), **settings)[0 if isinstance(texts, str) else slice(None)]

    def search(self, query: str, texts: Iterable[str], **settings: Any) -> list[Hit]:
        """The texts nearest the query in meaning, best first. Settings: `top`, `instruction`, `query_instruction`."""
        return inference.search(self.bundle, query, [texts] if isinstance(texts, str) else texts, **settings)

    def cluster(self, texts: Iterable[str], **settings: Any) -> Grouping:
        """The texts' groups, by meaning. Settings: `groups` (how many), `instruction` and `seed`."""
        return inference.cluster(self.bundle, _listed(texts), **settings)

    def predict(self, inputs: Any, **settings: Any) -> Any:
        """What the model was tuned for: a Label or a number, a list of Spans, an Answer, a text, or a vector.

        An input is a text, or a tuple or dict of two, such as (question, context). An `rtd` model gives a Span for
        each word. Settings: `max_length`, `keep` (which end of a longer text), and for seq2seq those of `generate`.
        """
        if isinstance(inputs, str | Mapping) or (isinstance(inputs, tuple) and all(isinstance(x, str) for x in inputs)):
            return tuning.predict(self.bundle, [inputs], **settings)[0]
        return tuning.predict(self.bundle, _listed(inputs), **settings)

    @property
    def metrics(self) -> dict[str, float]:
        """A fine-tuned model's held-out metrics, with its `held_out` loss and the `step` that it is from."""
        return dict(self.bundle.tuning.metrics)

    def save(self, folder: Name, standalone: bool = False) -> None:
        """With `standalone`, an aligned pairing holds its encoder even if the hub has it."""
        save_bundle(self.bundle, folder, standalone)


def load(
    name: Name | None = None,
    device: str = "auto",
    dtype: str = "auto",
    backend: str = "auto",
    quantize: str | None = None,
) -> Model:
    """Open a hub model, a saved model or a run folder; with no name, the shipped pairing."""
    return Model(place(load_bundle(name), device, dtype, backend, quantize))


def pair(
    encoder: Name | Model,
    decoder: Name | Model = "aligned",
    rank: int = 8,
    device: str = "auto",
    dtype: str = "auto",
    backend: str = "auto",
) -> Model:
    """Give a masked model a decoder. Pretrain the result.

    "aligned" is the encoder with a LoRA of `rank`. The others attend to the encoder's last layer: "cross" is a copy of
    its layers, "shared" is those layers themselves, and anything else names a GPT-2.
    """
    bundle = encoder.bundle if isinstance(encoder, Model) else load_bundle(encoder)
    paired = pair_bundle(bundle, decoder.bundle if isinstance(decoder, Model) else decoder, rank)
    return Model(place(paired, device, dtype, backend))


def create(
    preset: Name, corpus: Any = None, device: str = "auto", dtype: str = "auto", backend: str = "auto", **settings: Any
) -> Model:
    """A model with random weights, and a vocabulary learned from the corpus: with none, from Python's documentation.

    Settings: `seed`, `vocabulary` (its size), `architecture` (changes to the preset's), and how the corpus is read:
    `column`, `encoding`, `unit`, `skip_broken` and `cache`.
    """
    bundle = create_bundle(preset, python_docs() if corpus is None else corpus, **settings)
    return Model(place(bundle, device, dtype, backend))


def pretrain(model: Model, corpus: Any = None, *, out: Name, **settings: Any) -> Run:
    """Train `model` in place on a path, a list of paths or an iterable of texts, and keep the run in `out`."""
    return training.pretrain(_bundle(model, "pretrain"), corpus, out=out, **settings)


def finetune(model: Model, data: Any, task: str | None = None, *, out: Name, **settings: Any) -> Model:
    """A copy of `model`, tuned on files or dicts to "classify", "tag", "answer", "seq2seq" or "embed".

    It is the checkpoint that did best on held-out rows, and the run in `out` opens as it. Settings: `eval_data` or
    `held_out`, `max_length`, `keep`, `regression`, a name for any column (`text_column`), and those of the loop, such
    as `epochs`, `lr` and `train="lora"`.
    """
    return Model(tuning.finetune(_bundle(model, "finetune"), data, task=task, out=out, **settings))


def _bundle(model: Model, caller: str) -> Bundle:
    if not isinstance(model, Model):
        raise HybridError(
            f"{caller} takes a model, not {type(model).__name__}. Get one from hybrid.load or hybrid.pair."
        )
    return model.bundle


def _listed(text: Any) -> list[str]:
    return list(text) if isinstance(text, Iterable) and not isinstance(text, str | bytes) else [text]


def _each(text: str | Iterable[str], run: Callable[[list[str]], list[R]]) -> R | list[R]:
    results = run(_listed(text))
    return results[0] if isinstance(text, str) else results
