"""Tokenizers: finding one, freezing it, and running it exactly and fast.

Finding happens once, where the job is launched. `resolve` takes a name, a path or an object, and
`files` and `configs` read what it stands for. `sentencepiece_models` and `tiktoken_ranks` turn
those two kinds of vocabulary into a `tokenizer.json`, and `settings` keeps the roles and chat
templates. The result is plain data, in `frozen`.

Running happens on each worker. `reference` wraps the libraries that define the right ids. `engine`
gives the same ids by one of the faster `engines`, which share an `interface`. `encode` does that
for a batch of documents. `markers` chooses the tokens that go around each document, and `spelled`
finds text that spells a special token.
"""
