"""Removes the training documents that hold an item of a benchmark.

At the launcher, `benchmarks` finds the files and `items` reads their fields. `passages` chooses
the texts that stand for each item, and `index` makes them searchable. On a worker, `search` looks
each document up, and `removal` acts on what it finds. Both sides compare `letters`, without case,
spacing and punctuation, and look only at `anchors`: short runs of letters picked by their content.
"""
