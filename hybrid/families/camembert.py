"""CamemBERT (Martin et al. 2020): RoBERTa, in French."""

from dataclasses import replace

from hybrid.families import roberta

FAMILY = replace(roberta.FAMILY, model_type="camembert", architecture="CamembertForMaskedLM")
