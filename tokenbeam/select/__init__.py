"""Steps that choose and shape what is trained on, between reading and writing.

Each takes a batch and returns a batch, with what it left out in the ledger. `records` shows a
batch's documents to a function of the user's, as dicts.
"""
