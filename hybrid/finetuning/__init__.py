"""Fine-tuning, and predicting with the result.

Each task is a module, listed in `predicting.TASKS`, with:

    INPUTS, OUTPUTS            the columns that it reads
    row(record)                a checked LabeledRow, or Broken
    adapt(bundle, rows, ...)   the model to train, made from a copy of the user's
    examples(reader, row)      what the network learns from a row
    predict(reader, inputs)    a result for each input; seq2seq takes a GenerateRequest too
    measure(reader, rows)      its metrics from 0 to 100, led by the one that picks the best checkpoint
"""

from hybrid.finetuning.answer import Answer
from hybrid.finetuning.classify import Label
from hybrid.finetuning.finetuning import finetune
from hybrid.finetuning.predicting import Predictor, predict
from hybrid.finetuning.tag import TextSpan

__all__ = ["Answer", "Label", "Predictor", "TextSpan", "finetune", "predict"]
