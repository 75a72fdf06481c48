"""The flags that `hybrid pretrain` and `hybrid finetune` share. Each is None unless it is given."""

from typing import Annotated

from hybrid.cli.options import option

Steps = Annotated[int | None, option("Training", "Train for this many steps.")]
Minutes = Annotated[float | None, option("Training", "Or for about this long.")]
BatchTokens = Annotated[int | None, option("Training", "Tokens in a step, over all processes.")]
Optimizer = Annotated[str | None, option("Training", "adamw or scaled-adamw.")]
Lr = Annotated[float | None, option("Training", "The peak learning rate.")]
Betas = Annotated[tuple[float, float] | None, option("Training", "Adam's two decay rates.")]
WeightDecay = Annotated[float | None, option("Training", "For matrices only.")]
Clip = Annotated[float | None, option("Training", "The largest gradient norm; 0 for any.")]
Warmup = Annotated[int | None, option("Training", "Steps over which the learning rate rises.")]
Decay = Annotated[float | None, option("Training", "The last share of the run, over which it falls.")]
Seed = Annotated[int | None, option("Training", "Decides the order, dropout and all else that is drawn.")]
Device = Annotated[str | None, option("Hardware", "auto, cpu or cuda.")]
Dtype = Annotated[str | None, option("Hardware", "auto, float32, bfloat16 or float16.")]
Backend = Annotated[str | None, option("Hardware", "auto, triton, sdpa or reference.")]
MicroBatch = Annotated[int | None, option("Hardware", "Tokens in one pass. Lower it to save memory.")]
ActivationCheckpointing = Annotated[
    bool | None, option("Hardware", "Recompute activations to save memory.", "--activation-checkpointing")
]
Compile = Annotated[bool | None, option("Hardware", "torch.compile; on by default on a GPU.")]
Parallel = Annotated[str | None, option("Hardware", "Under torchrun: ddp (the default) or fsdp.")]
SaveEvery = Annotated[int | None, option("Reports", "Steps between checkpoints; by default, minutes.")]
EvalEvery = Annotated[int | None, option("Reports", "Steps between held-out measurements.")]
Tensorboard = Annotated[bool | None, option("Reports", "Log to TensorBoard too.", "--tensorboard")]
Quiet = Annotated[bool | None, option("Reports", "Show no progress.", "--quiet")]
