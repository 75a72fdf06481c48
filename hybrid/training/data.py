"""A run's data: the documents that it trains on, and those that it is measured on."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from hybrid.errors import HybridError
from hybrid.flags import setting
from hybrid.text.files import Corpus
from hybrid.text.tokenizer import Tokenizer
from hybrid.training.checkpoint import State
from hybrid.training.corpus import Documents, Summary, python_docs, tokenise
from hybrid.training.order import (
    MOST_HELD_OUT,
    Batch,
    Indexed,
    Shuffled,
    hold_out,
    never_trained_on,
    sample,
    spare_tokens,
)
from hybrid.training.report import Report
from hybrid.training.settings import Settings
from hybrid.training.streaming import StreamedCorpus

LARGE = 20_000_000  # tokens, from which the progress of tokenising mentions that it can be skipped
# For T5, JavaScript has about 6% of unknown tokens and Russian over 20%. A few in a tiny corpus show nothing.
MOST_UNKNOWN, FEW_UNKNOWN = 0.15, 100


@dataclass(frozen=True)
class Data:
    documents: Indexed | StreamedCorpus
    held_out: Batch
    withheld: int  # how many of the documents are those held out, which training must leave alone
    tokens: int  # of one epoch; 0 for a stream
    digests: Mapping[str, str | None]  # by which a resumed run knows its data

    def batches(self, seed: int, state: State) -> Shuffled | StreamedCorpus:
        """The training documents, from where the run stands."""
        if isinstance(self.documents, StreamedCorpus):
            self.documents.resume(state)
            return self.documents
        return Shuffled(self.documents, self.withheld, seed, state.position)


def load_data(
    corpus: Corpus | None, tokenizer: Tokenizer, settings: Settings, report: Report, repeats: bool = False
) -> Data:
    """With `repeats`, a held-out document is measured even if training has a copy of it."""
    name = "Corpus (Python's documentation, as none was given)" if corpus is None else "Corpus"
    if settings.stream:
        stream = StreamedCorpus(python_docs() if corpus is None else corpus, tokenizer, settings, report)
        report.say(f"{name}: streamed, {'shuffled' if stream.shuffles else 'in its own order'}.")
        data = Data(stream, stream.held_out, len(stream.held_out.documents), 0, {"corpus": stream.digest})
        among, capped = "the stream's first", False
    else:
        documents = _cached(corpus, tokenizer, settings, report)
        report.say(f"{name}: {documents.summary}.")
        spared = hold_out(documents, settings.eval_tokens) if settings.eval_corpus is None else Batch([], [])
        summary, among = documents.summary, f"{len(documents):,}"
        capped = settings.eval_corpus is None and settings.eval_tokens > spare_tokens(documents)
        unseen, tokens = spared if repeats else never_trained_on(documents, spared), summary.tokens - spared.tokens
        data = Data(documents, unseen, len(spared.documents), tokens, {"corpus": summary.digest})
        if repeated := data.withheld - len(unseen.documents):
            report.say(f"The corpus repeats {repeated:,} of the documents set aside, so those aren't measured.")

    held_out, digest = data.held_out, None
    if settings.eval_corpus is not None:
        source = _cached(settings.eval_corpus, tokenizer, settings, report)
        held_out, digest, among = sample(source, settings.eval_tokens), source.summary.digest, f"{len(source):,}"
        report.say(f"Evaluation corpus: {source.summary}.")
        if not held_out.documents:
            raise HybridError(
                f"eval_tokens is {settings.eval_tokens}, too few for a document of eval_corpus. Raise it."
            )
    if held_out.documents:
        report.say(f"Held out: {len(held_out.documents):,} of {among} documents, {held_out.tokens:,} tokens.")
        if capped:
            report.say(f"At most {MOST_HELD_OUT:.0%} is held out. To measure on more, give {setting('eval_corpus')}.")
    elif settings.eval_tokens:
        cause = "repeats itself" if data.withheld else "is too small to spare any"
        report.say(f"Held out: nothing, as the corpus {cause}. Give {setting('eval_corpus')}.")
    return replace(data, held_out=held_out, digests={**data.digests, "eval_corpus": digest})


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
