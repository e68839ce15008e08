"""The regression as a NumPyro user would write it: numpyro_script.py DATA.csv [DRAWS.npy]"""

import sys

import jax
import numpy as np
import numpyro
from numpyro.distributions import Normal, Uniform
from numpyro.infer import MCMC, NUTS


def model(x, y):
    alpha, beta = numpyro.sample("alpha", Normal(0, 100)), numpyro.sample("beta", Normal(0, 100))
    numpyro.sample("y", Normal(alpha + beta * x, numpyro.sample("sigma", Uniform(0, 3))), obs=y)


if __name__ == "__main__":
    numpyro.enable_x64()
    # Compilation takes most of the time, and is least for one chain.
    mcmc = MCMC(NUTS(model, dense_mass=True), num_warmup=500, num_samples=7000, progress_bar=False)
    mcmc.run(jax.random.PRNGKey(1), *np.loadtxt(sys.argv[1], delimiter=",", skiprows=1, unpack=True))
    mcmc.print_summary()
    for path in sys.argv[2:]:
        np.save(path, np.stack(list(mcmc.get_samples(group_by_chain=True).values()), axis=-1))
