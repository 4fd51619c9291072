"""What people do with a finished dataset.

`inspect` takes its figures from stats.py and its documents from trace.py, and report.py lays both
out as a page. stretches.py adds which of a conversation's tokens are trained.
losses.py ranks the sources by what they lost. To show what was removed, removals.py
picks lines of the list, texts.py finds their documents, and pairs.py marks what they share.
compare.py serves `verify`: it tokenizes some of the original documents again.
publish.py uploads a dataset, with the card from card.py, to the Hub through repository.py.
"""
