"""Faster ways to the reference's ids, and the three guards that keep them exact.

The engines are `fastokens`, with `fastokens_rules` to say which tokenizers it may take, `splintr`
and `word_cache`. Before one is used it must pass the `probes`. While it runs, `screen` finds
the documents that must go to the reference instead, and `sample` chooses those that both tokenize.
`tokenbeam.tokenizer.engine` puts these together.
"""
