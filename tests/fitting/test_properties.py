"""What holds of any univariate fit, on data that Hypothesis makes up."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from members import MEMBERS
from numpy.testing import assert_allclose
from refusals import MAY_REFUSE, must_answer

import estimand as es
from estimand.data.rows import Rows
from estimand.data.statistics import LOG_GAP, LOG_MOMENTS, MOMENTS, Direction

BUILT_IN = [member.dist for member in MEMBERS if hasattr(es, type(member.dist).__name__)]
HELD_PLACE = es.GeneralizedPareto | es.PowerFunction
ANY_FAMILY = st.sampled_from(BUILT_IN)
SCALABLE = st.sampled_from(
    [d for d in BUILT_IN if not (d.support.whole or d.circular or isinstance(d, es.Beta | HELD_PLACE))]
)
SHIFTABLE = st.sampled_from(
    [d for d in BUILT_IN if d.support.low == -np.inf and not (d.circular or isinstance(d, HELD_PLACE))]
)
WAYS = st.sampled_from(["exact", "right", "left", "intervals", "truncated", "late entry", "rounded"])
SEEDS = st.integers(0, 2**32 - 1)
ANY_NUMBERS = st.lists(st.floats() | st.integers(-3, 30) | st.floats(0, 10) | st.none(), max_size=12)
ORDINARY = [4, 7, 3, 9, 12, 5, 6, 8, 2, 6]
OPTIONS = ["exact", "censored", "weighted", "truncated", "rounded"]


def blank(dist):
    """A PowerFunction keeps its tip, which a few rows cannot settle together with its shape."""
    return dist.replace(**dict.fromkeys(dist.spelling.constraints.keys() - {"tip"}))


def record(dist, way, n, seed):
    """Rows of (lower, upper, entry), and the step that they are rounded to."""
    rng = np.random.default_rng(seed)
    x, limits = dist.sample((2, n), rng).astype(float)
    lower, upper, entry, step = x, x, np.full(n, -np.inf), None
    if way == "right":
        lower, upper = np.minimum(x, limits), np.where(x < limits, x, np.inf)
    elif way == "left":
        lower, upper = np.where(x > limits, x, -np.inf), np.maximum(x, limits)
    elif way == "intervals":
        visits = np.sort(dist.quantile(rng.uniform(0.02, 0.98, (n, 4))))
        visits, passed = np.c_[entry, visits, -entry], (x[:, None] > visits).sum(axis=1)
        lower, upper = visits[range(n), passed] + dist.support.whole, visits[range(n), passed + 1]
    elif way in ("truncated", "late entry"):
        entry = dist.quantile(np.full(n, 0.1) if way == "truncated" else rng.uniform(0.001, 0.3, n))
    elif way == "rounded" and not dist.support.whole:
        step = np.ptp(dist.quantile([0.25, 0.75])) / 7
        lower = upper = (np.floor(x / step) + 0.5) * step
    return np.c_[lower, upper, entry][x >= entry], step


def fitted(model, rows, step, weights=None):
    """None if there is no estimate, which takes rows that are few, inexact or truncated."""
    lower, upper, entry = rows.T
    truncated = (entry if len(set(entry)) > 1 else entry[0], None)
    try:
        return es.fit(model, es.Censored(lower, upper), weights=weights, truncated=truncated, resolution=step)
    except es.NoEstimateError:
        assert len(rows) < 100 or step or np.isfinite(entry).any() or (lower != upper).any()
        return None


def assert_as_likely(first, second, difference=0.0, atol=1e-5):
    assert (first is None) == (second is None)
    if first is not None:
        assert_allclose(first.loglik, second.loglik + difference, atol=atol, rtol=0)


@settings(max_examples=200)
@must_answer((dist, dist.sample(200, seed=0).tolist(), "exact") for dist in BUILT_IN)
@must_answer((es.Weibull(2, 1), ORDINARY, way) for way in OPTIONS)
@given(ANY_FAMILY, ANY_NUMBERS, st.sampled_from(OPTIONS), MAY_REFUSE)
def test_any_input_gives_a_sound_fit_or_one_of_our_errors(dist, values, way, may_refuse):
    options = {
        "weighted": {"weights": values[::-1]},
        "truncated": {"truncated": (1, 25)},
        "rounded": {"resolution": 1},
    }.get(way, {})
    try:
        data = es.Censored.right(values, np.arange(len(values)) % 3 > 0) if way == "censored" else values
        fit = es.fit(blank(dist), data, **options)
        numbers = [fit.loglik, *fit.params.values(), *fit.stderr.values()]
    except (es.DataError, es.EstimationError) as error:
        assert may_refuse and str(error)
    else:
        assert np.isfinite(numbers).all()


@settings(max_examples=8)
@given(ANY_FAMILY, st.integers(3, 40), SEEDS, WAYS)
@pytest.mark.filterwarnings("ignore:.*could not be fitted")
def test_intervals_hold_the_estimate_and_widen_with_the_level(dist, n, seed, way):
    rows, step = record(dist, way, n, seed)
    assume(len(rows) and (fit := fitted(blank(dist), rows, step)))
    narrow, wide = fit.confint(0.8), fit.confint(0.95)
    for name, error in fit.stderr.items():
        ends = np.array([wide[name][0], narrow[name][0], fit.params[name], narrow[name][1], wide[name][1]])
        assert np.all(ends[:-1] <= ends[1:] + 1e-3 * error), name


@settings(max_examples=5)
@must_answer([(ORDINARY,)])
@given(ANY_NUMBERS, MAY_REFUSE)
def test_any_input_gives_a_sound_ranking_or_one_of_our_errors(values, may_refuse):
    try:
        ranking = es.select(values)
    except (es.DataError, es.EstimationError) as error:
        assert may_refuse and str(error)
    else:
        assert np.isfinite(ranking.scores).all()
        assert "nan" not in str(ranking).split()


@settings(max_examples=30)
@given(ANY_FAMILY, st.integers(100, 400), SEEDS, WAYS)
def test_no_fit_is_less_likely_than_the_truth_and_order_does_not_matter(dist, n, seed, way):
    rows, step = record(dist, way, n, seed)
    fit = fitted(blank(dist), rows, step)
    assert_as_likely(fit, fitted(blank(dist), rows[np.argsort(rows[:, 0])], step))
    assert fit is None or fit.loglik >= fitted(dist, rows, step).loglik - 1e-8


@given(ANY_FAMILY, SEEDS, WAYS)
def test_weights_equal_repeated_rows(dist, seed, way):
    rows, step = record(dist, way, 120, seed)
    weights = np.random.default_rng(seed).integers(4, size=len(rows))
    assert_as_likely(fitted(blank(dist), rows, step, weights), fitted(blank(dist), rows.repeat(weights, 0), step))


@given(SCALABLE, SEEDS, WAYS, st.integers(-40, 40))
def test_units_do_not_matter(dist, seed, way, power):
    (rows, step), unit = record(dist, way, 150, seed), 10.0**power
    densities = 0 if step else np.sum((rows[:, 0] == rows[:, 1]) & (rows[:, 0] != 0))
    scaled = fitted(blank(dist), rows * unit, step and step * unit)
    assert_as_likely(scaled, fitted(blank(dist), rows, step), -densities * np.log(unit))


@given(SHIFTABLE, SEEDS, WAYS, st.floats(-1e8, 1e8))
def test_offsets_do_not_matter(dist, seed, way, offset):
    rows, step = record(dist, way, 150, seed)
    assert_as_likely(fitted(blank(dist), rows + offset, step), fitted(blank(dist), rows, step), atol=1e-4)


@settings(max_examples=8)
@given(ANY_FAMILY, SEEDS, WAYS)
def test_long_data_fits_as_its_rows_do(dist, seed, way):
    """Repeated often enough, rows go through statistics or a sketch. As weights, they are used one by one."""
    rows, step = record(dist, way, 700, seed)
    long, short = fitted(blank(dist), np.tile(rows, (20, 1)), step), fitted(blank(dist), rows, step, 20)
    assert_as_likely(long, short, atol=0.01)


@given(st.sampled_from([MOMENTS, LOG_MOMENTS, LOG_GAP, Direction(24.0)]), st.integers(1, 49), SEEDS)
def test_merged_parts_equal_the_whole(statistic, cut, seed):
    rng = np.random.default_rng(seed)
    rows = Rows(rng.gamma(5, 1, 50), weights=rng.uniform(0.1, 3, 50))
    merged = statistic.merge(statistic.of(rows.take(slice(cut))), statistic.of(rows.take(slice(cut, None))))
    assert_allclose(merged, statistic.of(rows), rtol=1e-12)
