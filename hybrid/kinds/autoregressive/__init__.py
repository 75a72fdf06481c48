"""Models with a causal decoder: causal models, seq2seq models, and encoders paired with a cross decoder."""
