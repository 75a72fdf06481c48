"""mT5 (Xue et al. 2021): T5 v1.1, in 101 languages. Its output layer never scales what it reads."""

from dataclasses import replace

from hybrid.families import t5

FAMILY = replace(
    t5.FAMILY,
    model_type="mt5",
    architecture="MT5ForConditionalGeneration",
    encoder_architecture="MT5EncoderModel",
    decoder=t5.decoder_settings,
)
