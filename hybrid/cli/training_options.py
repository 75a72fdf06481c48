"""The flags that `hybrid pretrain` and `hybrid finetune` share. Each is None unless it is given."""

from typing import Annotated

from hybrid.cli.options import OWN, option

BY_MODEL = "what suits the model"

Dropout = Annotated[float | None, option("Model", "One rate for all of its dropout.", default=OWN)]
LoraRank = Annotated[int | None, option("Model", "The rank for --train lora.", default="8")]
Steps = Annotated[int | None, option("Training", "Train for this many steps.")]
Minutes = Annotated[float | None, option("Training", "Or for about this long.")]
BatchTokens = Annotated[int | None, option("Training", "Tokens in a step, over all processes.", default=BY_MODEL)]
Optimizer = Annotated[str | None, option("Training", "adamw or scaled-adamw.", default="adamw")]
Lr = Annotated[float | None, option("Training", "The peak learning rate.", default=BY_MODEL)]
Betas = Annotated[tuple[float, float] | None, option("Training", "Adam's two decay rates.", default="0.9 0.98")]
WeightDecay = Annotated[float | None, option("Training", "For matrices only.", default="0.0")]
Clip = Annotated[float | None, option("Training", "The largest gradient norm; 0 for any.", default="1.0")]
Warmup = Annotated[
    int | None, option("Training", "Steps over which the learning rate rises.", default="a tenth of the run")
]
Decay = Annotated[float | None, option("Training", "The last share of the run, over which it falls.", default="0.5")]
Seed = Annotated[int | None, option("Training", "Decides the order, dropout and all else that is drawn.", default="0")]
Device = Annotated[str | None, option("Hardware", "auto, cpu or cuda.", default="auto")]
Dtype = Annotated[str | None, option("Hardware", "auto, float32, bfloat16 or float16.", default="auto")]
Backend = Annotated[str | None, option("Hardware", "auto, triton, sdpa or reference.", default="auto")]
MicroBatch = Annotated[int | None, option("Hardware", "Tokens in one pass. Lower it to save memory.", default="4096")]
ActivationCheckpointing = Annotated[
    bool | None, option("Hardware", "Recompute activations to save memory.", "--activation-checkpointing")
]
Compile = Annotated[bool | None, option("Hardware", "Use torch.compile.", default="on a GPU")]
Parallel = Annotated[str | None, option("Hardware", "Under torchrun: ddp or fsdp.", default="ddp")]
SaveEvery = Annotated[int | None, option("Reports", "Steps between checkpoints.", default="every two minutes")]
EvalEvery = Annotated[
    int | None, option("Reports", "Steps between held-out measurements.", default="a tenth of the run")
]
Tensorboard = Annotated[bool | None, option("Reports", "Log to TensorBoard too.", "--tensorboard")]
Quiet = Annotated[bool | None, option("Reports", "Show no progress.", "--quiet")]
