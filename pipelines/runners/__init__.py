"""Runs a job's pipeline, wherever Beam's options say.

A job speaks to launcher.py alone, which chooses the runner without importing Beam. local.py runs a
pipeline on this machine. dataflow.py submits one, with the wheel from wheel.py and the worker
counts from sizing.py, and watch.py follows it. launch.py has what they share, and runs a pipeline
on Dask or on any other runner.
"""
