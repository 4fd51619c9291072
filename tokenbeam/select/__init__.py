"""Steps that choose and shape what is trained on, between reading and writing.

Most take a batch and return a batch, with what they left out in the ledger: `records` shows a
batch's documents to a function of the user's, and `decontaminate` looks for test items in them.
`dedup` needs all documents at once, so it works in passes over their ids.
"""
