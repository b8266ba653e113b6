"""Functions of scalars as GPU kernels, with one thread for each item."""
