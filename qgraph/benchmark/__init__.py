"""Benchmarks: query patterns, folders, the sampler and the metrics."""
