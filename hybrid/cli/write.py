"""`hybrid fill` and `generate`."""

from typing import Annotated, Any

import hybrid
from hybrid.cli.options import (
    OWN,
    Backend,
    Column,
    Device,
    Dtype,
    Encoding,
    File,
    Json,
    ModelName,
    Quantize,
    SkipBroken,
    Text,
    option,
)
from hybrid.cli.streams import Texts, one_line, show, show_result
from hybrid.records import fill_record
from hybrid.requests.writing import FillRequest, GenerateRequest
from hybrid.runtime.precisions import check_precision
from hybrid.writing.request import Draft

Beams = Annotated[
    int | None, option("Search", "The width of the beam search.", default="4 to 8 for a fill, or the model's own")
]
Rescore = Annotated[bool | None, option("Search", "Whether a pairing ranks the best fills anew.", default="rescore")]
Seed = Annotated[int | None, option("Sampling", "Makes a sample repeatable.", default="a new one each time")]
MinTokens = Annotated[
    int | None, option("Search", "The fewest tokens to write.", default="1 for a fill, or the model's own")
]
MaxTokens = Annotated[
    int | None, option("Search", "The most tokens to write.", default="12 to 48 for a fill; the model's own, or 60")
]


def fill(
    text: Text = None,
    file: File = None,
    column: Column = None,
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    length: Annotated[
        list[str] | None,
        option("Search", "word, phrase, sentence, or words as in 3-5. Once for all blanks or for each; '' is free."),
    ] = None,
    top: Annotated[
        int | None, option("Search", "Show this many fills, each after its log-probability.", default="1")
    ] = None,
    beams: Beams = None,
    rescore: Rescore = None,
    min_tokens: MinTokens = None,
    max_tokens: MaxTokens = None,
    blank: Annotated[str | None, option("Search", "What marks a blank.", default="___")] = None,
    markers: Annotated[bool, option("Search", "Read {went|has gone} and ___(sentence) as blanks.")] = False,
    window: Annotated[int | None, option("Search", "Read this many characters on each side of a blank.")] = None,
    choices: Annotated[
        list[str] | None, option("Search", "Rank only these, as in 'went|has gone'. Once for each blank; '' is free.")
    ] = None,
    temperature: Annotated[float | None, option("Sampling", "Above 0, the fills are drawn.", default="0")] = None,
    seed: Seed = None,
    model: ModelName = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = "auto",
) -> None:
    """Fill the blanks (___) of a text."""
    texts = Texts(text, file, column, encoding, skip_broken, json)
    settings: dict[str, Any] = {"top": top, "beams": beams, "blank": blank, "rescore": rescore}
    settings |= {"min_tokens": min_tokens, "max_tokens": max_tokens, "temperature": temperature, "seed": seed}
    settings |= {"markers": markers, "window": window}
    settings["length"] = length[0] if length and len(length) == 1 else length or None
    lists = [each.split("|") if each else None for each in choices] if choices else None
    # Slips are refused before torch or a model is loaded.
    request = FillRequest.of(choices=lists, **settings)
    if text is not None:
        Draft.parse(text, request)
    check_precision(dtype, quantize)

    loaded = hybrid.load(model, device, dtype, backend, quantize)
    for source, fills in texts.run(lambda chunk: loaded.fill(chunk, choices=lists, **settings)):
        if json:
            show_result(source, fill_record(fills))
        else:
            for each in fills:
                filled = one_line(each.text) if text is None else each.text
                show(f"{each.score:7.2f}  {filled}" if (top or 1) > 1 or choices or len(fills) > 1 else filled)


def generate(
    text: Text = None,
    file: File = None,
    column: Column = None,
    encoding: Encoding = None,
    skip_broken: SkipBroken = False,
    json: Json = False,
    max_tokens: MaxTokens = None,
    min_tokens: MinTokens = None,
    mode: Annotated[str | None, option("Search", "continue or answer.", default=OWN)] = None,
    stop: Annotated[list[str] | None, option("Search", "Stop before this string. May be repeated.")] = None,
    beams: Beams = None,
    length_penalty: Annotated[float | None, option("Search", "Higher favours longer beams.", default=OWN)] = None,
    temperature: Annotated[float | None, option("Sampling", "0 is greedy.", default=OWN)] = None,
    top_k: Annotated[int | None, option("Sampling", "Sample from this many tokens; 0 for all.", default=OWN)] = None,
    top_p: Annotated[
        float | None, option("Sampling", "Sample from this share of the probability.", default=OWN)
    ] = None,
    repetition_penalty: Annotated[
        float | None, option("Sampling", "Above 1 discourages repeated tokens.", default=OWN)
    ] = None,
    no_repeat_ngram: Annotated[
        int | None, option("Sampling", "Never repeat a run of this many tokens.", default=OWN)
    ] = None,
    seed: Seed = None,
    samples: Annotated[int | None, option("Sampling", "Write this many for each text.", default="1")] = None,
    model: ModelName = None,
    device: Device = "auto",
    dtype: Dtype = "auto",
    backend: Backend = "auto",
    quantize: Quantize = "auto",
) -> None:
    """Continue a text or, with a T5 or a BART, answer it.

    A pairing samples, with --temperature 0.6, --top-k 30, --top-p 0.95, --repetition-penalty 1.1 and
    --no-repeat-ngram 4. A checkpoint with no settings of its own is greedy.
    """
    texts = Texts(text, file, column, encoding, skip_broken, json)
    settings: dict[str, Any] = {
        "max_tokens": max_tokens,
        "min_tokens": min_tokens,
        "mode": mode,
        "stop": stop or None,
        "beams": beams,
        "length_penalty": length_penalty,
        "temperature": temperature,
        "top_k": top_k,
        "top_p": top_p,
        "repetition_penalty": repetition_penalty,
        "no_repeat_ngram": no_repeat_ngram,
        "seed": seed,
    }
    GenerateRequest.of(**settings)
    check_precision(dtype, quantize)
    loaded = hybrid.load(model, device, dtype, backend, quantize)
    if text is not None and not json and samples is None:
        for piece in loaded.stream(text, **settings):
            show(piece, end="")
        return show("")
    for source, written in texts.run(lambda chunk: loaded.generate(chunk, samples=samples, **settings)):
        if json:
            show_result(source, {"text" if samples is None else "texts": written})
        elif samples is not None:
            show("\n".join(map(one_line, written)))
        else:
            show(one_line(written))
