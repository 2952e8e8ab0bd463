"""One side of one race of samplers, in a new interpreter: python benchmarks/samplers.py SIDE MODEL ROWS SEED

It prints the seconds to the end of a first run, with imports and compilation; the seconds of a second run, with its
warm-up; the fewest effective draws of any parameter; and the mean and sd of one. Every side has the same simulated data
and the same priors.
"""

import json
import os
import sys
import time

STARTED = time.perf_counter()

if sys.argv[1:2] == ["nutpie"]:  # its chains are threads, which BLAS's own would fight
    os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np  # noqa: E402

CHAINS = 2
COLUMNS = 5


def simulated(model, rows, seed):
    rng = np.random.default_rng(seed)
    if model == "mixture":
        return {"y": np.where(rng.random(rows) < 0.6, rng.normal(0, 1, rows), rng.normal(4, 1.3, rows))}
    if model == "logistic":
        X = rng.normal(size=(rows, COLUMNS))
        return {"X": X, "y": (rng.logistic(size=rows) < X @ np.linspace(-1, 1, COLUMNS) + 0.3).astype(float)}
    levels = 20 if rows < 1000 else 500
    x, g = rng.normal(size=rows), rng.integers(levels, size=rows)
    return {"x": x, "g": g, "y": rng.poisson(np.exp(0.5 + 0.3 * x + rng.normal(0, 0.5, levels)[g]))}


def with_estimand(model, data, length):
    import estimand as es

    # The first run stops at 1,000 effective draws, and the second takes the default number.
    wide, wanted = es.Normal(0, 2.5), iter([1000])

    def run():
        draws = next(wanted, None)
        if model == "logistic":
            post = es.regress(X=data["X"], y=data["y"], family=es.Bernoulli()).posterior(
                {"*": wide, "Intercept": wide}, draws=draws
            )
        elif model == "poisson":
            priors = {"Intercept": wide, "x": wide, "sd(Intercept | g)": es.Normal(0, 1)}
            post = es.posterior("y ~ x + (1 | g)", data, es.Poisson(), prior=priors, draws=draws)
        else:
            part = es.Normal(es.Normal(0, 10), es.LogNormal(0, 1))
            post = es.posterior(es.Mixture(part, es.Dirichlet([2, 2])), data["y"], draws=draws)
        watched = post.params[next(name for name in ("x", "mean", list(post.params)[-1]) if name in post.params)]
        return lambda: (post.diagnostics["effective_draws"], np.ravel(watched.mean)[-1], np.ravel(watched.sd)[-1])

    return run


def is_centred(data):
    """Each peer gets the parametrisation that suits the data."""
    return len(data["y"]) / (data["g"].max() + 1) > 50


def judged(draws):
    """The parameter that is watched is the last slope, or a mixture's last mean."""
    import arviz

    watched = np.atleast_3d(draws.get("b", draws["a"]))[..., -1]
    fewest = min(float(own.min()) for own in arviz.ess(arviz.from_dict(posterior=draws)).values())
    return fewest, watched.mean(), watched.std()


def with_nutpie(model, data, length):
    import nutpie
    import pymc as pm

    with pm.Model() as built:
        if model == "logistic":
            a, b = pm.Normal("a", 0, 2.5), pm.Normal("b", 0, 2.5, shape=COLUMNS)
            pm.Bernoulli("y", logit_p=a + data["X"] @ b, observed=data["y"])
        elif model == "poisson":
            a, b, sd, levels = (
                pm.Normal("a", 0, 2.5),
                pm.Normal("b", 0, 2.5),
                pm.HalfNormal("sd"),
                int(data["g"].max()) + 1,
            )
            u = pm.Normal("u", a, sd, shape=levels) if is_centred(data) else a + sd * pm.Normal("u", shape=levels)
            pm.Poisson("y", pm.math.exp(u[data["g"]] + b * data["x"]), observed=data["y"])
        else:
            ordered = pm.distributions.transforms.ordered
            means = pm.Normal("a", 0, 10, shape=2, transform=ordered, initval=np.array([0.0, 4.0]))
            sds = pm.LogNormal("sd", 0, 1, shape=2)
            pm.NormalMixture("y", pm.Dirichlet("w", np.full(2, 2.0)), means, sds, observed=data["y"])
    compiled = nutpie.compile_pymc_model(built)

    def run():
        found = nutpie.sample(compiled, draws=length, tune=400, chains=CHAINS, seed=1, progress_bar=False).posterior
        return lambda: judged({own.name: found[own.name].values for own in built.free_RVs})

    return run


def with_numpyro(model, data, length):
    os.environ["XLA_FLAGS"] = f"--xla_force_host_platform_device_count={CHAINS}"
    import jax
    import numpyro
    from numpyro import distributions as d
    from numpyro import sample

    numpyro.enable_x64()

    def logistic():
        a, b = sample("a", d.Normal(0, 2.5)), sample("b", d.Normal(0, 2.5).expand([COLUMNS]))
        sample("y", d.Bernoulli(logits=a + data["X"] @ b), obs=data["y"])

    def poisson():
        a, b, sd = sample("a", d.Normal(0, 2.5)), sample("b", d.Normal(0, 2.5)), sample("sd", d.HalfNormal(1))
        shape = [int(data["g"].max()) + 1]
        centred = is_centred(data)
        u = sample("u", d.Normal(a, sd).expand(shape)) if centred else a + sd * sample("u", d.Normal().expand(shape))
        sample("y", d.Poisson(jax.numpy.exp(u[data["g"]] + b * data["x"])), obs=data["y"])

    def mixture():
        means = sample("a", d.ImproperUniform(d.constraints.ordered_vector, (), (2,)))
        numpyro.factor("prior", d.Normal(0, 10).log_prob(means).sum())
        parts = d.Normal(means, sample("sd", d.LogNormal(0, 1).expand([2])))
        sample("y", d.MixtureSameFamily(d.Categorical(sample("w", d.Dirichlet(np.full(2, 2.0)))), parts), obs=data["y"])

    kernel = numpyro.infer.NUTS({"logistic": logistic, "poisson": poisson, "mixture": mixture}[model])

    @jax.pmap  # or a second run would compile again
    def chain(key):
        sampler = numpyro.infer.MCMC(kernel, num_warmup=400, num_samples=length, progress_bar=False)
        sampler.run(key)
        return sampler.get_samples()

    def run():
        draws = {name: np.asarray(own) for name, own in chain(jax.random.split(jax.random.PRNGKey(1), CHAINS)).items()}
        return lambda: judged(draws)

    return run


SIDES = {"estimand": with_estimand, "nutpie": with_nutpie, "NumPyro": with_numpyro}

if __name__ == "__main__":
    side, model, rows, seed = *sys.argv[1:3], *map(int, sys.argv[3:])
    # On few rows draws are cheap, so the peers take enough to outweigh their warm-up.
    run = SIDES[side](model, simulated(model, rows, seed), 2000 if rows < 1000 else 600)
    short = run()
    first = time.perf_counter()
    full = run()
    second = time.perf_counter()
    found = {"cold": first - STARTED, "warm": second - first, "at first": short()[0]}
    print(json.dumps(found | dict(zip(("effective", "mean", "sd"), full(), strict=True))))
