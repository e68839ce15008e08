# One chain of bayesm's rhierMnlRwMixture: mixture.R FOLDER UNITS COMPONENTS DRAWS SEED
# Reads FOLDER/X and FOLDER/y. Writes FOLDER/SEED: the seconds taken, then the draws, one after another.

arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[1]
numbers <- as.integer(arguments[-1])
set.seed(numbers[4])
suppressMessages(library(bayesm))

read_numbers <- function(name) readBin(file.path(folder, name), "double", file.size(file.path(folder, name)) / 8)
y <- matrix(read_numbers("y"), numbers[1])
X <- array(read_numbers("X"), c(numbers[1], 4 * ncol(y), 4))
units <- lapply(seq_len(nrow(y)), function(unit) list(y = y[unit, ] + 1, X = X[unit, , ]))

# Its draws are so correlated that keeping one in ten loses nothing. 2,000 sweeps are warm-up.
mcmc <- list(R = 10 * (numbers[3] + 200), keep = 10, nprint = 0)
time <- system.time(out <- rhierMnlRwMixture(list(p = 4, lgtdata = units), list(ncomp = numbers[2]), mcmc))
kept <- sapply(200 + seq_len(numbers[3]), function(draw) {
  components <- out$nmix$compdraw[[draw]]
  each <- sapply(components, function(one) c(one$mu, solve(tcrossprod(one$rooti))))
  c(rbind(out$nmix$probdraw[draw, ], each), t(out$betadraw[, , draw]))
})
writeBin(c(time[["user.self"]], kept), file.path(folder, numbers[4]))
