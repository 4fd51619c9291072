"""What people do with a finished dataset.

`inspect` takes its figures from stats.py and its documents from trace.py, and report.py lays both
out as a page. compare.py serves `verify`: it tokenizes some of the original documents again.
publish.py uploads a dataset, with the card from card.py, to the Hub through repository.py.
"""
