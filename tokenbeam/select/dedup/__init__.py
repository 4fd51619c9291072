"""Finds exact and near duplicates among any number of documents, in bounded memory.

Each document gets a card: its rank, a hash of its ids and, for near duplicates, one of the
`signatures`. The passes of `search` find each document's partner, and talk through files in the
`exchange`. They take their documents in chunks from one of two places: the `parts` of a job that is
writing a dataset, or the `spool` of the `Deduplicate` transform.
"""
