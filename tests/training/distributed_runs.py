"""Run by torchrun: the runs that the JSON in the first argument lists, in one start."""

import json
import os
import signal
import sys
from pathlib import Path

import hybrid
from hybrid.training.trainer import Trainer

real_step = Trainer.step

for job in json.loads(sys.argv[1]):
    folder, decoder, stop_at = job.pop("model"), job.pop("decoder"), job.pop("stop_at", None)

    def step(trainer, batch, number, lr, stop_at=stop_at):
        if number == stop_at and os.environ["RANK"] == "1":
            signal.raise_signal(signal.SIGTERM)
        return real_step(trainer, batch, number, lr)

    Trainer.step = step
    model = hybrid.pair(folder, decoder, device="cpu") if decoder else hybrid.load(folder, device="cpu")
    try:
        outcome = {"losses": hybrid.pretrain(model, **job).losses}
        outcome["logprob"] = model.fill("The ___ is.")[0].logprob
    except (SystemExit, hybrid.HybridError) as error:
        outcome = {"stopped": str(error)}
    Path(f"{job['out']}-{os.environ['RANK']}.json").write_text(json.dumps(outcome))
