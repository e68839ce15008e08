"""Graph to machine code."""
