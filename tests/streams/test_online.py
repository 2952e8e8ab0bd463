import pickle

import numpy as np
import pandas as pd
import pytest

import estimand as es


def fed(stream, x, size=7000, settle=False):
    for start in range(0, len(x), size):
        stream.update(x[start : start + size])
        if settle:
            stream.state()  # empties the buffer, so that each batch is a merge
    return stream


def distance(found, exact):
    """In standard errors."""
    assert type(found.dist) is type(exact.dist)
    return max(np.max(abs(found.params[name] - exact.params[name]) / error) for name, error in exact.stderr.items())


def cells(stream):
    return sum(np.size(value) for state in stream.state()["states"] for value in state.values())


@pytest.mark.parametrize(
    "member",
    [
        es.Normal(1e9, 1),
        es.LogNormal(1, 2),
        es.Gamma(0.3, 2),
        es.Exponential(3),
        es.InverseGaussian(1, 2),
        es.Beta(2, 3),
        es.VonMises(23, 2, period=24),
        es.Pareto(2, 1),
        es.Uniform(1, 2),
        es.Poisson(4),
        es.Binomial(10, 0.3),
    ],
    ids=lambda member: type(member).__name__,
)
def test_sufficient_statistics_are_exact_however_the_rows_arrive(member):
    x, model = member.sample(90_000, seed=0), type(member)(**member.settings)
    stream = fed(es.Online(model), x[:40_000]).merge(es.Online(model).update(x[40_000:-500]))
    for value in x[-500:].tolist():
        stream.update(value)
    found, exact = pickle.loads(pickle.dumps(stream.fit())), es.fit(model, x)
    assert found.params == pytest.approx(exact.params, rel=1e-8)
    assert found.stderr == pytest.approx(exact.stderr, rel=1e-5)
    assert (found.n, found.loglik) == pytest.approx((90_000, exact.loglik), abs=1e-3)
    assert cells(stream) < 200


def test_an_offset_costs_no_variance():
    noise = np.random.default_rng(0).normal(size=200_000)
    stream = es.Online(es.Normal())
    for value in (1e9 + noise).tolist():
        stream.update(value)
    assert stream.fit().params["sd"] == pytest.approx(noise.std(), rel=1e-8)


@pytest.mark.parametrize(
    "member",
    [es.Weibull(0.5, 3), es.Laplace(0, 1), es.StudentT(3, 1e9, 1), es.GEV(0, 1, -0.3), es.NegativeBinomial(1e5, 2)],
    ids=lambda member: type(member).__name__,
)
def test_the_sketch_is_within_a_twentieth_of_a_standard_error_in_any_order(member):
    x, model = member.sample(300_000, seed=0), type(member)()
    exact, rising = es.fit(model, x), np.sort(x)
    for rows in x, rising, rising[::-1], x[np.argsort(-abs(x - np.median(x)))]:
        stream = fed(es.Online(model), rows, 20_000, settle=True)
        assert distance(stream.fit(), exact) < 0.05
        assert stream.fit().loglik == pytest.approx(exact.loglik, abs=0.1)


def test_many_merges_keep_the_accuracy_and_the_size():
    rng = np.random.default_rng(0)
    x = np.r_[rng.normal(0, 1e-3, 200_000), rng.normal(1e4, 1, 100_000), rng.standard_cauchy(300_000), np.zeros(9999)]
    total = es.Online(es.Cauchy())
    for part in np.array_split(x, 35):
        total.merge(es.Online(es.Cauchy()).update(part))
    assert distance(total.fit(), es.fit(es.Cauchy(), x)) < 0.05
    assert cells(total) < 6 * 10_000


def test_a_short_stream_is_the_fit_itself_with_its_limits_and_refusals():
    x = np.random.default_rng(0).uniform(size=300)
    found, exact = fed(es.Online(es.StudentT()), x, 7).fit(), es.fit(es.StudentT(), x)
    assert found.at_limit
    assert found.notes == exact.notes
    assert found.params == pytest.approx(exact.params)
    for model in es.Normal(), es.Weibull():
        with pytest.raises(es.NoEstimateError, match="constant"):
            es.Online(model).update([2, 2]).update(2).fit()
        with pytest.raises(es.DataError, match="no rows"):
            es.Online(model).update([]).fit()


def test_weights_censoring_truncation_and_rounding():
    rng = np.random.default_rng(0)
    x, limits, weights = 0.5 + rng.weibull(2, 60_000) * 3, rng.uniform(1, 8, 60_000), rng.integers(0, 3, 60_000)
    times, failed = np.minimum(x, limits), x < limits
    stream = es.Online(es.Weibull(), truncated=(0.5, None))
    for part in np.array_split(np.arange(60_000), 9):
        stream.update(es.Censored.right(times[part], failed[part]), weights[part])
    exact = es.fit(es.Weibull(), es.Censored.right(times, failed), weights=weights, truncated=(0.5, None))
    assert distance(stream.fit(), exact) < 0.05
    rounded = fed(es.Online(es.Normal(), resolution=1), np.round(x)).fit()
    assert distance(rounded, es.fit(es.Normal(), np.round(x), resolution=1)) < 1e-4
    intervals = es.Censored(np.floor(x), np.ceil(x))
    assert distance(es.Online(es.Weibull()).update(intervals).fit(), es.fit(es.Weibull(), intervals)) < 1e-3


@pytest.mark.parametrize("model", [es.Gamma(), es.Weibull()])
@pytest.mark.parametrize("half_life", [None, 50])
def test_a_rejected_batch_leaves_the_state_as_it_was(model, half_life):
    x = np.random.default_rng(0).gamma(2, 1, 50_000)
    stream = es.Online(model, half_life=half_life).update(x[:100]).update(1.5)
    before = pickle.dumps(stream)
    for bad in -1.0, 0, np.inf, 1e200, "one", [1.0, -1.0], np.r_[x, -1.0], np.ones((3, 2)):
        with pytest.raises(es.DataError):
            stream.update(bad)
    with pytest.raises(es.DataError, match="weight"):
        stream.update([1, 2], weights=[1, -1])
    with pytest.raises(ValueError, match="no keys"):
        stream.update(1.0, by="a")
    assert pickle.dumps(stream) == before


def test_missing_values_are_counted_and_batches_are_copied():
    batch = np.array([1.0, np.nan, 3.0])
    stream = es.Online(es.Normal()).update(None).update([np.nan] * 2).update(batch).update(5, weights=0)
    batch[:] = 0
    assert (stream.n, stream.n_missing, stream.fit().n_missing, stream.fit().params["mean"]) == (2, 4, 4, 2)
    with pytest.raises(es.DataError, match="whole"):
        es.Online(es.Poisson()).update(1).update(1.5)


@pytest.mark.parametrize("model", [es.Normal(), es.Weibull()])
def test_a_half_life_is_exponential_weighting_whatever_the_batches(model):
    rng = np.random.default_rng(0)
    x = rng.gamma(5, np.linspace(1, 9, 80_000))
    exact = es.fit(model, x, weights=es.FrequencyWeights(0.5 ** (np.arange(len(x))[::-1] / 900)))
    for size in 333, 30_000:
        found = fed(es.Online(model, half_life=900), x, size).fit()
        assert distance(found, exact) < 1e-3
        assert found.n == pytest.approx(exact.n)


def test_a_weight_is_so_many_rows_in_succession():
    weighted = es.Online(es.Normal(), half_life=2).update([1, 5, 2], weights=[2, 3, 1]).fit()
    assert weighted.params == pytest.approx(es.Online(es.Normal(), half_life=2).update([1, 1, 5, 5, 5, 2]).fit().params)


def test_a_resumed_stream_carries_on_as_the_original_does():
    x = np.random.default_rng(0).weibull(2, 80_000)
    stream = es.Online(es.Weibull(), half_life=1e5).update(x[:50_000]).update(0.5)
    state = stream.state()
    assert all(isinstance(v, int | float | np.ndarray) for v in state["states"][0].values())
    resumed = es.Online.from_state(state)
    assert resumed.update(x[50_000:]).fit().params == stream.update(x[50_000:]).fit().params


def test_a_stream_ranks_families_and_checks_its_tails():
    rng = np.random.default_rng(0)
    x, candidates = rng.gamma(3, 2, 400_000), [es.Gamma, es.Weibull, es.LogNormal, es.Laplace]
    found, exact = fed(es.Online(), np.sort(x), 50_000).select(candidates), es.select(x, candidates)
    assert found.names == exact.names
    assert found.scores == pytest.approx(exact.scores, abs=0.2)
    assert found.verdict.kind == "fits"
    assert found.verdict.test.statistic == pytest.approx(exact.verdict.test.statistic, abs=0.02)
    heavy = es.Online(es.Normal(), sketch=True).update(rng.standard_t(6, 50_000))
    assert heavy.select([es.Normal]).verdict.upper_tail.finding == "heavier"
    with pytest.raises(es.DataError, match="sketch=True"):
        es.Online(es.Gamma()).update(x).fit().gof()


def test_keyed_streams_match_fits_by_group():
    rng = np.random.default_rng(0)
    keys = rng.choice(list("abcde"), 3000).astype(object)
    x = rng.weibull(2, 3000)
    keys[5], keys[2999] = np.nan, "lonely"
    first, second = es.Online(es.Weibull()), es.Online(es.Weibull())
    for value, key in zip(x[:1000].tolist(), keys[:1000], strict=True):
        first.update(value, by=key)
    second.update(x[1000:2000], by=keys[1000:2000]).update(x[2000:], by=keys[2000:])
    found, exact = pickle.loads(pickle.dumps(first)).merge(second).fit(), es.fit(es.Weibull(), x, by=keys)
    pd.testing.assert_frame_equal(found.to_frame(), exact.to_frame())
    assert (found.n_missing, list(found.failed)) == (1, ["lonely"])


def test_labels_and_vectors():
    labels = es.Online(es.Categorical()).update("b").update(["a", None, "b"]).update("c", weights=5).fit()
    assert (labels.dist.levels, labels.counts.tolist(), labels.n_missing) == (("a", "b", "c"), [1, 2, 5], 1)
    with pytest.raises(es.DataError, match="mix"):
        es.Online(es.Categorical()).update("a").update(1)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 3)).cumsum(axis=1) + 1e6, columns=list("xyz"))
    for model in es.MultivariateNormal(), es.MultivariateNormal(covariance="diagonal"):
        stream = es.Online(model).update(frame[:300]).update(frame[300:498][["z", "y", "x"]])
        found = stream.update(frame.iloc[498].to_dict()).update(frame.iloc[499].tolist()).fit()
        exact = es.fit(model, frame)
        assert (
            distance(found, exact) < 1e-6 if model.covariance == "full" else found.loglik == pytest.approx(exact.loglik)
        )
        assert (found.n, found.dist.names) == (500, ("x", "y", "z"))
    with pytest.raises(es.DataError, match="columns"):
        stream.update([1.0, 2.0])
    with pytest.raises(es.DataError, match="forgotten"):
        found.confint(method="resample")
    with pytest.raises(es.NoEstimateError):
        es.Online(es.MultivariateNormal()).update(frame[:3]).fit()


def test_a_mixture_of_numbers_is_fitted_from_the_sketch():
    x, model = (
        es.Mixture([es.Normal(0, 1), es.Normal(3, 0.5)], [0.7, 0.3]).sample(100_000, seed=0),
        es.Mixture(es.Normal(), k=2),
    )
    assert distance(fed(es.Online(model), np.sort(x)).fit(), es.fit(model, x)) < 0.05


def test_what_cannot_be_streamed_or_merged():
    with pytest.raises(TypeError, match="cannot be streamed"):
        es.Online(es.KNN())
    with pytest.raises(ValueError, match="half-life"):
        es.Online(es.Uniform(), half_life=10)
    for other in es.Online(es.Gamma()), es.Online(es.Normal(), half_life=5), es.Online(es.Normal(), sketch=True):
        with pytest.raises(ValueError, match="merge only"):
            es.Online(es.Normal()).merge(other)


def test_tables_of_counts_and_shares():
    rng = np.random.default_rng(0)
    shares = rng.dirichlet([2, 3, 5], 900)
    counts = rng.multinomial(rng.integers(5, 30, 900), shares)
    for model, table in (es.Dirichlet(), shares), (es.Multinomial(), counts), (es.DirichletMultinomial(), counts):
        stream = es.Online(model).update(table[0]).update(table[1:400]).merge(es.Online(model).update(table[400:]))
        with pytest.raises(es.DataError):
            stream.update([-1, 1, 1])
        found, exact = pickle.loads(pickle.dumps(stream)).fit(), es.fit(model, table)
        assert distance(found, exact) < 1e-6
        assert (found.n, found.loglik) == pytest.approx((900, exact.loglik))
        assert "900" in found.summary()


@pytest.mark.parametrize(
    ("model", "prior", "member"),
    [
        (es.Bernoulli(es.Beta(2, 2)), None, es.Bernoulli(0.3)),
        (es.Poisson(es.Gamma(2, 1)), None, es.Poisson(4)),
        (es.Exponential(), "jeffreys", es.Exponential(2)),
        (es.Normal(), es.NormalGamma(0, 1, 2, 2), es.Normal(5, 2)),
        (es.MultivariateNormal(), "jeffreys", es.MultivariateNormal([0, 1], [[1, 0.5], [0.5, 2]])),
        (es.Multinomial(es.Dirichlet([1, 1, 1])), None, es.Multinomial([0.2, 0.3, 0.5], n=9)),
        (es.Categorical(es.Dirichlet([1, 1, 1])), None, es.Categorical([0.2, 0.3, 0.5])),
    ],
)
def test_conjugate_streams_are_exact(model, prior, member):
    x = member.sample(50_000, seed=0)
    found, exact = fed(es.Online(model, prior=prior), x).posterior(), es.posterior(model, x, prior=prior)
    assert found.exact
    for name, marginal in exact.params.items():
        np.testing.assert_allclose(found.params[name].mean, marginal.mean, rtol=1e-9)
    if prior != "jeffreys":
        assert found.log_evidence == pytest.approx(exact.log_evidence, abs=1e-5)


def test_posteriors_before_any_row_by_key_and_without_conjugacy():
    stream = es.Online(es.Bernoulli(es.Beta(2, 3)))
    assert stream.posterior().params["p"] == es.Beta(2, 3)
    table = stream.update([1, 1, 0], by=["a", "a", "b"]).update(True, by="a").posterior().to_frame()
    assert table.p.tolist() == pytest.approx([5 / 8, 2 / 6])
    x, model = np.random.default_rng(0).weibull(2, 40_000), es.Weibull(es.LogNormal(0, 1), es.LogNormal(0, 1))
    found, exact = (own.params["shape"] for own in (fed(es.Online(model), x).posterior(), es.posterior(model, x)))
    assert abs(found.mean - exact.mean) < 0.05 * exact.sd


@pytest.mark.parametrize(("rows", "sd"), [(6000, 1e-5), (150, 1e-4)])
def test_a_narrow_peak_keeps_its_width(rows, sd):
    rng, model = np.random.default_rng(0), es.Mixture(es.Normal(), k=2)
    x = rng.permutation(np.r_[rng.normal(0, 1, 200_000), rng.normal(1, sd, rows)])
    assert distance(fed(es.Online(model), x, 30_000, settle=True).fit(), es.fit(model, x)) < 0.05


def test_a_kink_is_placed_within_its_cell_under_truncation():
    x = np.random.default_rng(0).laplace(size=300_000)
    x = x[x > -1]
    found = fed(es.Online(es.Laplace(), truncated=(-1, None)), x, 30_000, settle=True).fit()
    assert distance(found, es.fit(es.Laplace(), x, truncated=(-1, None))) < 0.05


def test_the_median_of_finely_rounded_values_is_one_of_them():
    rng = np.random.default_rng(0)
    for step in 4e-5, 8e-5, 1.5e-4:
        x = np.round(rng.laplace(0.3, 1, 1_000_001) / step) * step
        for rows in x, np.sort(x):
            found = fed(es.Online(es.Laplace()), rows, 250_000).fit()
            assert found.params["loc"] == pytest.approx(np.median(x), abs=step / 100)


@pytest.mark.parametrize(
    ("model", "prior"),
    [
        (es.Normal(), es.NormalGamma(0, 2, 3, 4)),
        (es.Normal(sd=2), "jeffreys"),
        (es.Exponential(), "jeffreys"),
        (es.Gamma(shape=2), "flat"),
    ],
)
def test_sufficient_statistics_take_a_conjugate_prior_afterwards(model, prior):
    x = np.random.default_rng(0).gamma(2, 3, 50)
    found, exact = es.Online(model).update(x).posterior(prior), es.posterior(model, x, prior=prior)
    assert found.exact
    for name, marginal in exact.params.items():
        assert found.params[name].quantile([0.1, 0.9]) == pytest.approx(marginal.quantile([0.1, 0.9]), rel=1e-12)
    if not isinstance(prior, str):
        assert found.log_evidence == pytest.approx(exact.log_evidence, rel=1e-12)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (es.Weibull(), {"half_life": 20}),
        (es.Gumbel(), {"truncated": (0.5, None)}),
        (es.Gamma(), {"resolution": 1}),
        (es.NegativeBinomial(), {}),
        (es.Laplace(), {}),
    ],
)
def test_the_table_of_many_keys_is_that_of_their_own_streams(model, options):
    rng = np.random.default_rng(0)
    x, keys = rng.poisson(6, 400) + 1, np.r_[12, rng.integers(12, size=399)]
    table = es.Online(model, **options).update(x, by=keys).fit().to_frame()
    for key in range(12):
        alone = es.Online(model, **options).update(x[keys == key]).fit()
        assert table.loglik[key] == pytest.approx(alone.loglik, abs=1e-6)
        assert table.n[key] == pytest.approx(alone.n)
        for name, error in () if alone.at_limit else alone.stderr.items():
            assert table[name][key] == pytest.approx(alone.params[name], abs=1e-3 * error)
            assert table[f"{name}_stderr"][key] == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize(("dtype", "low", "high"), [("i1", -128, 128), ("u8", 5, 90), ("i8", 0, 10**6), ("?", 0, 2)])
def test_long_batches_of_integers(dtype, low, high):
    x = np.random.default_rng(0).integers(low, high, 600_000).astype(dtype)
    assert distance(es.Online(es.Logistic()).update(x).fit(), es.fit(es.Logistic(), x.astype(float))) < 0.01


def test_bytes_are_one_key():
    assert list(es.Online(es.Normal()).update([1.0, 2.0], by=b"ab").fit()) == [b"ab"]


def test_a_fit_of_vectors_is_drawn_without_its_rows():
    from matplotlib.figure import Figure

    found = es.Online(es.MultivariateNormal()).update(np.random.default_rng(0).normal(size=(50, 2))).fit()
    assert found.plot(ax=Figure().add_subplot()).has_data()


def test_the_median_of_two_equal_clusters_is_between_them():
    x = np.random.default_rng(0).normal(np.repeat([0, 1e6], 50_000))
    assert fed(es.Online(es.Laplace()), x, 20_000, settle=True).fit().params["loc"] == pytest.approx(np.median(x))


def test_a_long_density_is_close_to_that_of_its_rows_and_keeps_to_its_bounds():
    x, grid = np.random.default_rng(0).weibull(2, 100_000), np.linspace(0.1, 2.5, 25)
    for model in es.KDE(bounds=(0, None)), es.Histogram(bins=np.linspace(0, 4, 21)):
        stream = fed(es.Online(model), np.sort(x), 25_000, settle=True)
        with pytest.raises(es.DataError, match="row 1 is -1, outside"):
            stream.update([1, -1])
        assert stream.fit().dist.pdf(grid) == pytest.approx(es.fit(model, x).dist.pdf(grid), rel=2e-3)


@pytest.mark.parametrize(
    "model",
    [
        es.MultivariateNormal(),
        es.MultivariateNormal(covariance="diagonal"),
        es.Mixture(es.MultivariateNormal(), k=2, tied="cov"),
    ],
    ids=repr,
)
def test_rows_with_gaps_count_as_they_do_in_a_fit(model):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(3000, 3)) @ rng.normal(size=(3, 3)) + 8 * rng.integers(2, size=(3000, 1))
    x[(x[:, 0] > 4) & (rng.random(3000) < 0.7), 1] = np.nan
    x[rng.random(x.shape) < 0.2] = np.nan
    weights, stream = rng.integers(3, size=3000), es.Online(model)
    for rows in np.array_split(np.arange(3000), 5):
        stream.merge(es.Online.from_state(es.Online(model).update(x[rows], weights[rows]).state()))
    found, exact = stream.fit(), es.fit(model, x, weights=weights)
    assert (found.n, found.n_missing, found.loglik) == pytest.approx((exact.n, exact.n_missing, exact.loglik))
    assert found.dist.mean == pytest.approx(exact.dist.mean, abs=1e-4)


def test_online_em_uses_rows_with_gaps():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(12_000, 2)) @ [[1, 0.8], [0, 0.6]] + 8 * rng.integers(2, size=(12_000, 1))
    x[(x[:, 0] % 8 < 4) & (rng.random(12_000) < 0.7), 1] = np.nan
    found = es.RobbinsMonro(es.Mixture(es.MultivariateNormal(), k=2)).update(x).fit()
    assert sorted(part.mean[1] for part in found.dist.components) == pytest.approx([0, 8], abs=0.1)


@pytest.mark.parametrize("sources", [1, 19])
def test_a_long_batch_is_binned_well_even_if_its_sources_take_turns(sources):
    rng = np.random.default_rng(0)
    x = rng.weibull(2, 600_000) * (1 + 10 * (np.arange(600_000) % sources))
    found, exact = es.Online(es.Weibull()).update(x).fit(), es.fit(es.Weibull(), x)
    assert all(abs(found.params[name] - exact.params[name]) < 0.01 * error for name, error in exact.stderr.items())


def test_a_curve_is_pointed_to_scans():
    with pytest.raises(TypeError, match=r"es\.scan"):
        es.Online(lambda x, a: a * x)


def test_a_pair_of_limits_may_be_an_array():
    rng, limits = np.random.default_rng(0), np.array([-1.0, 4.0])
    x = es.Truncated(es.Normal(1, 1), *limits).sample(200, rng)
    found = es.Online(es.Normal(), truncated=limits).update(x).fit()
    assert distance(found, es.fit(es.Normal(), x, truncated=(-1, 4))) < 1e-4
    assert es.find_root(lambda at: at - 1, 0.0, bounds=limits, calls=400).value == pytest.approx(1, abs=1e-3)
