"""The settings of pretraining and of fine-tuning."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from hybrid.errors import HybridError
from hybrid.flags import setting
from hybrid.requests.models import Dtype
from hybrid.requests.reading import CorpusReading, FileReading, as_paths
from hybrid.settings import Request, option

LENGTHS = ("steps", "minutes", "epochs")
SHORTEST_MAX_LENGTH = 4  # any longer document can then be cut into parts of at least two tokens
OBJECTIVES = (
    "mlm, span, phrases, blanks, bart, prefix, clm, rtd, ul2; or gaps, typing, rewording or slips, which train one "
    "operation's heads"
)
BY_MODEL = "what suits the model"

Beta = Annotated[float, Field(ge=0, lt=1)]
Keep = Literal["start", "end"]
Train = Literal["all", "decoder", "lora"]


class Training(Request):
    """What pretraining and fine-tuning share. A run may resume with other values under Hardware and Reports."""

    steps: int | None = option(None, "Train for this many steps.", "Training", gt=0)
    minutes: float | None = option(None, "Or for about this long, with evaluating and saving.", "Training", gt=0)
    epochs: float | None = option(None, "Or for this many passes.", "Training", shown="1", gt=0)
    train: Train = option("all", "Which weights. decoder freezes the encoder.", "Training", shown="all, or an adapter")
    lora_rank: int = option(8, "The rank of a LoRA.", "Training", gt=0)
    batch_tokens: int = option(
        2048, "Tokens in a step, on average, over all processes.", "Training", shown=BY_MODEL, ge=SHORTEST_MAX_LENGTH
    )
    optimizer: Literal["adamw", "scaled-adamw"] = option(
        "adamw", "scaled-adamw scales each tensor's update by its RMS, so that a T5 trains from scratch.", "Training"
    )
    lr: float = option(1e-4, "The peak learning rate.", "Training", shown=BY_MODEL, gt=0)
    betas: tuple[Beta, Beta] = option((0.9, 0.98), "Adam's two decay rates.", "Training")
    weight_decay: float = option(0.0, "For matrices only.", "Training", ge=0)
    clip: float = option(1.0, "The largest gradient norm; 0 for any.", "Training", ge=0)
    warmup: int | None = option(
        None, "Steps over which the learning rate rises.", "Training", shown="a tenth of the run, up to 2,000", ge=0
    )
    decay: float = option(0.5, "The last share of the run, over which it falls linearly.", "Training", ge=0, le=1)
    dropout: float | None = option(
        None, "One rate for all of the model's dropout.", "Training", shown="its own", ge=0, lt=1
    )
    seed: int = option(0, "Decides the order, dropout and all else that is drawn.", "Training", ge=0)

    micro_batch: int = option(
        4096,
        "Tokens in one pass; a guided pairing on a CPU takes 400. It halves when a GPU runs out of memory.",
        "Hardware",
        gt=0,
    )
    dtype: Dtype = option("auto", "The precision of the passes. The weights that train stay in float32.", "Hardware")
    compile: bool | None = option(
        None, "Use torch.compile and CUDA graphs.", "Hardware", shown="on a GPU that runs the Triton kernels"
    )
    activation_checkpointing: bool = option(False, "Recompute activations to save memory.", "Hardware")
    parallel: Literal["ddp", "fsdp"] = option("ddp", "How the processes of torchrun share the work.", "Hardware")

    save_every: int | None = option(None, "Steps between checkpoints.", "Reports", shown="every two minutes", gt=0)
    eval_every: int | None = option(
        None, "Steps between held-out measurements.", "Reports", shown="a tenth of the run", gt=0
    )
    callbacks: tuple[Callable[[dict[str, Any]], object], ...] = option(
        (), "Functions that follow the run, and may stop it.", "Reports", flags=()
    )
    tensorboard: bool = option(False, "Log to TensorBoard too.", "Reports")
    quiet: bool = option(False, "Show no progress.", "Reports")

    @model_validator(mode="after")
    def _has_one_length(self) -> Self:
        if len(given := [name for name in LENGTHS if getattr(self, name) is not None]) > 1:
            raise HybridError(f"{' and '.join(given)} each set the length of the run. Give one of them.")
        return self


class PretrainRequest(Training, CorpusReading):
    """`training.settings.choose` adapts the defaults here to the model at hand."""

    train: Literal[Train, "prefix"] = option(  # type: ignore[assignment]
        "all",
        "Which weights. decoder freezes the encoder. prefix teaches a guided pairing gaps or rewording from a table.",
        "Training",
        shown="all, or an adapter",
    )
    objective: str | Mapping[str, Any] | Callable[..., Any] | None = option(
        None, f"What is hidden and predicted: {OBJECTIVES}.", "Training", shown="the model's own"
    )
    rehearsal: float = option(
        0.0,
        "How strongly a guided pairing's causal half is held to how it wrote everyday English; 0 for not at all.",
        "Training",
        shown="2 where its LoRA trains",
        ge=0,
    )
    max_length: int = option(
        256, "Split texts into documents of at most this many tokens.", "Input", shown=BY_MODEL, ge=SHORTEST_MAX_LENGTH
    )
    layout: bool = option(
        True, "Parse Markdown, HTML and subtitles, cut between blocks or sentences, and hold out whole files.", "Input"
    )
    weights: tuple[Annotated[float, Field(gt=0)], ...] = option(
        (),
        "Mix the corpora, with one weight for each: their shares of the tokens.",
        "Input",
        shown="each text once an epoch",
        flags=("--weight", "--weights"),
    )
    eval_corpus: Any = option(
        None, "Held-out text, in place of up to 5% of the corpus.", "Input", read=as_paths, flag_help="May be repeated."
    )
    eval_tokens: int = option(
        8192, "The most tokens to hold out; 0 for none.", "Input", shown="four steps' worth, up to 100,000", ge=0
    )
    stream: bool = option(False, "Read the corpus as it is needed, with no cache.", "Input")
    shuffle: bool = option(True, "Shuffle a stream of files, or of rows in memory.", "Input")
    prompts: tuple[str, ...] = option(
        (), "Texts with blanks to fill at each measurement.", "Reports", flags=("--prompt", "--prompts")
    )

    @model_validator(mode="after")
    def _suits_its_stream(self) -> Self:
        if self.stream and self.epochs is not None:
            raise HybridError("A stream's length isn't known ahead, so it has no epochs. Give steps or minutes.")
        if not (self.stream or self.shuffle):
            raise HybridError("A cached corpus is always shuffled. To read it in its own order, stream it.")
        return self


def _column(role: str, note: str = "") -> Any:
    return option(None, f"The column to read as {role}{note}.", "Columns", shown=role)


class FinetuneRequest(Training, FileReading):
    task: Literal["classify", "tag", "answer", "seq2seq", "embed"] = option(..., "What to tune the model for.", "Task")
    regression: bool | None = option(None, "Whether labels are amounts.", "Task", shown="if some aren't whole numbers")
    eval_data: Any = option(
        None, "Held-out rows, in place of a split.", "Task", read=as_paths, flag_help="May be repeated."
    )
    held_out: float | None = option(
        None, "The share of rows to hold out.", "Task", shown="a tenth, up to 1,000 rows; 100 for seq2seq", ge=0, lt=1
    )
    max_length: int | None = option(
        None, "The most tokens to read at once.", "Task", shown="the model's own", ge=SHORTEST_MAX_LENGTH
    )
    keep: Keep | None = option(None, "Cut a longer text, and keep this part.", "Task", shown="refuse it")
    epochs: float | None = option(None, "Or for this many passes.", "Training", shown="3, and at least 100 steps", gt=0)

    text_column: str | None = _column("text")
    text_pair_column: str | None = _column("text_pair")
    label_column: str | None = _column("label")
    tokens_column: str | None = _column("tokens", "; in a CoNLL file, its number")
    tags_column: str | None = _column("tags", "; in a CoNLL file, its number")
    question_column: str | None = _column("question")
    context_column: str | None = _column("context")
    answers_column: str | None = _column("answers")
    source_column: str | None = _column("source")
    target_column: str | None = _column("target")

    @model_validator(mode="after")
    def _suits_its_task(self) -> Self:
        if self.held_out is not None and self.eval_data is not None:
            raise HybridError("eval_data takes the place of a held_out split. Give one of them.")
        if self.regression is not None and self.task != "classify":
            raise HybridError(f"regression is a setting of classify. Leave it out for {self.task}.")
        return self

    def columns(self, roles: Sequence[str]) -> dict[str, str]:
        """The column that holds each of the task's `roles`."""
        named = {name.removesuffix("_column"): value for name, value in self if name.endswith("_column")}
        for role in sorted(role for role, column in named.items() if column and role not in roles):
            flags = ", ".join(setting(f"{each}_column") for each in roles)
            raise HybridError(f"{self.task} reads no {role}. Name its columns with {flags}.")
        return {role: named[role] or role for role in roles}
