"""Draws from any density known up to a constant."""
