"""Runs chains: finds starts, plans the steps, warms up, and decides when to stop."""
