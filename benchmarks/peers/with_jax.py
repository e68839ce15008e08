"""NumPyro, BlackJAX and emcee, all on one density compiled by JAX. Compilation is left out of the timing."""

import math
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.flatten_util import ravel_pytree
from numpyro.distributions import biject_to, constraints
from rows import Row
from scipy import optimize
from timing import Run, cores, duration, excerpt

numpyro.set_host_device_count(cores())
numpyro.enable_x64()

CONSTRAINTS = {
    "real": constraints.real,
    "positive": constraints.positive,
    "simplex": constraints.simplex,
    "ordered": constraints.ordered_vector,
    "positive_ordered": constraints.positive_ordered_vector,
    "covariance": constraints.positive_definite,
}
BLOCK = 1000  # the most draws in one call of compiled code


class Target:
    """A row's posterior, as a density on one unconstrained vector."""

    def __init__(self, row: Row) -> None:
        self.problem, self.transforms, origin = row.build(jnp), {}, {}
        for name, (kind, shape, *bounds) in self.problem.supports.items():
            self.transforms[name] = biject_to(constraints.interval(*bounds) if bounds else CONSTRAINTS[kind])
            origin[name] = np.zeros(self.transforms[name].inverse_shape(shape))
        flat, self.unravel = ravel_pytree(origin)
        self.size = flat.size
        if self.problem.nearly_normal:
            self.slope = jax.jit(jax.value_and_grad(self.energy)).lower(flat).compile()
            self.curvature = jax.jit(jax.hessian(self.energy)).lower(flat).compile()
        else:
            self.height = jax.jit(self.log_density).lower(flat).compile()

    def constrain(self, point: jax.Array) -> dict[str, jax.Array]:
        return {name: self.transforms[name](free) for name, free in self.unravel(point).items()}

    def log_density(self, point: jax.Array) -> jax.Array:
        free, values = self.unravel(point), self.constrain(point)
        jacobians = [
            each.log_abs_det_jacobian(free[name], values[name]) for name, each in self.transforms.items()
        ]
        return self.problem.kernel(**values) + sum(jnp.sum(each) for each in jacobians)

    def energy(self, point: jax.Array) -> jax.Array:
        return -self.log_density(point)

    def starts(self, *shape: int) -> tuple[np.ndarray, np.ndarray]:
        """Starting points and a covariance: the Laplace approximation's, wherever that is a good one."""
        rng = np.random.default_rng(1)
        if not self.problem.nearly_normal:
            trials = rng.uniform(-1, 1, (8 * math.prod(shape), self.size))
            inside = trials[np.isfinite([self.height(each) for each in trials])]
            return inside[: math.prod(shape)].reshape(*shape, self.size), np.eye(self.size)
        options = {"ftol": 1e-14}
        mode = optimize.minimize(
            self.slope, np.zeros(self.size), jac=True, method="L-BFGS-B", options=options
        ).x
        covariance = np.linalg.inv(self.curvature(mode))
        return rng.multivariate_normal(mode, covariance, shape, method="cholesky"), covariance

    def draw(self, advance: Callable[[int], np.ndarray], warmup: int, start: float, seconds: float) -> Run:
        """Warm up, then draw until the time is up. `advance(count)` gives an array (chain, count, entry)."""
        advance(warmup)
        warm, blocks, count = time.perf_counter() - start, [], 16
        while (before := time.perf_counter()) - start < duration(seconds, warm):
            blocks.append(advance(count))
            count = int(np.clip(count * 0.25 / (time.perf_counter() - before), 1, BLOCK))
        run = excerpt([np.concatenate(blocks, axis=1)], before - start, warmup_seconds=warm)
        values = jax.jit(jax.vmap(jax.vmap(self.constrain)))(run.draws)
        columns = [np.reshape(values[name], (*run.draws.shape[:2], -1)) for name in self.transforms]
        return run._replace(draws=np.concatenate(columns, axis=-1))


def on_every_core(target: Target, begin: Callable, step: Callable, shape: tuple, warmup: int, seconds: float):
    """Runs `begin(key, position, covariance) -> state` and `step(state) -> (state, position)` under pmap."""

    def steps(state, count):
        def one(index, carry):
            state, position = step(carry[0])
            return state, carry[1].at[index].set(position)

        return jax.lax.fori_loop(0, count, one, (state, jnp.zeros((BLOCK, *shape, target.size))))

    first, more = jax.pmap(begin, in_axes=(0, 0, None)), jax.pmap(steps, in_axes=(0, None))
    keys = jax.random.split(jax.random.PRNGKey(1), cores())

    def advance(count: int) -> np.ndarray:
        nonlocal state
        state, block = more(state, count)
        return np.moveaxis(np.asarray(block)[:, :count], 1, -2).reshape(-1, count, target.size)

    start = time.perf_counter()
    state = first(keys, np.zeros((cores(), *shape, target.size)), np.eye(target.size))
    advance(1)
    compiling = time.perf_counter() - start
    advance(1)  # in case the state's types have changed, and it must compile again
    start = time.perf_counter()
    state = first(keys, *target.starts(cores(), *shape))
    run = target.draw(advance, warmup, start, seconds)
    return run._replace(facts=run.facts | {"compile_seconds": compiling})


def run_numpyro(row: Row, seconds: float, scratch: Path) -> Run:
    """NUTS, one chain a core. Its metric is the Laplace covariance, or else is learnt: dense if small."""
    target = Target(row)
    known = target.problem.nearly_normal
    warmup, dense = 50 if known else 400, known or target.size <= 20
    initialise, transition = numpyro.infer.hmc.hmc(target.energy)

    def begin(key, position, covariance):
        metric = covariance if dense else jnp.diag(covariance)
        options = {"dense_mass": dense, "inverse_mass_matrix": metric, "adapt_mass_matrix": not known}
        return initialise(position, warmup, rng_key=key, trajectory_length=None, **options)

    def step(state):
        state = transition(state)
        return state, state.z

    return on_every_core(target, begin, step, (), warmup, seconds)


def run_blackjax(row: Row, seconds: float, scratch: Path) -> Run:
    """64 random walks under vmap, with the Laplace covariance."""
    import blackjax

    target, chains = Target(row), max(1, 64 // cores())

    def walk(root):
        return blackjax.additive_step_random_walk.normal_random_walk(target.log_density, root)

    def begin(key, positions, covariance):
        root = 2.38 / np.sqrt(target.size) * jnp.linalg.cholesky(covariance)
        return key, root, jax.vmap(walk(root).init)(positions)

    def step(state):
        key, root, walkers = state
        keys = jax.random.split(key, chains + 1)
        walkers, _ = jax.vmap(walk(root).step)(keys[1:], walkers)
        return (keys[0], root, walkers), walkers.position

    return on_every_core(target, begin, step, (chains,), 50, seconds)


def run_emcee(row: Row, seconds: float, scratch: Path) -> Run:
    """128 vectorised walkers with `DEMove`. The calls that found their starts are not counted against it."""
    import emcee

    target, walkers = Target(row), 128
    batch = jax.jit(jax.vmap(target.log_density))
    for size in (walkers, walkers // 2):
        batch(np.zeros((size, target.size)))
    sampler = emcee.EnsembleSampler(
        walkers,
        target.size,
        lambda points: np.asarray(batch(points)),
        moves=emcee.moves.DEMove(),
        vectorize=True,
    )
    start = time.perf_counter()
    state = emcee.State(target.starts(walkers)[0], random_state=np.random.RandomState(1).get_state())

    def advance(count: int) -> np.ndarray:
        nonlocal state
        sampler.reset()
        state = sampler.run_mcmc(state, count, skip_initial_state_check=True)
        return sampler.get_chain().swapaxes(0, 1)

    run = target.draw(advance, warmup := 50, start, seconds)
    return run._replace(facts=run.facts | {"calls": walkers * (1 + warmup + run.facts["length"])})
