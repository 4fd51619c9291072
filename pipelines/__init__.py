"""The jobs, each a plain function in the module of its name.

`keywords` declares every option once, and `request` checks a call against it and turns the options
into the core's types. `loading` finds the corpus and the tokenizer that they name. `writing` is
what `tokenize`, `convert` and `mix` share. Beside its function, each job's module has a `run`,
whose fuller outcome the command line in `cli/` prints. `runners/` decides where a pipeline runs.
"""
