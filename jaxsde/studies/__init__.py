"""Studies that run a model at several steps on the same Brownian paths."""
