"""`hybrid complete`, `rephrase`, `proofread`, `fill` and `generate`."""

import os
from dataclasses import asdict
from typing import Annotated

import typer

from hybrid.cli.options import Json, OneModel
from hybrid.cli.streams import Texts, one_line, show, show_result
from hybrid.errors import HybridError
from hybrid.records import fill_record
from hybrid.requests.completing import CompleteRequest
from hybrid.requests.proofreading import ProofreadRequest
from hybrid.requests.rephrasing import RephraseRequest
from hybrid.requests.writing import FillRequest, GenerateRequest

AROUND = 30  # the characters that are shown on each side of a slip


def complete(
    texts: Texts,
    request: CompleteRequest,
    model: OneModel,
    after: Annotated[str, typer.Option(help="The text after the caret.", show_default=False)] = "",
) -> None:
    """Print what to insert at a caret that follows the text. --json gives its confidence too."""
    from hybrid.writing import completing

    bundle = model.load()
    for source, found in texts.run(lambda chunk: [completing.complete(bundle, it, after, request) for it in chunk]):
        texts.show(source, asdict(found), one_line(found.text))


def rephrase(
    text: Annotated[str, typer.Argument(help="The text.")],
    request: RephraseRequest,
    model: OneModel,
    words: Annotated[str | None, typer.Argument(help="The word, phrase or clause to say another way.")] = None,
    span: Annotated[tuple[int, int] | None, typer.Option(help="Or its start and end, in characters from 0.")] = None,
    json: Json = False,
) -> None:
    """Print other words for some of a text's, which keep their meaning, best first."""
    asked = words if span is None else span
    if asked is None or (words is not None and span is not None):
        raise HybridError("Say what to rephrase: give either its words, after the text, or --span START END.")
    from hybrid.writing import rephrasing

    fills = rephrasing.rephrase(model.load(), text, asked, request)
    if json:
        show_result(text, fill_record(fills))
    elif fills:
        show("\n".join(each.blanks[0] for each in fills))
    else:
        typer.echo("The model found no other words for these.", err=True)


def proofread(texts: Texts, request: ProofreadRequest, model: OneModel) -> None:
    """Print each slip of a text in its place, with its replacement and the confidence in that."""
    if texts.text and os.path.isfile(texts.text):  # noqa: PTH113 (Path.is_file raises on a long text)
        raise HybridError(f"{texts.text} is a file, and only its name would be proofread. Give it as --file.")
    from hybrid.writing import proofreading

    bundle, count = model.load(), 0
    for source, slips in texts.run(lambda chunk: [proofreading.proofread(bundle, it, request) for it in chunk]):
        count += len(slips)
        if texts.as_json:
            show_result(source, {"slips": [asdict(each) for each in slips]})
            continue
        for slip in slips:
            before, wrong, after = source[: slip.start], source[slip.start : slip.end], source[slip.end :]
            before = before if len(before) <= AROUND else f"…{before[-AROUND:]}"
            after = after if len(after) <= AROUND else f"{after[:AROUND]}…"
            show(one_line(f"{slip.confidence:4.0%}  {before}[{wrong} → {slip.replacement}]{after}"))
    if not (count or texts.as_json):
        typer.echo("No slips found.", err=True)


def fill(texts: Texts, request: FillRequest, model: OneModel) -> None:
    """Fill the blanks (___) of a text. Of several fills, each is shown after its score."""
    from hybrid.writing.request import Draft

    if texts.text is not None:
        Draft.parse(texts.text, request)  # refuse a slip before torch or a model is loaded
    from hybrid.writing import pipeline

    bundle = model.load()
    for source, fills in texts.run(lambda chunk: pipeline.fill(bundle, chunk, request)):
        if texts.as_json:
            show_result(source, fill_record(fills))
            continue
        for each in fills:
            filled = one_line(each.text) if texts.text is None else each.text
            show(
                f"{each.score:7.2f}  {filled}"
                if (request.top or 1) > 1 or request.choices or len(fills) > 1
                else filled
            )


def generate(texts: Texts, request: GenerateRequest, model: OneModel) -> None:
    """Continue a text or, with a T5 or a BART, answer it.

    A pairing samples, with --temperature 0.6, --top-k 30, --top-p 0.95, --repetition-penalty 1.1 and
    --no-repeat-ngram 4. A checkpoint with no settings of its own is greedy.
    """
    from hybrid import inference

    bundle = model.load()
    if request.samples is not None:
        for source, drawn in texts.run(lambda chunk: inference.generate_samples(bundle, chunk, request)):
            texts.show(source, {"texts": drawn}, "\n".join(map(one_line, drawn)))
    elif texts.text is None or texts.as_json:
        for source, written in texts.run(lambda chunk: inference.generate(bundle, chunk, request)):
            texts.show(source, {"text": written}, one_line(written))
    else:
        for piece in inference.stream(bundle, texts.text, request):
            show(piece, end="")
        show("")
