"""Conversations to ids and masks.

template.py renders a `Conversation` as transformers does, and with the help of tracing.py notes
which message each stretch of the text came from. turns.py trims the assistant's stretches to what
a model must say. guard.py keeps special-token text in messages as text, offsets.py finds the tokens
of a stretch, and encode.py does all of this for a batch.
"""
