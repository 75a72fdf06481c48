"""Run by torchrun: the runs that the JSON in the first argument lists, in one start."""

import json
import os
import signal
import sys
from pathlib import Path

import hybrid
from hybrid.training import sources, stream_shares
from hybrid.training.trainer import Trainer

real_step, real_read, real_tokenise = Trainer.step, sources.placed_texts, stream_shares.documents_of
files, rows = [], []  # that this process has read, and has tokenised for a stream
sources.placed_texts = lambda paths, **how: files.extend(path.name for path in paths) or real_read(paths, **how)
stream_shares.documents_of = lambda own, *rest: rows.extend(own) or real_tokenise(own, *rest)

for job in json.loads(sys.argv[1]):
    folder, decoder, stop_at = job.pop("model"), job.pop("decoder"), job.pop("stop_at", None)

    def step(trainer, batch, number, lr, stop_at=stop_at):
        if number == stop_at and os.environ["RANK"] == "1":
            signal.raise_signal(signal.SIGTERM)
        return real_step(trainer, batch, number, lr)

    Trainer.step = step
    files.clear()
    rows.clear()
    model = hybrid.pair(folder, decoder, device="cpu") if decoder else hybrid.load(folder, device="cpu")
    try:
        outcome = {"losses": hybrid.pretrain(model, **job).losses, "files": files, "rows": rows}
        outcome["logprob"] = model.fill("The ___ is.")[0].logprob
    except (SystemExit, hybrid.HybridError) as error:
        outcome = {"stopped": str(error)}
    Path(f"{job['out']}-{os.environ['RANK']}.json").write_text(json.dumps(outcome))
