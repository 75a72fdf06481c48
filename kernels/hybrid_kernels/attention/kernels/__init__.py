"""Attention's Triton kernels, each beside the function that launches it. Only the Triton backend imports this.

A `triton.jit` function annotates only its compile-time arguments: there an annotation changes what is compiled.
"""
