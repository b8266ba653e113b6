"""Simulation of ensembles. `simulate` is the entry point, and `loop` holds the time loop."""
