"""The settings of measuring models on plain text, and of comparing objectives."""

from hybrid.requests.reading import CorpusReading
from hybrid.settings import Request, UserPath, option

OBJECTIVES = (
    "mlm",
    "mlm:density=0.4",
    "mlm:masked=1,replaced=0",
    "mlm:density=0.4,masked=1,replaced=0",
    "mlm:unit=span",
    "rtd",
    "clm",
)


class EvaluateRequest(CorpusReading):
    held_out: UserPath | None = option(None, "Use only what this run kept from its corpus.", "Input")
    passages: int = option(100, "How many to cut from the corpus. Four times as many halve the margins.", gt=0)
    seed: int = option(0, "Decides the passages and their blanks.", ge=0)
    quiet: bool = option(False, "Show no progress.")


class CompareRequest(Request):
    objectives: tuple[str, ...] = option(
        OBJECTIVES, "What to compare.", "Training", shown="five kinds of mlm, rtd and clm", flags=("--objective",)
    )
    presets: tuple[str, ...] = option(
        ("encoder-tiny",), "encoder-tiny, encoder-small or encoder-base.", "Training", flags=("--preset",)
    )
    seeds: int = option(3, "Runs of each.", "Training", gt=0)
    steps: int = option(300, "Each run's compute, in steps of plain mlm.", "Training", gt=0)
