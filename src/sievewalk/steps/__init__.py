"""The moves of a Markov chain: one short file a method, and the few things that they share."""
