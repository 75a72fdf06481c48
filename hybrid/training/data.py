"""A run's data: the documents that it trains on, and those that it is measured on."""

from collections.abc import Mapping
from dataclasses import dataclass

from hybrid.errors import HybridError
from hybrid.text.files import Corpus
from hybrid.text.tokenizer import Tokenizer
from hybrid.training.corpus import Summary, tokenise
from hybrid.training.order import Batch, Shelf, hold_out, sample
from hybrid.training.report import Report
from hybrid.training.settings import Settings


@dataclass(frozen=True)
class Data:
    documents: Shelf
    held_out: Batch
    withheld: int  # how many of the documents are those held out, which training must leave alone
    tokens: int  # of one epoch
    digests: Mapping[str, str | None]  # by which a resumed run knows its data


def load_data(corpus: Corpus | None, tokenizer: Tokenizer, settings: Settings, report: Report) -> Data:
    def show(summary: Summary) -> None:
        report.progress(f"tokenising: {summary.texts:,} texts, {summary.tokens:,} tokens")

    documents = tokenise(corpus, tokenizer, settings, show)
    name = "Corpus (Python's documentation, as none was given)" if corpus is None else "Corpus"
    report.say(f"{name}: {documents.summary}.")
    if settings.eval_corpus is None:
        source, held_out, digest = documents, hold_out(documents, settings.eval_tokens), None
    else:
        source = tokenise(settings.eval_corpus, tokenizer, settings, show)
        held_out, digest = sample(source, settings.eval_tokens), source.summary.digest
        report.say(f"Evaluation corpus: {source.summary}.")
        if not held_out.documents:
            raise HybridError(
                f"eval_tokens is {settings.eval_tokens}, too few for a document of eval_corpus. Raise it."
            )
    if held_out.documents:
        report.say(f"Held out: {len(held_out.documents):,} of {len(source):,} documents, {held_out.tokens:,} tokens.")
    elif settings.eval_tokens:
        report.say("Held out: nothing, as the corpus is too small to spare any. Give --eval-corpus.")
    withheld = Batch([], []) if digest else held_out
    digests = {"corpus": documents.summary.digest, "eval_corpus": digest}
    return Data(documents, held_out, len(withheld.documents), documents.summary.tokens - withheld.tokens, digests)
