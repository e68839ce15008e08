"""Initial value problems as graphs, in which each chain takes its own steps."""
