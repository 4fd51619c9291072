"""The command line and its jobs: parse options, compose transforms, launch."""
