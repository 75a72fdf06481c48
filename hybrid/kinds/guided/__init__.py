"""The guided pairing: an aligned pairing, which reads both sides of a blank, joined at the logits to a causal model."""
