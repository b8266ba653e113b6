"""The data that every analysis call takes: samples, their times and their gaps."""
