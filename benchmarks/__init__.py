"""Timings beside the peers. Run `python run.py bench`."""
