"""Conversations to ids and masks.

template.py renders a `Conversation` as transformers does, and with the help of tracing.py notes
which message each stretch of the text came from. turns.py trims the assistant's stretches to what
a model must say. guard.py keeps special-token text in messages as text, offsets.py finds the tokens
of a stretch, and encode.py does all of this for a list of conversations. batch.py is the way in: it
turns a batch of documents into one of tokens, and loads the rest only when that is needed.
"""
