"""Turns the paths, globs and Hub addresses that a user gives into a list of source files.

match.py runs the steps. listing.py makes an `Entry` (entries.py) of everything that an input
matches, with hub.py and cards.py for datasets that describe themselves. outputs.py, tables.py and
sift.py give a reason to each entry that is not to be read, and splits.py gives the others their
splits. Those become the sources, and passed.py names the rest. names.py and addresses.py answer
small questions for all of them.
"""
