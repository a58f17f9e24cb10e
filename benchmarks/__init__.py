"""Timings against stock PyTorch and other libraries. Run `python -m benchmarks`."""
