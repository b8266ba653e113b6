"""Likelihoods of a record under a model, and the search for their maximum."""
