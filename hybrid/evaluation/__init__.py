"""Measures of how well a model writes."""
