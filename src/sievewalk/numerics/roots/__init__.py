"""Root finders as graphs. Each takes the steps of its namesake in SciPy, and so finds the same root, or fails alike."""
