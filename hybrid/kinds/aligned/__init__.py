"""The aligned pairing: an encoder that writes with its own layers and a LoRA."""
