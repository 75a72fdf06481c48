"""One transformer for every family, and what networks made of it have in common.

Shapes use the same letters throughout: B rows, L tokens in a row, W width, H heads, D head size, V vocabulary,
K beams; and for a packed batch N documents, S source tokens and T target tokens.
"""
