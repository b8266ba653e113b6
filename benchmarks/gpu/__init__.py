"""Checks results on a GPU, then times each beside its peers."""
