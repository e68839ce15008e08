"""Regressions from a formula and a table: a layer over `Model` and `sample`."""
