"""The writing half of a job: from batches of tokens to shuffled shards and a manifest.

A `job` is settled first. Then `collect` gives each document a key, and holds them in a `buffer`
until they fill one of the `parts`: files sorted by key, by which `resume` knows finished units. The
`plan` is made from their summaries, and goes through the passes of the `schedule`: `sample` applies
a budget, `rewrite` merges parts, and `cuts` measures the `buckets` (ranges of keys that fit in
memory) as `packing` lays them out. `finish` has the `shards` written into the `output` folder, and
ends with the `lists` of what was left out, and the manifest that `describe` makes.
"""
