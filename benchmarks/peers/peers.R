# One chain of a peer: peers.R FUNCTION FOLDER DRAWS SEED
# Reads FOLDER/*.data. Writes FOLDER/SEED.draws: the seconds taken, then the draws, one after another.

arguments <- commandArgs(trailingOnly = TRUE)
folder <- arguments[2]
draws <- as.integer(arguments[3])
seed <- as.integer(arguments[4])
set.seed(seed)
suppressMessages(library(if (startsWith(arguments[1], "jags")) "rjags" else "bayesm", character.only = TRUE))

read_array <- function(name) {
  path <- file.path(folder, paste0(name, ".data"))
  numbers <- readBin(path, "double", file.size(path) / 8)
  header <- seq_len(1 + numbers[1])
  if (numbers[1] == 1) numbers[-header] else array(numbers[-header], numbers[header[-1]])
}

timed <- function(call) {
  seconds <<- system.time(result <- call)[["elapsed"]]
  result
}

bayesm_regression <- function() {
  data <- list(y = read_array("y"), X = cbind(1, read_array("x")))
  prior <- list(A = diag(2) / 25, nu = -1, ssq = 0)  # flat in sigma
  out <- timed(runiregGibbs(data, prior, list(R = draws + 20, nprint = 0)))
  cbind(out$betadraw, sqrt(out$sigmasqdraw))[-(1:20), ]
}

bayesm_logit <- function() {
  X <- read_array("X")
  both <- matrix(0, 2 * nrow(X), ncol(X))
  both[c(FALSE, TRUE), ] <- X
  data <- list(y = read_array("y") + 1, X = both, p = 2)
  out <- timed(rmnlIndepMetrop(data, list(A = diag(ncol(X)) / 25), list(R = draws + 20, nu = 30, nprint = 0)))
  out$betadraw[-(1:20), ]
}

bayesm_multinomial_logit <- function() {
  X <- read_array("X")
  y <- read_array("y")
  units <- lapply(seq_len(nrow(y)), function(unit) list(y = y[unit, ] + 1, X = X[unit, , ]))
  # Its draws are so correlated that keeping one in five loses nothing. 500 sweeps are warm-up.
  mcmc <- list(R = 5 * (draws + 100), keep = 5, nprint = 0)
  out <- timed(rhierMnlRwMixture(list(p = 4, lgtdata = units), list(ncomp = 1), mcmc))
  t(sapply(100 + seq_len(draws), function(draw) {
    population <- out$nmix$compdraw[[draw]][[1]]
    c(t(out$betadraw[, , draw]), population$mu, solve(tcrossprod(population$rooti)))
  }))
}

jags <- function(text, data, names) {
  load.module("glm")
  start <- list(.RNG.name = "base::Mersenne-Twister", .RNG.seed = seed + 1)
  model <- jags.model(textConnection(text), sapply(data, read_array, simplify = FALSE), start, n.adapt = 0)
  out <- timed({
    adapt(model, 200, end.adaptation = TRUE, progress.bar = "none")
    jags.samples(model, names, draws, progress.bar = "none")
  })
  do.call(cbind, lapply(out[names], function(each) t(matrix(each, ncol = draws))))
}

jags_regression <- function() jags("model {
  for (i in 1:length(y)) { y[i] ~ dnorm(alpha + beta * x[i], 1 / sigma^2) }
  alpha ~ dnorm(0, 0.04); beta ~ dnorm(0, 0.04); sigma ~ dunif(0, 3)
}", c("x", "y"), c("alpha", "beta", "sigma"))

jags_binomial <- function() jags("model {
  for (i in 1:length(trials)) { successes[i] ~ dbin(ilogit(theta[i]), trials[i]); theta[i] ~ dnorm(mu, 1 / tau^2) }
  mu ~ dnorm(0, 0.04); tau ~ dnorm(0, 1) T(0,)
}", c("trials", "successes"), c("theta", "mu", "tau"))

kept <- get(arguments[1])()
writeBin(c(seconds, t(kept)), file.path(folder, paste0(seed, ".draws")))
