"""Benchmarks against peers. They need the `oracles` extra."""
