"""Fine-tuning, and predicting with the result.

Each task is a module, listed in `predicting.TASKS`, with:

    INPUTS, OUTPUTS            the columns that it reads
    row(record)                a checked Row, or Broken
    adapt(bundle, rows, ...)   the model to train, made from a copy of the user's
    examples(reader, row)      what the network learns from a row
    predict(reader, inputs)    a result for each input
    measure(reader, rows)      its metrics from 0 to 100, led by the one that picks the best checkpoint
"""

from hybrid.tasks.tuning.answer import Answer
from hybrid.tasks.tuning.classify import Label
from hybrid.tasks.tuning.finetuning import finetune
from hybrid.tasks.tuning.predicting import Predictor, predict
from hybrid.tasks.tuning.tag import Span

__all__ = ["Answer", "Label", "Predictor", "Span", "finetune", "predict"]
