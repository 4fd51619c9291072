"""`--where` and `--template`: what is computed from a record's fields.

`condition` turns SQL into a function of one record, out of the operations in `values`. A record is
judged alone, so the result depends on neither its file's type nor its batch. `statistics` tells
when a Parquet row group can hold no match. `template` builds a text, and `recipe` applies both to
what a scan reads. Only `condition` and `statistics` import the SQL parser, which is slow to load.
"""
