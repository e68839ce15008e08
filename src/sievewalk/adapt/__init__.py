"""The rules that tune samplers in warm-up, and the windows in which they do it."""
