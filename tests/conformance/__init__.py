"""Reads each format back with its trainer's own reader. `make conformance` runs this."""
