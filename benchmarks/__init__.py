"""Timings and accuracy measurements; see docs/performance.md."""
