"""Text corpora: from the names that a user gives to batches of documents.

`matching/` finds the files and their splits, and `units` cuts them into pieces of work. Together
they make a `corpus`, which `special` samples for special tokens before the long work. `reading`
takes a unit through its files: one of the `filetypes/` parses records, and the `batcher` checks
them and gathers them into batches. `pretokenized` does that for files of ids, with `mask_columns`.
`expressions/` has `--where` and `--template`, and `fields` checks the fields that options name. For
`--chat`, `conversations` recognizes a record's layout, and `messages` puts each message in one
form. `handover` spares workers the Hub requests that the launcher has made.
"""
