"""`hybrid corrupt`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from hybrid.cli.streams import Texts, printable, show_json, with_columns
from hybrid.errors import HybridError

if TYPE_CHECKING:
    from hybrid.objectives.preview import Piece, Preview

COLOURS = {"hidden": "green", "blank": "magenta", "replaced": "red", "unchanged": "yellow", "marker": "bright_black"}
LONGEST = 4096  # tokens, when no model sets a limit
LONGEST_TEXT = 250_000  # characters, so that a huge text is refused before it is tokenised
OBJECTIVE = (
    "mlm, span, phrases, blanks, bart, prefix, ul2, clm or rtd; with settings, as in mlm:density=0.3; or a TOML file. "
    "By default the model's own, or span."
)


def corrupt(
    texts: Texts,
    objective: Annotated[str | None, typer.Option(help=OBJECTIVE)] = None,
    seed: Annotated[int, typer.Option(help="Another seed hides other parts.")] = 0,
    model: Annotated[str | None, typer.Option(help="Use this model's tokens. With none, each word is a token.")] = None,
) -> None:
    """Show what a model would see of a text in training, and what it would predict."""
    from hybrid.objectives import build_objective, format_for
    from hybrid.objectives.preview import preview
    from hybrid.storage import load_bundle
    from hybrid.text.words import word_tokenizer

    own = None if model is None else load_bundle(model).format

    def one(text: str) -> Preview:
        if len(text) > LONGEST_TEXT:
            raise HybridError(f"The text has {len(text):,} characters. Shorten it to {LONGEST_TEXT:,} or fewer.")
        spec = objective or "span"
        letters = hasattr(build_objective(spec), "teaches")  # such an objective may make words that the text lacks
        return preview(text, own or format_for(spec, word_tokenizer(text, letters), LONGEST), objective, seed)

    for source, shown in texts.run(lambda chunk: [one(each) for each in chunk]):
        if texts.as_json:
            sides = {"source": shown.source, "target": shown.target}
            record = {side: [piece._asdict() for piece in pieces] for side, pieces in sides.items()}
            show_json(with_columns(source, record))
        else:
            _show(shown)


def _show(shown: Preview) -> None:
    from hybrid.objectives import Mlm, Rtd

    scattered = isinstance(shown.objective, Mlm | Rtd)
    target = " | ".join(_paint([piece]) for piece in shown.target) if scattered else _paint(shown.target)
    typer.echo(f"sees      {_paint(shown.source) or 'the tokens before each one'}")
    typer.echo(f"predicts  {target}")
    if isinstance(shown.objective, Rtd):
        typer.echo("That is the generator. The encoder reads its guesses, and says of every token if it was replaced.")


def _paint(pieces: list[Piece]) -> str:
    """A special token is set off by a space, as it spells none of its own."""
    painted = ""
    for text, label in pieces:
        spaced = f" {text}" if label in ("blank", "marker") else text
        spaced = printable(spaced if painted else spaced.lstrip(" "))
        painted += typer.style(spaced, fg=COLOURS[label]) if label in COLOURS else spaced
    return painted
