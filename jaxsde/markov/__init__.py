"""Markov jump processes, given by their rates: propagation, equilibrium, passage and spectra."""
