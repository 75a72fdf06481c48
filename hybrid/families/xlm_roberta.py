"""XLM-RoBERTa (Conneau et al. 2020): RoBERTa, with a multilingual vocabulary."""

from dataclasses import replace

from hybrid.families import roberta

FAMILY = replace(roberta.FAMILY, model_type="xlm-roberta", architecture="XLMRobertaForMaskedLM")
