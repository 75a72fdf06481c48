"""The public functions, and the Model that they give."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from hybrid import finetuning, inference, training
from hybrid.arguments import listed, one_or_many, with_request
from hybrid.errors import HybridError
from hybrid.inference import Grouping, Hit, Score
from hybrid.kinds.bundle import Bundle
from hybrid.nn.network import Network
from hybrid.objectives.choosing import Spec
from hybrid.objectives.collator import Collator
from hybrid.objectives.collator import Denoiser as Denoiser
from hybrid.requests.completing import CompleteRequest
from hybrid.requests.encoders import ClusterRequest, PredictRequest, SearchRequest
from hybrid.requests.evaluating import EvaluateRequest
from hybrid.requests.models import CreateRequest, LoadRequest, PairRequest, Placement
from hybrid.requests.proofreading import ProofreadRequest
from hybrid.requests.rephrasing import RephraseRequest
from hybrid.requests.training import FinetuneRequest, PretrainRequest
from hybrid.requests.writing import EmbedRequest, FillRequest, GenerateRequest, ScoreRequest
from hybrid.runtime.turns import device_turn
from hybrid.storage import load_bundle, pair_bundle, save_bundle
from hybrid.storage.creating import create_bundle
from hybrid.text.lengths import LengthSpec
from hybrid.text.tables import rows_of
from hybrid.training import Run
from hybrid.training.callbacks import Callback
from hybrid.training.corpus import python_docs
from hybrid.writing import pipeline
from hybrid.writing.completing import Completion, complete
from hybrid.writing.pipeline import Fill
from hybrid.writing.proofreading import Slip, proofread
from hybrid.writing.rephrasing import rephrase

if TYPE_CHECKING:
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

    from hybrid.evaluation.verdict import Evaluation

Name = str | os.PathLike[str]


class Model:
    """A network with its tokenizer, from `load`, `pair` or `create`.

    A method that takes only a text takes a list of texts too, and then gives a list.
    """

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle

    def __repr__(self) -> str:
        bundle = self.bundle
        where = f"{bundle.device}, {bundle.writing_precision}, {bundle.backend} backend"
        return f"<Model {bundle.name}: {bundle.kind}, {where}>"

    @property
    def network(self) -> Network:
        """The `nn.Module`, for a loop of one's own: `model.network(**model.collator()(texts)).loss`."""
        return self.bundle.network

    def collator(
        self, objective: Spec | None = None, max_length: int | None = None, seed: int | None = None
    ) -> Collator:
        """A `collate_fn` that corrupts texts, anew at each call, into the arguments of `network`.

        They come on the model's device, except from a DataLoader's workers, which can't reach one.
        """
        collator = Collator(self.bundle.format, objective, max_length, seed)
        collator.device = self.bundle.device
        return collator

    @one_or_many
    @with_request
    def fill(
        self,
        request: FillRequest,
        text: list[str],
        *,
        length: LengthSpec | Sequence[LengthSpec | None] | None = None,
        top: int | None = None,
        beams: int | None = None,
        min_tokens: int = 1,
        max_tokens: int | None = None,
        blank: str | None = None,
        markers: bool = False,
        window: int | None = None,
        choices: Sequence[str] | Sequence[Sequence[str] | None] | None = None,
        pattern: str | Sequence[str | None] | None = None,
        avoid: str | Sequence[str] | Sequence[Sequence[str] | None] = (),
        rescore: bool = True,
        temperature: float = 0.0,
        seed: int | None = None,
        **others: Any,
    ) -> list[list[Fill]]:
        """The `top` fills of the text's blanks, best first: by default one, or as many as there are choices.

        `length` is "word", "phrase", "sentence" or a range of words such as (3, 5); with several blanks it may be a
        list. With none, a blank between sentences gets a sentence, and one at the end finishes the text. `max_tokens`
        is for each blank, and by default suits its length. A `temperature` above 0 draws the fills.

        `blank` is a marker in place of ___. `choices` are the only fills to rank; with several blanks, give a list or
        None for each. A fill matches the whole of a `pattern`, and holds none of the words in `avoid`; each is for all
        blanks, or is a list with an entry for each. `rescore=False` is quicker: the best fills aren't read in place.

        With `markers`, `{went|has gone}` in the text gives a blank's choices, and `___(sentence)` its length. With a
        `window`, the model reads only that many characters on each side of a blank.
        """
        return pipeline.fill(self.bundle, text, request)

    @with_request
    def complete(
        self, request: CompleteRequest, before: str, after: str = "", *, max_words: int = 12, **others: Any
    ) -> Completion:
        """What to insert at a caret between two texts: the rest of a half-typed word, and any more that it is sure of.

        It always gives its best. Hide that unless its `confidence` is high enough.
        """
        return complete(self.bundle, before, after, request)

    @with_request
    def rephrase(
        self, request: RephraseRequest, text: str, words: str | tuple[int, int], *, top: int = 5, **others: Any
    ) -> list[Fill]:
        """Other words for some of the text's, which keep their meaning, best first.

        `words` is a word, a phrase or a clause of up to 30 words, or its start and end in the text.
        """
        return rephrase(self.bundle, text, words, request)

    @one_or_many
    @with_request
    def proofread(
        self,
        request: ProofreadRequest,
        text: list[str],
        *,
        ignore: str | Sequence[str] = (),
        min_confidence: float = 0.07,
        **others: Any,
    ) -> list[list[Slip]]:
        """The text's misspellings, confused words, and slips in apostrophes and agreement, each with a replacement."""
        return [proofread(self.bundle, each, request) for each in text]

    @one_or_many
    @with_request
    def generate(
        self,
        request: GenerateRequest,
        text: list[str],
        *,
        max_tokens: int | None = None,
        min_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        repetition_penalty: float | None = None,
        no_repeat_ngram: int | None = None,
        stop: str | Sequence[str] | None = None,
        mode: Literal["continue", "answer"] | None = None,
        beams: int | None = None,
        length_penalty: float | None = None,
        early_stopping: bool | None = None,
        samples: int | None = None,
        **others: Any,
    ) -> list[Any]:  # a text each, or with `samples` a list of them
        """The new text only. A pairing continues the text; a T5 or a BART answers it, unless `mode="continue"`.

        A setting that is None is the checkpoint's own, and otherwise that of greedy search for 60 tokens.
        `temperature=0` is greedy, and the text ends before any `stop` string. With `samples`, a text gives a list
        of that many draws. `suppress_tokens`, `begin_suppress_tokens` and `bad_words_ids` are as in transformers.
        """
        if request.samples is None:
            return inference.generate(self.bundle, text, request)
        return inference.generate_samples(self.bundle, text, request)

    @one_or_many
    @with_request
    def stream(
        self,
        request: GenerateRequest,
        text: list[str],
        *,
        max_tokens: int | None = None,
        min_tokens: int | None = None,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        repetition_penalty: float | None = None,
        no_repeat_ngram: int | None = None,
        stop: str | Sequence[str] | None = None,
        mode: Literal["continue", "answer"] | None = None,
        **others: Any,
    ) -> list[Iterator[str]]:
        """What `generate` gives with the same settings, in pieces as they are written."""
        return [inference.stream(self.bundle, each, request) for each in text]

    @one_or_many
    def score(
        self, text: list[str], given: str | Iterable[str] | None = None, whole_words: bool = False
    ) -> list[Score]:
        """The encoder's pseudo-log-likelihood or, with `given`, the log-probability that `generate` writes the text.

        With `whole_words` the rest of a token's word is masked too, so that it can't give the token away.
        """
        sources = given if given is None or isinstance(given, str) else listed(given)
        return inference.score(self.bundle, text, ScoreRequest.of(given=sources, whole_words=whole_words))

    def embed(
        self, texts: str | Iterable[str], *, instruction: str | None = None, prompt_name: str | None = None
    ) -> Tensor:
        """A vector for each text: [N, D] for a list, and [D] for one text. `instruction` is read before each.

        `prompt_name` picks one of a sentence model's own prompts, such as "query".
        """
        request = EmbedRequest(instruction=instruction, prompt_name=prompt_name)
        vectors = inference.embed(self.bundle, listed(texts), request)
        return vectors[0] if isinstance(texts, str) else vectors

    def search(
        self,
        query: str,
        texts: Iterable[str],
        *,
        top: int = 10,
        instruction: str | None = None,
        query_instruction: str | None = None,
    ) -> list[Hit]:
        """The `top` texts nearest the query in meaning, best first."""
        request = SearchRequest.of(top=top, instruction=instruction, query_instruction=query_instruction)
        return inference.search(self.bundle, query, [texts] if isinstance(texts, str) else texts, request)

    def cluster(
        self, texts: Iterable[str], *, groups: int | None = None, instruction: str | None = None, seed: int = 0
    ) -> Grouping:
        """The texts' groups, by meaning. With no number of `groups`, it chooses one."""
        request = ClusterRequest.of(groups=groups, instruction=instruction, seed=seed)
        return inference.cluster(self.bundle, listed(texts), request)

    def predict(
        self, inputs: Any, *, max_length: int | None = None, keep: Literal["start", "end"] | None = None, **others: Any
    ) -> Any:
        """What the model was tuned for: a Label or a number, a list of TextSpans, an Answer, a text, or a vector.

        An input is a text, or a tuple or dict of two, such as (question, context). An `rtd` model gives a span for
        each word. A text that is too long is refused, unless `keep` or `max_length` is given here or was given in
        tuning. seq2seq takes `generate`'s settings too.
        """
        request = PredictRequest.of(max_length=max_length, keep=keep, **others)
        if isinstance(inputs, str | Mapping) or (isinstance(inputs, tuple) and all(isinstance(x, str) for x in inputs)):
            return finetuning.predict(self.bundle, [inputs], request)[0]
        return finetuning.predict(self.bundle, listed(rows_of(inputs)), request)

    @property
    def metrics(self) -> dict[str, float]:
        """A fine-tuned model's held-out metrics, with its `held_out` loss and the `step` that it is from."""
        return dict(self.bundle.tuning.metrics)

    def save(self, folder: Name, standalone: bool = False) -> None:
        """Write the model and its card, README.md. A card that you have edited is kept.

        With `standalone`, an aligned pairing holds its encoder even if the hub has it.
        """
        save_bundle(self.bundle, folder, standalone)

    def export(
        self,
        folder: Name,
        to: Literal["transformers", "peft"] = "transformers",
        dtype: Literal["float32", "bfloat16", "float16"] = "float32",
        base: Name | None = None,
    ) -> str:
        """Write the part that other tools can run, with its training in it, and say what was left behind.

        That is a whole model for transformers, or a PEFT adapter. `base` names the model that an adapter belongs to.
        """
        from hybrid.storage.exporting import export_bundle

        return export_bundle(self.bundle, folder, to, dtype, base)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        private: bool = True,
        standalone: bool = False,
        token: str | None = None,
        commit_message: str | None = None,
    ) -> str:
        """Upload what `save` writes to the Hugging Face hub, and give the commit's address.

        The repository is made if need be. One that is already public is refused, unless `private` is false.
        """
        from hybrid.storage.pushing import push_bundle

        return push_bundle(self.bundle, repo_id, private, standalone, token, commit_message)


@torch.inference_mode(False)  # or the weights could never be trained, nor their changes noticed
def load(
    name: "Name | PreTrainedModel | None" = None,
    device: str = "auto",
    dtype: str = "auto",
    backend: str = "auto",
    quantize: str | None = "auto",
    *,
    revision: str | None = None,
    tokenizer: "PreTrainedTokenizerBase | None" = None,
) -> Model:
    """Open a hub model, a saved model, a run folder, "shipped:small" or "shipped:large"; with no name, the default.

    With `quantize="auto"` a pairing like the shipped ones writes in int8 on a CPU, unless a `dtype` or a `backend` is
    named.

    `revision` is a hub model's branch, tag or commit. A transformers model in memory is copied, with `tokenizer` or
    else that of the checkpoint which it was loaded from.
    """
    request = LoadRequest.of(
        device=device, dtype=dtype, backend=backend, quantize=quantize or "none", revision=revision
    )
    return _placed(_open(name, request.revision, tokenizer), request)


@torch.inference_mode(False)
def pair(
    encoder: Name | Model,
    decoder: Name | Model = "aligned",
    rank: int = 8,
    device: str = "auto",
    dtype: str = "auto",
    backend: str = "auto",
    *,
    guided: bool | None = None,
) -> Model:
    """Give a masked model a decoder. Pretrain the result.

    "aligned" is the encoder with a LoRA of `rank`. A causal model's name makes a guided pairing: that decoder and the
    causal model, mixed by a gate. The others attend to the encoder's last layer: "cross" is a copy of its layers,
    "shared" is those layers themselves, and a GPT-2 is such a decoder too unless `guided=True`.

    A pairing that is given a causal model, or another one, keeps its adapter and any gate.
    """
    request = PairRequest.of(rank=rank, guided=guided)
    placement = Placement.of(device=device, dtype=dtype, backend=backend, quantize="auto")
    half: Any = encoder.bundle if isinstance(encoder, Model) else encoder
    half = half if isinstance(half, Bundle | str | os.PathLike) else _open(half)
    paired = pair_bundle(half, decoder.bundle if isinstance(decoder, Model) else decoder, request.rank, request.guided)
    return _placed(paired, placement)


@torch.inference_mode(False)
def create(
    preset: Name,
    corpus: Any = None,
    device: str = "auto",
    dtype: str = "auto",
    backend: str = "auto",
    *,
    seed: int = 0,
    vocabulary: int | None = None,
    architecture: Mapping[str, Any] | None = None,
    **others: Any,
) -> Model:
    """A model with random weights, and a vocabulary learned from the corpus: with none, from Python's documentation.

    `vocabulary` is its size, and `architecture` has changes to the preset's, in the keys of transformers' config. The
    corpus is read as in `pretrain`, with `column`, `encoding`, `unit`, `skip_broken` and `cache`.
    """
    request = CreateRequest.of(seed=seed, vocabulary=vocabulary, architecture=architecture, **others)
    placement = Placement.of(device=device, dtype=dtype, backend=backend, quantize="none")
    return _placed(create_bundle(preset, python_docs() if corpus is None else corpus, request), placement)


@torch.inference_mode(False)
@with_request
def pretrain(
    request: PretrainRequest,
    model: Model,
    corpus: Any = None,
    *,
    out: Name,
    objective: Spec | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    epochs: float | None = None,
    seed: int | None = None,
    batch_tokens: int | None = None,
    max_length: int | None = None,
    train: Literal["all", "decoder", "lora", "prefix"] | None = None,
    lora_rank: int | None = None,
    dropout: float | None = None,
    lr: float | None = None,
    save_every: int | None = None,
    eval_every: int | None = None,
    quiet: bool | None = None,
    eval_corpus: Any = None,
    column: str | None = None,
    stream: bool | None = None,
    prompts: Sequence[str] | None = None,
    callbacks: Sequence[Callback] | None = None,
    **others: Any,
) -> Run:
    """Train `model` in place on a path, a list of paths or an iterable of texts, and keep the run in `out`.

    The same call resumes it. One of `steps`, `minutes` and `epochs` sets its length: by default one epoch. A setting
    that is None gets what suits this kind of model. The rarer ones, such as the optimizer's, are keywords too:
    [the pretraining page](pretraining.md#settings) lists them all.

    With `stream` the corpus is read as it is needed, and isn't cached, so it may be endless. Each of `callbacks` is
    called with a dict of metrics after every step, and stops the run by returning True.
    """
    return training.pretrain(_bundle(model, "pretrain"), corpus, out, request, partial(setattr, model, "bundle"))


@torch.inference_mode(False)
@with_request
def finetune(
    request: FinetuneRequest,
    model: Model,
    data: Any,
    task: str | None = None,
    *,
    out: Name,
    eval_data: Any = None,
    held_out: float | None = None,
    keep: Literal["start", "end"] | None = None,
    regression: bool | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    epochs: float | None = None,
    seed: int | None = None,
    batch_tokens: int | None = None,
    max_length: int | None = None,
    train: Literal["all", "decoder", "lora"] | None = None,
    lora_rank: int | None = None,
    dropout: float | None = None,
    lr: float | None = None,
    save_every: int | None = None,
    eval_every: int | None = None,
    quiet: bool | None = None,
    callbacks: Sequence[Callback] | None = None,
    **others: Any,
) -> Model:
    """A copy of `model`, tuned on files or dicts to "classify", "tag", "answer", "seq2seq" or "embed".

    It is the checkpoint that did best on `eval_data`, or on a `held_out` share of the rows, and the run in `out` opens
    as it. A text that is too long is refused, unless `keep` names the end to read or `max_length` is given. The loop's
    settings are those of `pretrain`, and any column can be named, as in `text_column="review"`.
    """
    return Model(finetuning.finetune(_bundle(model, "finetune"), data, out, request))


@with_request
def evaluate(
    request: EvaluateRequest,
    models: Name | Model | Iterable[Name | Model],
    corpus: Any = None,
    *,
    passages: int | None = None,
    seed: int | None = None,
    held_out: Name | None = None,
    column: str | None = None,
    encoding: str | None = None,
    unit: Literal["auto", "line", "paragraph", "file"] | None = None,
    skip_broken: bool | None = None,
    cache: Name | None = None,
    quiet: bool | None = None,
) -> "Evaluation":
    """Measure models on the same blanks in plain text, and compare each with the first. Print the result.

    `passages` (100) are drawn from the corpus, which is read as in `pretrain`, and `seed` decides which. Give text that
    no model was trained on. Or give a run's corpus, and its folder as `held_out`, to use what it kept from training.
    """
    from hybrid.evaluation import plain_text

    listed_models = models if isinstance(models, Iterable) and not isinstance(models, str) else [models]
    bundles = [(each if isinstance(each, Model) else load(each, quantize=None)).bundle for each in listed_models]
    return plain_text.evaluate(bundles, corpus, request)


def _placed(bundle: Bundle, where: Placement) -> Model:
    with device_turn():  # a server may be using the device from another thread
        return Model(bundle.place(where.device, where.dtype, where.backend, where.quantize))


def _open(source: Any, revision: str | None = None, tokenizer: Any = None) -> Bundle:
    if source is None or isinstance(source, str | os.PathLike):
        if tokenizer is not None:
            raise HybridError("tokenizer is for a transformers model in memory. A checkpoint has its own.")
        return load_bundle(source, revision)
    if revision is not None:
        raise HybridError("revision is for a model on the hub, and this one is in memory. Leave it out.")
    from hybrid.storage.in_memory import from_transformers

    return from_transformers(source, tokenizer)


def _bundle(model: Model, caller: str) -> Bundle:
    if not isinstance(model, Model):
        raise HybridError(
            f"{caller} takes a model, not {type(model).__name__}. Get one from hybrid.load or hybrid.pair."
        )
    return model.bundle
