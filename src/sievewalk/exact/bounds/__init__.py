"""Proved bounds on a graph's values over boxes, many boxes at a time, in NumPy."""
