"""The speed benchmarks behind `python -m benchmarks`; docs/performance.md has the method."""
