import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import estimand as es
from estimand.data import fold
from estimand.data.scatter import Scatter

MEAN = np.array([1.0, -2.0, 0.5])
COV = np.array([[2.0, 0.6, -0.4], [0.6, 1.0, 0.2], [-0.4, 0.2, 0.5]])
HEAVY = stats.multivariate_t(MEAN, COV, 4).rvs(120, random_state=0)
LOWER = np.tril_indices(3)


def with_gaps(x, share=0.2):
    return np.where(np.random.default_rng(1).random(x.shape) < share, np.nan, x)


def scipy_loglik(x, values):
    centre = values.get("mean", values.get("loc"))
    matrix = np.linalg.inv(values["precision"]) if "precision" in values else values.get("cov", values.get("shape"))
    total, seen = 0.0, ~np.isnan(x)
    for mask in np.unique(seen[seen.any(axis=1)], axis=0):
        own = centre[mask], matrix[np.ix_(mask, mask)]
        peer = stats.multivariate_t(*own, values["df"]) if "df" in values else stats.multivariate_normal(*own)
        total += np.sum(peer.logpdf(x[(seen == mask).all(axis=1)][:, mask]))
    return total


def directions(fit):
    """One move for each free parameter, as (name, change)."""
    structure = fit.params.get("covariance", "full")
    units = [np.outer(*np.eye(3)[[i, j]]) for i, j in zip(*LOWER, strict=True) if i == j or structure == "full"]
    matrices = [np.eye(3)] if structure == "spherical" else [np.maximum(unit, unit.T) for unit in units]
    return [(name, move) for name, e in fit.stderr.items() for move in ([1.0], np.eye(3), matrices)[np.ndim(e)]]


NORMAL_PRIOR, WISHART = es.MultivariateNormal(MEAN + 0.3, COV / 40), es.Wishart(30, COV / 20)
MODELS = [
    es.MultivariateNormal(),
    es.MultivariateNormal(covariance="diagonal"),
    es.MultivariateNormal(covariance="spherical"),
    es.MultivariateNormal(mean=MEAN),
    es.MultivariateNormal(cov=COV),
    es.MultivariateNormal(mean=NORMAL_PRIOR, precision=WISHART),
    es.MultivariateNormal(precision=WISHART, covariance="diagonal"),
    es.MultivariateNormal(mean=es.Normal(0, 1), cov=WISHART),
    es.MultivariateT(),
    es.MultivariateT(df=4),
    es.MultivariateT(loc=MEAN, shape=COV),
    es.MultivariateT(df=es.Gamma(4, 0.5), loc=NORMAL_PRIOR, shape=WISHART),
]


@pytest.mark.parametrize("x", [HEAVY, with_gaps(HEAVY)], ids=["complete", "gaps"])
@pytest.mark.parametrize("model", MODELS)
def test_estimate_is_the_peak_of_scipys_density_and_errors_are_its_curvature(model, x):
    fit = es.fit(model, x)
    moves, priors = directions(fit), {name: prior.to_scipy() for name, prior in model.priors.items()}
    steps = np.array([1e-2 * np.max(fit.stderr[name] * move) for name, move in moves])

    def objective(amounts):
        values = dict(fit.params)
        for (name, move), amount in zip(moves, amounts * steps, strict=True):
            values[name] = values[name] + amount * move
        return scipy_loglik(x, values) + sum(np.sum(prior.logpdf(values[name])) for name, prior in priors.items())

    assert fit.n_params == len(moves)
    assert_allclose([fit.loglik, np.nansum(fit.dist.logpdf(x))], scipy_loglik(x, fit.params), rtol=1e-11)
    eye = np.eye(len(moves))
    top, ahead, behind = objective(0 * steps), *(np.array([objective(s * e) for e in eye]) for s in (1, -1))
    assert max(abs(objective(e / 100) - objective(-e / 100)) for e in eye) / 2e-4 < 1e-6
    bends = ahead + behind - 2 * top
    hessian = np.diag(bends)
    for i, j in zip(*np.triu_indices(len(moves), 1), strict=True):
        both = objective(eye[i] + eye[j]) + objective(-eye[i] - eye[j]) - 2 * top
        hessian[i, j] = hessian[j, i] = (both - bends[i] - bends[j]) / 2
    spread = (
        np.array(
            [
                np.concatenate([np.ravel(move * (n == name) if n == name else 0 * e) for n, e in fit.stderr.items()])
                for name, move in moves
            ]
        )
        * steps[:, None]
    )
    expected = spread.T @ np.linalg.inv(-hessian) @ spread
    errors = np.concatenate([np.ravel(e) for e in fit.stderr.values()])
    assert_allclose(errors, np.sqrt(expected.diagonal()), rtol=1e-3)
    assert np.all(np.abs(fit.cov - expected) <= 2e-3 * np.outer(errors, errors))
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()


@pytest.mark.parametrize("model", [MODELS[0], MODELS[2], MODELS[5], MODELS[7], MODELS[8], MODELS[11]])
def test_derivatives_away_from_the_peak(model):
    chart = es.fit(model, with_gaps(HEAVY))._chart
    point = chart.coordinates(chart.anchor) + np.random.default_rng(0).normal(0, 0.1, chart.size)
    _, gradient, hessian = chart.taylor(point)
    for k, step in enumerate(1e-5 * np.eye(chart.size)):
        ahead, behind = chart.taylor(point + step), chart.taylor(point - step)
        assert_allclose(gradient[k], (ahead[0] - behind[0]) / 2e-5, atol=1e-5)
        assert_allclose(hessian[k], (ahead[1] - behind[1]) / 2e-5, atol=1e-5)


@pytest.mark.parametrize("model", [es.MultivariateNormal(), es.MultivariateT()])
@pytest.mark.parametrize("x", [HEAVY, with_gaps(HEAVY)])
def test_weights_units_and_offsets(model, x):
    weights, units, offset = np.arange(len(x)) % 4, np.array([1e-8, 1, 1e8]), np.array([0, 1e9, 0])
    plain, moved = es.fit(model, np.repeat(x, weights, axis=0)), es.fit(model, x * units + offset, weights=weights)
    assert (moved.n, moved.n_incomplete) == (plain.n, plain.n_incomplete)
    assert_allclose((moved.dist.mean - offset) / units, plain.dist.mean, atol=1e-6)
    assert_allclose(moved.dist.cov / np.outer(units, units), plain.dist.cov, atol=1e-5)


def test_monotone_gaps_match_the_regression_formula():
    x = stats.multivariate_normal(MEAN[:2], COV[:2, :2]).rvs(30_000, random_state=0)
    x[x[:, 0] > 0, 1] = np.nan
    x[:5] = np.nan
    fit, line = es.fit(es.MultivariateNormal(), x), stats.linregress(*x[~np.isnan(x[:, 1])].T)
    assert_allclose(fit.dist.mean[1], line.intercept + line.slope * np.nanmean(x[:, 0]), rtol=1e-8)
    assert_allclose(fit.dist.cov[0, 1], line.slope * np.nanvar(x[:, 0]), rtol=1e-8)
    assert (fit.n, fit.n_missing, fit.n_incomplete) == (29_995, 5, np.isnan(x[:, 1]).sum() - 5)


def test_a_saddle_is_not_returned():
    """Murray (1977): EM stays at zero correlation, but the maxima are at one half either way."""
    gap = np.nan
    x = np.c_[[1, 1, -1, -1, 2, 2, -2, -2, *[gap] * 4], [1, -1, 1, -1, *[gap] * 4, 2, 2, -2, -2]]
    assert_allclose(np.abs(es.fit(es.MultivariateNormal(mean=[0, 0]), x).dist.cov), [[8 / 3, 4 / 3], [4 / 3, 8 / 3]])


@pytest.mark.parametrize("size", [1e3, 1e12])
def test_outliers_hardly_move_the_t(size):
    x = stats.multivariate_normal(MEAN, COV).rvs(500, random_state=0)
    spoiled = np.r_[x, np.full((10, 3), size)]
    assert np.abs(es.fit(es.MultivariateT(), spoiled).dist.loc - x.mean(axis=0)).max() < 0.15
    assert np.abs(es.fit(es.MultivariateNormal(covariance="diagonal"), spoiled).dist.mean).min() > 15


@pytest.mark.parametrize("share", [0, 0.2])
def test_light_tails_reach_the_limit(share):
    x = with_gaps(np.random.default_rng(0).random((200, 3)), share)
    fit = es.fit(es.MultivariateT(), x)
    assert fit.at_limit
    assert "limit" in fit.notes[0]
    assert fit.dist == es.fit(es.MultivariateNormal(), x).dist


def test_a_bounded_prior_on_df():
    free = es.fit(es.MultivariateT(), HEAVY)
    assert_allclose(es.fit(es.MultivariateT(df=es.Uniform(1, 50)), HEAVY).dist.df, free.dist.df, rtol=1e-7)
    for prior, corner in ((es.Uniform(10, 50), 10), (es.Laplace(5, 0.1), 5)):
        pinned = es.fit(es.MultivariateT(df=prior), HEAVY)
        assert_allclose(pinned.dist.shape, es.fit(es.MultivariateT(df=corner), HEAVY).dist.shape, rtol=1e-7)
        assert np.isnan(pinned.stderr["df"])


def test_a_prior_mends_a_singular_covariance():
    x = HEAVY[:2]
    fit = es.fit(es.MultivariateNormal(precision=es.Wishart(6, np.eye(3))), x)
    assert_allclose(fit.dist.cov, (2 * np.cov(x.T, bias=True) + np.eye(3)) / 4)


def test_threads_never_change_the_answer(monkeypatch):
    x = with_gaps(stats.multivariate_t(MEAN, COV, 4).rvs(60_000, random_state=0), 0.05)
    fits = []
    for threads in (1, 3):
        monkeypatch.setattr(fold, "thread_count", lambda threads=threads: threads)
        fits.append([es.fit(es.MultivariateT(), x).dist, es.fit(es.MultivariateNormal(), np.nan_to_num(x)).dist])
    assert fits[0] == fits[1]


def test_merged_statistics_equal_one_pass():
    x = HEAVY + 1e9
    merged = Scatter.of(x[:7].T).merge(Scatter.of(x[7:].T))
    assert_allclose(merged.cov, np.cov((x - 1e9).T, bias=True), rtol=1e-12)


def test_names_reach_the_fit_and_align_held_values():
    frame = pd.DataFrame(HEAVY, columns=list("abc"))
    fit = es.fit(es.MultivariateNormal(mean=frame.mean()[::-1]), frame)
    assert fit.dist.names == ("c", "b", "a")
    assert_allclose(fit.dist.cov, frame.cov(ddof=0).iloc[::-1, ::-1])


@pytest.mark.parametrize("model", [es.MultivariateNormal(), es.MultivariateT()])
@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (np.c_[HEAVY, HEAVY @ [1, 2, 3]], es.NoEstimateError, "column 3 is.* a linear combination"),
        (with_gaps(np.c_[HEAVY, HEAVY @ [1, 2, 3]]), es.NoEstimateError, "linear combination"),
        (np.c_[HEAVY, np.full(120, 0.1)], es.NoEstimateError, "column 3 is constant"),
        (HEAVY[:3], es.NoEstimateError, "only 3 rows"),
        (np.where(np.eye(3)[np.arange(120) % 2], np.nan, HEAVY), es.NoEstimateError, "no row has both"),
        (np.r_[HEAVY, [[0, np.inf, 0]]], es.DataError, "row 120, column 1 is inf"),
        (np.c_[HEAVY, np.full(120, np.nan)], es.DataError, "column 3 has no values"),
        (pd.DataFrame({"a": [1, 2], "b": [1, "x"]}), es.DataError, "column 'b' must be numbers, but row 1"),
        (HEAVY[:, 0], es.DataError, "one row for each observation"),
        ([], es.DataError, "empty"),
    ],
)
def test_clear_errors(model, x, error, message):
    with pytest.raises(error, match=message):
        es.fit(model, x)


def test_single_precision_rounding_does_not_hide_a_singular_covariance():
    with pytest.raises(es.NoEstimateError, match="linear combination"):
        es.fit(es.MultivariateNormal(), (np.c_[HEAVY, HEAVY.sum(axis=1)] + 1000).astype(np.float32))


def test_wrong_dimension():
    with pytest.raises(es.DataError, match="2 dimensions, but the data has 3"):
        es.fit(es.MultivariateNormal(precision=es.Wishart(4, np.eye(2))), HEAVY)


def test_a_few_rows_have_a_second_maximum_at_heavy_tails():
    x = np.array(
        [[-2.35, np.nan, 0.7, np.nan, 0.59, -0.8, 2.7, np.nan], [0.65, -0.26, np.nan, 0.59, -0.22, 0.54, -1.42, 1.11]]
    ).T
    fit = es.fit(es.MultivariateT(), x)
    assert fit.loglik == pytest.approx(scipy_loglik(x, fit.params))
    assert fit.loglik > es.fit(es.MultivariateNormal(), x).loglik + 2


def test_the_normal_is_not_the_limit_where_a_cauchy_beats_it():
    x = np.transpose(
        [
            [-0.3, 0.23, -0.3, 1.62, -1.14, -2.65, -9.26, -0.37],
            [0.39, -0.78, 1.08, -0.24, np.nan, 2.68, -48.84, -0.4],
            [-0.28, 0.92, 0.63, 1.32, -2.84, -5.06, np.nan, -3.39],
        ]
    )
    cauchy, normal = (es.fit(model, x).params for model in (es.MultivariateT(df=1), es.MultivariateNormal()))
    assert scipy_loglik(x, cauchy) > scipy_loglik(x, normal)
    with pytest.raises(es.NoEstimateError, match="hold df"):
        es.fit(es.MultivariateT(), x)
