"""A run's data: the documents that it trains on, and those that it is measured on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hybrid.errors import HybridError
from hybrid.flags import setting
from hybrid.text.files import Corpus
from hybrid.text.tokenizer import Tokenizer
from hybrid.training.checksums import short_digest
from hybrid.training.corpus import Documents, Summary, python_docs, tokenise
from hybrid.training.mixing import Mixed
from hybrid.training.order import (
    MOST_HELD_OUT,
    Batch,
    Indexed,
    Part,
    Shuffled,
    derive,
    first_ranks,
    hold_out,
    never_trained_on,
    sample,
    spare_files,
    spare_tokens,
)
from hybrid.training.report import Report
from hybrid.training.settings import Settings
from hybrid.training.sources import files_of, is_prose
from hybrid.training.stream_order import CHARACTERS_A_TOKEN
from hybrid.training.streaming import STREAM, StreamedCorpus

LARGE = 20_000_000  # tokens, from which the progress of tokenising mentions that it can be skipped
# For T5, JavaScript has about 6% of unknown tokens and Russian over 20%. A few in a tiny corpus show nothing.
MOST_UNKNOWN, FEW_UNKNOWN = 0.15, 100
# By the start of a way in which files are read.
LEFT_OUT = {
    "Markdown": "front matter and navigation",
    "HTML": "tags and navigation",
    "subtitles": "times and tags",
    "printed pages": "page numbers and running heads",
}

Bookmark = dict[str, Any] | None


@dataclass(frozen=True)
class Data:
    documents: Indexed | StreamedCorpus
    held_out: Batch
    withheld: int  # how many of the documents are set aside, which training must leave alone
    tokens: int  # of one epoch; 0 for a stream
    digests: Mapping[str, str | None]  # by which a resumed run knows its data
    by_file: tuple[Part, Part] | None = None  # the files that it trains on and those set aside, if whole files are

    @property
    def corpora(self) -> Sequence["Data"]:
        return [self]

    def batches(self, seed: int, position: int = 0, bookmark: Bookmark = None) -> Shuffled | StreamedCorpus | Mixed:
        """The training documents, from where the run stands."""
        if isinstance(self.documents, StreamedCorpus):
            self.documents.resume(position, bookmark)
            return self.documents
        if self.by_file:
            return Shuffled(self.by_file[0], 0, seed, position)
        return Shuffled(self.documents, self.withheld, seed, position)

    def unseen(self, tokens: int) -> list[list[int]]:
        """The held-out documents and, where whole files are set aside, more of theirs, up to `tokens`."""
        if not (self.by_file and isinstance(self.documents, Documents)):
            return self.held_out.documents
        aside = self.by_file[1]
        return never_trained_on(self.documents, sample(aside, tokens), aside.indices()).documents


@dataclass(frozen=True)
class MixedData(Data):
    """Its `documents` are only the first corpus's."""

    mixed: Sequence[Data] = ()
    weights: Sequence[float] = ()

    @property
    def corpora(self) -> Sequence[Data]:
        return self.mixed

    def batches(self, seed: int, position: int = 0, bookmark: Bookmark = None) -> Mixed:
        saved = bookmark or {"given": [0] * len(self.mixed), "places": [(0, None)] * len(self.mixed)}
        corpora: list[Any] = [
            data.batches(derive(seed, "corpus", number), *place)
            for number, (data, place) in enumerate(zip(self.mixed, saved["places"], strict=True))
        ]
        return Mixed(corpora, self.weights, saved["given"])

    def unseen(self, tokens: int) -> list[list[int]]:
        shares = zip(self.mixed, self.weights, strict=True)
        return [document for data, share in shares for document in data.unseen(round(share * tokens))]


def load_data(
    corpus: Corpus | None, tokenizer: Tokenizer, settings: Settings, report: Report, repeats: bool = False
) -> Data:
    """With `repeats`, a held-out document is measured even if training has a copy of it."""
    if settings.weights:
        data: Data = _mixed(corpus, tokenizer, settings, report)
    else:
        name = "Corpus (Python's documentation, as none was given)" if corpus is None else "Corpus"
        data = _one(corpus, name, tokenizer, settings, report, repeats)
    if settings.eval_corpus is None:
        return replace(data, digests={**data.digests, "eval_corpus": None})

    source = _cached(settings.eval_corpus, tokenizer, settings, report)
    held_out = sample(source, settings.eval_tokens)
    report.say(f"Evaluation corpus: {source.summary}.")
    if not held_out.documents:
        raise HybridError(f"eval_tokens is {settings.eval_tokens}, too few for a document of eval_corpus. Raise it.")
    _say_held_out(held_out, f"{len(source):,}", report)
    return replace(data, held_out=held_out, digests={**data.digests, "eval_corpus": source.summary.digest})


def _one(
    corpus: Corpus | None, name: str, tokenizer: Tokenizer, settings: Settings, report: Report, repeats: bool = False
) -> Data:
    wanted = settings.eval_tokens if settings.eval_corpus is None else 0
    if settings.stream:
        return _streamed(python_docs() if corpus is None else corpus, name, wanted, tokenizer, settings, report)
    documents = _cached(corpus, tokenizer, settings, report)
    report.say(f"{name}: {documents.summary}.")
    _say_how_read(documents.summary, settings, report)

    # Passages of one page share its subject and its phrases, so whole files are held out where there are enough.
    sizes, digest, by_file = np.diff(documents.bounds[documents.file_bounds]), documents.summary.digest, None
    if settings.layout and (files := spare_files(sizes.tolist(), wanted)):
        by_file = Part(documents, np.setdiff1d(np.arange(len(sizes)), files)), Part(documents, files)
        withheld, spared = by_file[1].indices(), sample(by_file[1], wanted)
        digest = short_digest([digest, repr(documents.file_bounds.tolist())])
        report.say(f"Set aside: {len(files):,} of {len(sizes):,} files, whole, with {sizes[files].sum():,} tokens.")
    else:
        spared = hold_out(documents, wanted)
        withheld = first_ranks(documents, len(spared.documents))
    unseen = spared if repeats else never_trained_on(documents, spared, withheld)

    if repeated := len(spared.documents) - len(unseen.documents):
        report.say(f"The corpus repeats {repeated:,} of the documents set aside, so those aren't measured.")
    if unseen.documents:
        _say_held_out(unseen, f"{len(documents):,}", report)
        if wanted > spare_tokens(documents):
            report.say(f"At most {MOST_HELD_OUT:.0%} is held out. To measure on more, give {setting('eval_corpus')}.")
    elif wanted:
        cause = "repeats itself" if spared.documents else "is too small to spare any"
        report.say(f"Held out: nothing, as the corpus {cause}. Give {setting('eval_corpus')}.")
    tokens = documents.summary.tokens - int(documents.lengths(withheld).sum())
    return Data(documents, unseen, len(withheld), tokens, {"corpus": digest}, by_file)


def _streamed(corpus: Corpus, name: str, wanted: int, tokenizer: Tokenizer, settings: Settings, report: Report) -> Data:
    files = files_of(corpus, settings) or []
    can_spare = settings.layout and all(is_prose(file) and file.is_file() for file in files)
    sizes = [file.stat().st_size for file in files] if can_spare else []
    aside = [files[number] for number in spare_files(sizes, CHARACTERS_A_TOKEN * wanted)]
    if aside:
        whole = settings.model_copy(update={"eval_tokens": 0})
        stream = StreamedCorpus([file for file in files if file not in aside], tokenizer, whole, report)
        held_out = StreamedCorpus(aside, tokenizer, whole.model_copy(update={"shuffle": True}), report).first(wanted)
    else:
        stream = StreamedCorpus(files or corpus, tokenizer, settings, report)
        held_out = stream.held_out
    report.say(f"{name}: streamed, {'shuffled' if stream.shuffles else 'in its own order'}.")
    _say_how_read(stream.summary, settings, report, " so far")
    if aside:
        report.say(f"Set aside: {len(aside):,} of {len(files):,} files, whole.")
    if held_out.documents:
        _say_held_out(held_out, "those files'" if aside else "the stream's first", report)
    elif wanted:
        report.say(f"Held out: nothing, as the corpus is too small to spare any. Give {setting('eval_corpus')}.")
    return Data(stream, held_out, len(held_out.documents), 0, {"corpus": stream.digest})


def _mixed(corpora: Corpus | None, tokenizer: Tokenizer, settings: Settings, report: Report) -> MixedData:
    """Each corpus is cached and held out by itself, and has its share of the held-out tokens too."""
    if not isinstance(corpora, list | tuple) or len(corpora) != len(settings.weights):
        count = len(corpora) if isinstance(corpora, list | tuple) else 1
        raise HybridError(
            f"There are {len(settings.weights)} weights for {count} {'corpus' if count == 1 else 'corpora'}. "
            "Give a list of corpora, and a weight for each in the same order."
        )
    shares, mixed = [weight / sum(settings.weights) for weight in settings.weights], []
    for number, (corpus, share) in enumerate(zip(corpora, shares, strict=True), 1):
        own = {"eval_tokens": round(share * settings.eval_tokens), "seed": derive(settings.seed, "corpus", number)}
        name = f"Corpus {number}, for {share:.1%} of the tokens"
        mixed.append(_one(corpus, name, tokenizer, settings.model_copy(update=own), report))

    documents = [document for data in mixed for document in data.held_out.documents]
    held_out = Batch(documents, [derive("held out", rank) for rank in range(len(documents))])
    parts = (f"{share:.4g} of {data.digests['corpus']}" for share, data in zip(shares, mixed, strict=True))
    digests = {"corpus": f"{STREAM} " * settings.stream + f"a mix with {' and '.join(parts)}"}
    withheld, tokens = sum(data.withheld for data in mixed), sum(data.tokens for data in mixed)
    return MixedData(mixed[0].documents, held_out, withheld, tokens, digests, None, mixed, shares)


def _say_how_read(summary: Summary, settings: Settings, report: Report, when: str = "") -> None:
    ways = []
    for way, count in summary.files.items():
        left_out = LEFT_OUT.get(way.partition(",")[0])
        ways.append(f"{count:,} file{'s' * (count > 1)} of {way}" + (f", without {left_out}" if left_out else ""))
    between = "between blocks, or else sentences" if settings.layout else "between words"
    cut = f"Texts over {settings.max_length:,} tokens are cut {between}."
    report.say(f"Read{when}: {'; '.join(ways)}. {cut}" if ways else cut)


def _say_held_out(held_out: Batch, among: str, report: Report) -> None:
    report.say(f"Held out: {len(held_out.documents):,} of {among} documents, {held_out.tokens:,} tokens.")


def refuse_unreadable(model: str, unknown: int, tokens: int) -> None:
    """A model would learn to write the unknown token, and its loss would even look good."""
    if unknown > max(FEW_UNKNOWN, MOST_UNKNOWN * tokens):
        raise HybridError(
            f"{model} can't spell this text: {unknown / tokens:.0%} of its tokens are unknown. Use a model that knows "
            "its script, such as FacebookAI/xlm-roberta-base, or one with a byte-level vocabulary."
        )


def _cached(corpus: Corpus | None, tokenizer: Tokenizer, settings: Settings, report: Report) -> Documents:
    def show(summary: Summary) -> None:
        hint = " (with stream, a run starts at once)" * (summary.tokens > LARGE and not settings.stream)
        report.progress(f"tokenising: {summary.texts:,} texts, {summary.tokens:,} tokens{hint}")

    return tokenise(corpus, tokenizer, settings, show)
