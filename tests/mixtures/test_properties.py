"""What holds for every mixture and multivariate family, whatever the data."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from refusals import MAY_REFUSE, must_answer

import estimand as es
from estimand.methods.mixture.joint import gaussian_space

MVN = es.MultivariateNormal
SEEDS = st.integers(0, 2**32)
few = settings(
    max_examples=2,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
)


def matrix(rng, width):
    root = np.eye(width) + 0.3 * rng.normal(size=(width, width))
    return root @ root.T + 0.05 * np.eye(width)


# From a random generator and a place, a member of each family.
MEMBERS = {
    "Normal": lambda rng, at: es.Normal(5 * at, rng.uniform(0.5, 1.5)),
    "Weibull": lambda rng, at: es.Weibull(rng.uniform(1.5, 5), 6.0**at),
    "Poisson": lambda rng, at: es.Poisson(rng.uniform(1, 3) * 5**at),
    "MultivariateNormal": lambda rng, at: MVN(rng.normal(size=3) + 4 * at, matrix(rng, 3)),
    "MultivariateT": lambda rng, at: es.MultivariateT(rng.uniform(2, 30), rng.normal(size=2) + 7 * at, matrix(rng, 2)),
    "Dirichlet": lambda rng, at: es.Dirichlet(np.roll(rng.uniform(1, 2, 3) * [12, 2, 1], at)),
    "Multinomial": lambda rng, at: es.Multinomial(np.roll(rng.dirichlet([30, 9, 5]), at), 25),
    "DirichletMultinomial": lambda rng, at: es.DirichletMultinomial(np.roll(rng.uniform(1, 9, 3) * [30, 2, 1], at), 25),
}
CASES = [(name, k) for name in MEMBERS for k in (1, 2) if k > 1 or name[0] in "MD"][:-1]  # the last takes seconds


def drawn(name, k, seed):
    rng = np.random.default_rng(seed)
    parts = [MEMBERS[name](rng, at) for at in range(k)]
    truth, blank = es.Mixture(parts, rng.dirichlet([20] * k)) if k > 1 else parts[0], type(parts[0])()
    return es.Mixture(blank, k=k) if k > 1 else blank, truth.sample(120, rng), truth, rng


@pytest.mark.parametrize(("name", "k"), CASES)
@few
@given(seed=SEEDS)
def test_the_fit_beats_the_truth_and_ignores_order_and_grouping(name, k, seed):
    model, x, truth, rng = drawn(name, k, seed)
    weights = rng.integers(1, 3, len(x))
    fit = es.fit(model, x, weights=weights)
    assert fit.loglik == pytest.approx(fit.dist.logpdf(x) @ weights)
    assert fit.loglik >= truth.logpdf(x) @ weights
    assert es.fit(model, rng.permutation(np.repeat(x, weights, axis=0))).loglik == pytest.approx(fit.loglik, abs=1e-3)


@pytest.mark.parametrize(("name", "k"), [case for case in CASES if "Normal" in case[0] or "T" in case[0]])
@few
@given(seed=SEEDS, gaps=st.booleans())
def test_units_and_offsets_do_not_matter(name, k, seed, gaps):
    model, x, _, rng = drawn(name, k, seed)
    x[rng.random(x.shape) < 0.1 * gaps] = np.nan
    units = 10.0 ** rng.uniform(-9, 9, x.shape[1:])
    moved = es.fit(model, (x + 1e6) * units).loglik + np.sum(~np.isnan(x) * np.log(units))
    assert moved == pytest.approx(es.fit(model, x).loglik, abs=1e-3)


@pytest.mark.parametrize("model", [MVN(), es.Dirichlet(), es.Multinomial(), es.DirichletMultinomial()], ids=repr)
@few
@given(seed=SEEDS, cut=st.integers(1, 119))
def test_merged_halves_equal_the_whole(model, seed, cut):
    x = drawn(type(model).__name__, 2, seed)[1]
    merged = es.Online(model).update(x[:cut]).merge(es.Online(model).update(x[cut:]))
    assert merged.fit().loglik == pytest.approx(es.fit(model, x).loglik)


@pytest.mark.parametrize("form", ["full", "diagonal", "spherical"])
@few
@given(seed=SEEDS, gaps=st.booleans(), tied=st.sampled_from([None, "cov"]))
def test_every_path_of_a_gaussian_mixture_agrees(form, seed, gaps, tied):
    _, x, _, rng = drawn("MultivariateNormal", 2, seed)
    x[rng.random(x.shape) < 0.1 * gaps] = np.nan
    model = es.Mixture(MVN(covariance=form), k=2, tied=tied)
    fit = es.fit(model, x)
    assert fit.loglik == pytest.approx(np.nansum(fit.dist.logpdf(x)))
    for name in ("MOST_PRODUCTS", "COMPILED_FROM"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(gaussian_space, name, 0)
            assert es.fit(model, x).loglik == pytest.approx(fit.loglik, abs=1e-5)
    # A flat prior leaves the maximum where it is, and sends each component through its family's own steps.
    general = es.fit(es.Mixture(MVN(mean=es.Normal(0, 1e6), covariance=form), k=2, tied=tied), x)
    assert general.loglik == pytest.approx(fit.loglik, abs=1e-4)
    assert_allclose(general.stderr["mean"], fit.stderr["mean"], rtol=1e-2)


AWKWARD = st.sampled_from([0.0, 1.0, 2.0, 3.0, 0.5, 7.0, -1.0, 1e-300, 1e12, 1e300, np.nan]) | st.integers(0, 9).map(
    float
)
FAMILIES = [MVN(), MVN(covariance="diagonal"), es.MultivariateT(), es.Multinomial(), es.DirichletMultinomial()]
ONE_COLUMN = [es.Mixture(part, k=2) for part in (es.Normal(), es.Gamma())]
TWO_KINDS = np.random.default_rng(0).negative_binomial(9, np.tile([[0.2, 0.6], [0.6, 0.2]], (25, 1))) + 1.0


@pytest.mark.parametrize(
    "model",
    [*FAMILIES, *(es.Mixture(part, k=2) for part in [*FAMILIES, es.Poisson()]), *ONE_COLUMN],
    ids=repr,
)
@settings(few, max_examples=2 * few.max_examples)
@must_answer([(TWO_KINDS,)])
@given(arrays(float, st.tuples(st.integers(0, 14), st.integers(1, 3)), elements=AWKWARD, fill=st.nothing()), MAY_REFUSE)
def test_any_input_gives_a_sound_fit_or_one_of_our_errors(model, x, may_refuse):
    if not may_refuse and model in ONE_COLUMN:
        x = x[:, 0]
    try:
        fit = es.fit(model, x)
        text = fit.summary()
    except (es.DataError, es.EstimationError):
        assert may_refuse
        return
    assert np.isfinite(fit.loglik)
    assert not any(np.isnan(value).any() for value in fit.params.values() if isinstance(value, np.ndarray))
    assert f"{fit.loglik:.3f}" in text
