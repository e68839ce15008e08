"""The density that chains move on, its conditionals, and the structure that its graph shows."""
