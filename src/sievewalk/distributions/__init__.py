"""Densities and random variates, as pure functions on nodes."""
