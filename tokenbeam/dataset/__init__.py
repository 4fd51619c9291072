"""Reads and checks a finished dataset.

A split is one stream of tokens, cut into shards. Its index files have a row for each *piece*: a
whole document or, with fixed-length rows, a part of one that links to the next part. reader.py
follows them to one document at a time, and unpack.py to many at once. loader.py makes training
batches from the rows.py of each step, in the order.py of each epoch. verify.py checks a dataset,
with consistency.py for the manifest, checksums.py for any file, and shard_check.py for a shard
against its index. paths.py names a dataset's files, and ownership.py tells them from other
people's. Trainers import this folder and `formats/`, so both keep their imports light.
"""
