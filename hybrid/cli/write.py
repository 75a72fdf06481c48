"""`hybrid fill` and `generate`."""

from hybrid.cli.options import OneModel
from hybrid.cli.streams import Texts, one_line, show, show_result
from hybrid.records import fill_record
from hybrid.requests.writing import FillRequest, GenerateRequest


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
