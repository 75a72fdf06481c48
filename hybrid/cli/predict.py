"""`hybrid predict`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hybrid.cli.jobs import OnBroken, run_job
from hybrid.cli.options import OneModel
from hybrid.cli.streams import Texts, one_line
from hybrid.errors import HybridError
from hybrid.records import prediction_record
from hybrid.requests.encoders import PredictRequest
from hybrid.settings import option
from hybrid.text.files import placed_texts, read_records, sniffed_format
from hybrid.text.paths import corpus_files
from hybrid.text.tables import RowText

if TYPE_CHECKING:
    from hybrid.finetuning import Predictor, TextSpan


class TunedModel(OneModel):
    model: str = option(..., "A fine-tuning run, or a tuned model's folder or hub name.", "Model")


def predict(
    texts: Texts,
    request: PredictRequest,
    model: TunedModel,
    pair: Annotated[
        str | None, typer.Option("--pair", "--context", help="A second text, or a question's context.")
    ] = None,
    pair_column: Annotated[str | None, typer.Option(help="The column that holds the second text.")] = None,
) -> None:
    """Classify, tag, answer or rewrite texts with a tuned model. An rtd model marks the words that look replaced.

    The flags of `hybrid generate` are for seq2seq.
    """
    table = any(sniffed_format(each, texts.encoding) != "text" for each in corpus_files(texts.file) or ())
    if pair_column and (pair is not None or not table):
        raise HybridError("--pair-column is for a table, in place of --pair. Name the table with --file.")
    from hybrid.finetuning import Predictor

    with Predictor(model.load(), request) as predictor:
        # A column that isn't named is the one that the model was tuned on, if the table has it.
        columns = [texts.column or predictor.columns[0], *([pair_column] if pair_column else predictor.columns[1:])]
        paired = table and len(columns) > 1 and (pair_column or predictor.fewest > 1 or _has(texts, columns))
        if paired and pair is None:
            results = _pairs(predictor, texts, columns)
        else:
            texts = texts.with_defaults({"column": columns[0]}) if table and _has(texts, columns[:1]) else texts
            results = texts.run(lambda chunk: predictor(chunk if pair is None else [(each, pair) for each in chunk]))
        for source, result in results:
            texts.show(
                source, prediction_record(predictor.task, result), one_line(_line(predictor.task, source, result))
            )


def _has(texts: Texts, columns: list[str]) -> bool:
    with suppress(HybridError):
        return texts.file is not None and any(read_records(texts.file, columns, encoding=texts.encoding))
    return False


def _pairs(predictor: Predictor, texts: Texts, columns: list[str]) -> Iterator[tuple[Any, Any]]:
    from hybrid.finetuning.rows import LabeledRow, inputs, read_rows

    named = dict(zip([*predictor.roles, "text_pair"], columns, strict=False))

    def read(on_broken: OnBroken) -> Iterator[tuple[str, tuple[str, ...]]]:
        rows = read_rows(
            texts.file, named, lambda it: LabeledRow(it.place, inputs(it, [*named]), None), texts.encoding, on_broken
        )
        firsts: Iterator[tuple[str, str]] = iter(())  # the same rows again, with their other columns
        if texts.file and texts.as_json and _has(texts, columns):
            reading: dict[str, Any] = {"column": columns[0], "encoding": texts.encoding, "on_broken": lambda _: None}
            firsts = placed_texts(texts.file, other_columns=True, **reading)
        for row in rows:
            first = next((text for place, text in firsts if place == row.place), "")
            others = first.columns if isinstance(first, RowText) else {}
            yield row.place, (RowText.of(row.input[0], others, *columns), *row.input[1:])

    return run_job(read, predictor, texts.file, texts.skip_broken)


def _line(task: str, source: str, result: Any) -> str:
    if task == "tag":
        return _marked(source, [(span, span.label) for span in result])
    if task == "detect":
        return _marked(source, [(span, f"{span.score:.0%}") for span in result if span.label == "replaced"])
    if task == "embed":
        return " ".join(f"{value:.6g}" for value in result)
    if task == "seq2seq":
        return str(result)
    if isinstance(result, float):
        return f"{result:.6g}"
    if task == "classify" and list(result.scores) == ["LABEL_0"]:  # a reranker's one output, which has no name
        return f"{result.score:.6g}"
    return f"{result}\t{result.score:.3f}"


def _marked(source: str, notes: list[tuple[TextSpan, str]]) -> str:
    for span, note in reversed(notes):
        source = f"{source[: span.start]}[{span.text}|{note}]{source[span.end :]}"
    return source
