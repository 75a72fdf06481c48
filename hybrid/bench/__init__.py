"""Benchmarks of the whole product. Those of the kernels alone are in `hybrid_kernels.bench`."""
