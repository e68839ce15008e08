"""Runs compiled sweeps: on threads or a cluster, with checkpoints, progress and limits."""
