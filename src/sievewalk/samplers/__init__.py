"""One file for each Markov method. None of them tunes itself."""
