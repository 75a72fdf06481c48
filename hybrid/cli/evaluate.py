"""`hybrid eval`."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, TypeVar

import typer

import hybrid
from hybrid.cli import pretrain
from hybrid.cli.encode import WholeWords
from hybrid.cli.help import Command
from hybrid.cli.options import Backend, Device, Dtype, Encoding, Json, Quantize, SkipBroken, option
from hybrid.cli.streams import show, show_json
from hybrid.cli.training_options import Quiet
from hybrid.cli.write import Beams, MaxTokens, Rescore
from hybrid.text.paths import corpus_files

T = TypeVar("T")

app = typer.Typer(no_args_is_help=True, help="Measure how well models write, and whether training helped.")

Passages = Annotated[Path, typer.Argument(help="A table of before, answer, after and, if you like, domain and kind.")]
Models = Annotated[list[str] | None, option("Model", "May be repeated. The shipped pairing by default.", "--model")]


@app.command(cls=Command)
def text(
    corpus: pretrain.Corpus = None,
    held_out: Annotated[Path | None, option("Corpus", "Use only what this run kept from its corpus.")] = None,
    column: pretrain.Column = None,
    encoding: pretrain.Encoding = None,
    unit: pretrain.Unit = None,
    skip_broken: pretrain.SkipBroken = None,
    cache: pretrain.Cache = None,
    passages: Annotated[int, typer.Option(min=1, help="How many to cut. Four times as many halve the margins.")] = 100,
    seed: Annotated[int, typer.Option(help="Decides the passages and their blanks.")] = 0,
    json: Json = False,
    quiet: Quiet = None,
    models: Models = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = None,
) -> None:
    """Did training help? Compare models with the first, on the same blanks in plain text that they haven't seen."""
    paths = [Path(name) for name in corpus] if corpus else None
    corpus_files(paths)  # refuse a wrong name before a model is downloaded
    loaded = [hybrid.load(name, device, dtype, backend, quantize) for name in models or (None,)]
    reading: dict[str, Any] = {"column": column, "encoding": encoding, "unit": unit, "skip_broken": skip_broken}
    reading |= {"held_out": held_out, "cache": cache}
    result = hybrid.evaluate(loaded, paths, passages=passages, seed=seed, quiet=quiet, **reading)
    if json:
        show_json(asdict(result))
    else:
        show(str(result))


@app.command(cls=Command)
def cloze(
    file: Passages,
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    blanks: Annotated[int, typer.Option(min=1, help="Hide more phrases, up to this many in each passage.")] = 1,
    beams: Beams = None,
    rescore: Rescore = None,
    models: Models = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = "auto",
) -> None:
    """How near the fills come to the hidden words: overall, by kind, by domain and by the answer's length.

    Nats and bits are the hidden words'. Sentences are the fills that are one, and copies repeat four words of the text.
    """
    from hybrid.evaluation.cloze import attempt, read_passages, summarise, with_blanks

    passages = [with_blanks(each, blanks) for each in read_passages(file, encoding, skip_broken)]
    for name in models or (None,):
        bundle = hybrid.load(name, device, dtype, backend, quantize).bundle
        attempts = _counted(attempt(bundle, passages, beams=beams, rescore=rescore), len(passages))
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


@app.command(cls=Command)
def continuation(
    file: Passages,
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    samples: Annotated[int, typer.Option(min=0, help="How many passages to continue. --json shows the texts.")] = 20,
    models: Models = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = "auto",
) -> None:
    """Bits a byte for words 21 to 40 of each passage, given the first 20, and repetition in 200-token samples."""
    from hybrid.evaluation.cloze import read_passages
    from hybrid.evaluation.continuation import bits, continued, halves, repeated

    pairs = halves(read_passages(file, encoding, skip_broken))
    size, count = sum(len(rest.encode()) for _, rest in pairs), min(samples, len(pairs))
    prompts = [pairs[index * len(pairs) // count][0] for index in range(count)]
    for name in models or (None,):
        bundle = hybrid.load(name, device, dtype, backend, quantize).bundle
        rate, texts = sum(_counted(bits(bundle, pairs), len(pairs))) / size, continued(bundle, prompts)
        share = 100 * fmean(map(repeated, texts)) if texts else None
        if json:
            shown = [{"prompt": prompt, "text": text} for prompt, text in zip(prompts, texts, strict=True)]
            show_json({"model": bundle.name, "bits_per_byte": rate, "repeated_4grams": share, "samples": shown})
        else:
            repeats = "" if share is None else f", {share:.1f}% of 4-grams repeated"
            show(f"{rate:.3f} bits a byte{repeats}\t{bundle.name}")


@app.command(cls=Command)
def rouge(
    file: Annotated[Path, typer.Argument(help="A table of sources and targets. A list of targets scores its best.")],
    source_column: Annotated[str, option("Input", "The column of the sources.")] = "source",
    target_column: Annotated[str, option("Input", "The column of the targets.")] = "target",
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    prefix: Annotated[str, option("Input", "Put before each source, as T5 needs 'summarize: '.")] = "",
    keep: Annotated[str | None, option("Input", "Cut a longer source, and keep its start or end.")] = None,
    json: Json = False,
    beams: Beams = None,
    max_tokens: MaxTokens = None,
    models: Annotated[list[str] | None, option("Model", "One that answers texts. May be repeated.", "--model")] = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = "auto",
) -> None:
    """ROUGE of what models write for each source, beside that of the source's first sentence."""
    from hybrid.evaluation.summaries import first_sentence, read_summaries, summarise, written

    sources, targets = read_summaries(file, source_column, target_column, encoding, skip_broken)

    def report(name: str, texts: list[str]) -> None:
        scores = summarise(texts, targets)
        if json:
            margins = {f"{kind}_margin": margin for kind, (_, margin) in scores.items()}
            show_json({"model": name} | {kind: mean for kind, (mean, _) in scores.items()} | margins)
        else:
            show("".join(f"{kind} {mean:4.1f} ± {margin:.1f}  " for kind, (mean, margin) in scores.items()) + name)

    report("the first sentence", [first_sentence(source) for source in sources])
    for name in models or ():
        bundle = hybrid.load(name, device, dtype, backend, quantize).bundle
        texts = written(bundle, [prefix + source for source in sources], keep=keep, beams=beams, max_tokens=max_tokens)
        report(bundle.name, _counted(texts, len(sources)))


@app.command(cls=Command)
def pairs(
    file: Annotated[Path, typer.Argument(help="A table of good, bad and, if you like, kind.")],
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    by_kind: Annotated[bool, typer.Option("--by-kind", help="Give each kind's accuracy too.")] = False,
    whole_words: WholeWords = False,
    models: Models = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = "auto",
) -> None:
    """How often the good sentence of a minimal pair scores above the bad one."""
    from hybrid.evaluation.pairs import judge, read_pairs, summarise

    read = read_pairs(file, encoding, skip_broken)
    for name in models or (None,):
        bundle = hybrid.load(name, device, dtype, backend, quantize).bundle
        rows = summarise(read, _counted(judge(bundle, read, whole_words), len(read)))
        if json:
            show_json({"model": bundle.name, "groups": [asdict(row) for row in rows]})
            continue
        for row in rows if by_kind else rows[:1]:
            what = bundle.name if row is rows[0] else f"  {row.group}"
            show(f"{row.accuracy:5.1f}% ± {row.margin:4.1f} of {row.pairs:,} pairs\t{what}")


def _counted(results: Iterable[T], total: int) -> list[T]:
    from tqdm import tqdm

    return list(tqdm(results, total=total, leave=False, disable=None))


def _cell(mean: float | None, margin: float | None) -> str:
    return ("" if mean is None else f"{mean:.1f} ± {margin:.1f}").rjust(14)
