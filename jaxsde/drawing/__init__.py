"""Plots of plain arrays. matplotlib is imported when the first one is drawn."""
