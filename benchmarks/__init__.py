"""Whole-process timings of tokenbeam beside its peers. See docs/performance.md."""
