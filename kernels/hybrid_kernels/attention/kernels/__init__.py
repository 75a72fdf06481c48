"""Attention's Triton kernels, each beside the function that launches it. Only the Triton backend imports this."""
