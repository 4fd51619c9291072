"""The runner that uses all cores of this machine.

`runner` starts processes and has Beam run the pipeline stage by stage. `pool` gives each bundle of
a stage to a process that is free, and `worker` is the other end of its pipes. `docs/local.md` has
the whole picture.
"""
