"""Everything that leans on parts of Beam which are not public. Look here first after an upgrade.

`bundles` takes bundles of work out of `FnApiRunner` and runs them elsewhere, and `probe` finds out
whether that works on the installed Beam. `dask` and `notebook` mend Beam where it falls short,
`flags` lists its options, and `objects` keeps our values on its objects and undoes its wrapping of
errors.
"""
