"""Tokenizers: finding one, freezing it, and running it exactly and fast."""
