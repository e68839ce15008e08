"""From a model to a fit: analyse, explore, adapt, draw, check."""
