"""Drift and noise from the conditional moments of increments."""
