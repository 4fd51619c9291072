"""Finished datasets as the input of a job: one to convert, or several to mix.

`make` opens the datasets, works out each one's `shares`, and cuts them into units. The result is a
`blend`, whose units are read as batches of tokens once its `passes` have checked the shards and
chosen the documents that fill each share. A mix that is deduplicated is read whole, and `weigh`
meets its weights afterwards.
"""
