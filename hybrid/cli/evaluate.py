"""`hybrid eval`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, TypeVar

import typer

from hybrid.cli.commands import Flags
from hybrid.cli.options import Corpus, Json, Models, Unquantized
from hybrid.cli.streams import show, show_json
from hybrid.requests.encoders import PredictRequest
from hybrid.requests.evaluating import EvaluateRequest
from hybrid.requests.reading import FileReading, as_paths
from hybrid.requests.writing import FillRequest, ScoreRequest
from hybrid.text.paths import corpus_files

T = TypeVar("T")

Passages = Annotated[Path, typer.Argument(help="A table of before, answer, after and, if you like, domain and kind.")]
Rows = Annotated[
    int | None, typer.Option(min=1, help="Measure only this many rows, evenly spread.", show_default="all")
]


class ComparedModels(Unquantized, Models):
    pass


def text(request: EvaluateRequest, models: ComparedModels, corpus: Corpus = None, json: Json = False) -> None:
    """Did training help? Compare models with the first, on the same blanks in plain text that they haven't seen."""
    paths = as_paths(corpus) if corpus else None
    corpus_files(paths)  # refuse a wrong name before a model is downloaded
    from hybrid.evaluation.plain_text import evaluate

    result = evaluate(list(models.load()), paths, request)
    if json:
        show_json(asdict(result))
    else:
        show(str(result))


def complete(
    file: Annotated[Path, typer.Argument(help="Plain text, or a table of before, answer and after.")],
    reading: FileReading,
    models: Models,
    json: Json = False,
    rows: Rows = None,
) -> None:
    """Type two letters of a word in each text: how often the rest is offered, and how often it is then right."""
    from hybrid.evaluation import completions

    _compare(completions.read(file, reading), completions.measure, models, json, rows)


def rephrase(
    file: Annotated[Path, typer.Argument(help="A table of before, words, after, and either votes or an answer.")],
    reading: FileReading,
    models: Models,
    json: Json = False,
    rows: Rows = None,
) -> None:
    """How often the first offer, or one of five, is a substitute that raters accept or that an editor wrote."""
    from hybrid.evaluation import rephrasings

    _compare(rephrasings.read(file, reading), rephrasings.measure, models, json, rows)


def proofread(
    file: Annotated[Path, typer.Argument(help="A table of text and, where it has a slip, wrong and right.")],
    reading: FileReading,
    models: Models,
    json: Json = False,
    rows: Rows = None,
) -> None:
    """How many slips are mended, and how many right sentences are flagged."""
    from hybrid.evaluation import slips

    _compare(slips.read(file, reading), slips.measure, models, json, rows)


def cloze(
    file: Passages,
    request: Annotated[FillRequest, Flags(FillRequest, ("beams", "rescore"))],
    reading: FileReading,
    models: Models,
    json: Json = False,
    blanks: Annotated[int, typer.Option(min=1, help="Hide more phrases, up to this many in each passage.")] = 1,
) -> None:
    """How near the fills come to the hidden words: overall, by kind, by domain and by the answer's length.

    Nats and bits are the hidden words'. Sentences are the fills that are one, and copies repeat four words of the text.
    """
    from hybrid.evaluation.cloze import attempt, read_passages, summarise, with_blanks

    passages = [with_blanks(each, blanks) for each in read_passages(file, reading.encoding, reading.skip_broken)]
    for bundle in models.load():
        attempts = _counted(attempt(bundle, passages, request.beams, request.rescore), len(passages))
        rows = summarise([each for passage in attempts for each in passage])
        if json:
            show_json({"model": bundle.name, "groups": [asdict(row) for row in rows]})
            continue
        heads = "".join(f"{head:>14}" for head in ("exact", "word F1", "in best 5", "nats"))
        show(f"{bundle.name}\n{'':12}{'blanks':>7}{heads}  length  bits/byte  sentences  copies")
        for row in map(asdict, rows):
            cells = (_cell(row[name], row[f"{name}_margin"]) for name in ("exact", "f1", "in_top_5", "nats"))
            bits = "" if row["bits_a_byte"] is None else f"{row['bits_a_byte']:.3f}"
            rest = f"{row['length_ratio']:7.2f}×{bits:>11}{row['whole_sentences']:10.0f}%{row['copies']:7.0f}%"
            show(f"{row['group']:12}{row['blanks']:7}{''.join(cells)}{rest}")


def continuation(
    file: Passages,
    reading: FileReading,
    models: Models,
    json: Json = False,
    samples: Annotated[int, typer.Option(min=0, help="How many passages to continue. --json shows the texts.")] = 20,
) -> None:
    """Bits a byte for words 21 to 40 of each passage, given the first 20, and repetition in 200-token samples."""
    from hybrid.evaluation.cloze import read_passages
    from hybrid.evaluation.continuation import bits, continued, halves, repeated

    pairs = halves(read_passages(file, reading.encoding, reading.skip_broken))
    size, count = sum(len(rest.encode()) for _, rest in pairs), min(samples, len(pairs))
    prompts = [pairs[index * len(pairs) // count][0] for index in range(count)]
    for bundle in models.load():
        rate, texts = sum(_counted(bits(bundle, pairs), len(pairs))) / size, continued(bundle, prompts)
        share = 100 * fmean(map(repeated, texts)) if texts else None
        if json:
            shown = [{"prompt": prompt, "text": text} for prompt, text in zip(prompts, texts, strict=True)]
            show_json({"model": bundle.name, "bits_per_byte": rate, "repeated_4grams": share, "samples": shown})
        else:
            repeats = "" if share is None else f", {share:.1f}% of 4-grams repeated"
            show(f"{rate:.3f} bits a byte{repeats}\t{bundle.name}")


def rouge(
    file: Annotated[Path, typer.Argument(help="A table of sources and targets. A list of targets scores its best.")],
    request: Annotated[PredictRequest, Flags(PredictRequest, ("keep", "beams", "max_tokens"))],
    reading: FileReading,
    models: Models,
    source_column: Annotated[str, typer.Option(help="The column of the sources.")] = "source",
    target_column: Annotated[str, typer.Option(help="The column of the targets.")] = "target",
    prefix: Annotated[str, typer.Option(help="Put before each source, as T5 needs 'summarize: '.")] = "",
    json: Json = False,
) -> None:
    """ROUGE of what each --model writes for the sources, beside that of their first sentences."""
    from hybrid.evaluation.summaries import first_sentence, read_summaries, summarise, written

    sources, targets = read_summaries(file, source_column, target_column, reading.encoding, reading.skip_broken)

    def report(name: str, texts: list[str]) -> None:
        scores = summarise(texts, targets)
        if json:
            margins = {f"{kind}_margin": margin for kind, (_, margin) in scores.items()}
            show_json({"model": name} | {kind: mean for kind, (mean, _) in scores.items()} | margins)
        else:
            show("".join(f"{kind} {mean:4.1f} ± {margin:.1f}  " for kind, (mean, margin) in scores.items()) + name)

    report("the first sentence", [first_sentence(source) for source in sources])
    for bundle in models.load() if models.models else ():
        texts = written(bundle, [prefix + source for source in sources], request)
        report(bundle.name, _counted(texts, len(sources)))


def pairs(
    file: Annotated[Path, typer.Argument(help="A table of good, bad and, if you like, kind.")],
    request: Annotated[ScoreRequest, Flags(ScoreRequest, ("whole_words",))],
    reading: FileReading,
    models: Models,
    json: Json = False,
    by_kind: Annotated[bool, typer.Option("--by-kind", help="Give each kind's accuracy too.")] = False,
) -> None:
    """How often the good sentence of a minimal pair scores above the bad one."""
    from hybrid.evaluation.pairs import judge, read_pairs, summarise

    read = read_pairs(file, reading.encoding, reading.skip_broken)
    for bundle in models.load():
        rows = summarise(read, _counted(judge(bundle, read, request.whole_words), len(read)))
        if json:
            show_json({"model": bundle.name, "groups": [asdict(row) for row in rows]})
            continue
        for row in rows if by_kind else rows[:1]:
            what = bundle.name if row is rows[0] else f"  {row.group}"
            show(f"{row.accuracy:5.1f}% ± {row.margin:4.1f} of {row.pairs:,} pairs\t{what}")


def _compare(
    rows: Sequence[T],
    measure: Callable[[Any, Sequence[T]], list[dict[str, float]]],
    models: Models,
    json: bool,
    most: int | None,
) -> None:
    """Each model's figures, and each later one's lead over the first."""
    from hybrid.evaluation.paired import shares

    count, first = min(most or len(rows), len(rows)), None
    rows = [rows[index * len(rows) // count] for index in range(count)]
    for bundle in models.load():
        measured = [each for found in _counted((measure(bundle, [row]) for row in rows), count) for each in found]
        figures = shares(measured, first)
        if json:
            show_json({"model": bundle.name, "figures": [asdict(each) for each in figures]})
        else:
            width = max((len(each.name) for each in figures), default=0)
            show(bundle.name + (", and its lead over the first" if first else "") + ", with 95% intervals")
            show("\n".join(f"  {each.name:{width}}  {each}" for each in figures))
        first = first or measured


def _counted(results: Iterable[T], total: int) -> list[T]:
    from tqdm import tqdm

    return list(tqdm(results, total=total, leave=False, disable=None))


def _cell(mean: float | None, margin: float | None) -> str:
    return ("" if mean is None else f"{mean:.1f} ± {margin:.1f}").rjust(14)
