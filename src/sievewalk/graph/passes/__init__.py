"""Analyses of a graph, and rewrites from graph to graph. The primitives of `graph` import none of them."""
