"""Totals of a random number of losses, against series, closed forms and Panjer's recursion."""

import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import special, stats

import estimand as es

approx = pytest.approx
LEVELS = np.array([0.999, 0.9, 0.5, 0.1, 0.01, 1e-4, 1e-9, 1e-25])


def close(expected, rel=1e-5):
    return approx(expected, rel=rel, abs=0)


def series(count, of_sum):
    """The sum over k > 0 of P(k losses) of_sum(k, x)."""
    k = np.arange(max(count.quantile(1e-45), 1), count.isf(1e-45) + 1)
    masses = count.pdf(k)
    return np.vectorize(lambda x: masses @ of_sum(k, x))


def panjer(a, b, none, sizes):
    """The total's masses, for a count with p[k] = (a + b / k) p[k - 1]. `none` is the probability of a zero total."""
    found, j = np.r_[none, np.zeros(len(sizes) - 1)], np.arange(1, len(sizes))
    for x in j:
        found[x] = ((a + b * j[:x] / x) * sizes[1 : x + 1]) @ found[x - 1 :: -1] / (1 - a * sizes[0])
    return found


@pytest.mark.parametrize(
    ("count", "shape"),
    [
        (es.Poisson(1e-8), 2),
        (es.Poisson(0.3), 1),
        (es.Poisson(5), 0.05),
        (es.Poisson(3), 1e4),
        (es.Poisson(200), 0.5),
        (es.Poisson(1e5), 2),
        (es.NegativeBinomial(100, 0.05), 2),
        (es.Binomial(3, 1), 2),
        (es.Binomial(50, 0.7), 2),
        (es.Bernoulli(0.3), 2),
        (es.Binomial(1, 0.999), 2),
        (es.BetaBinomial(100, 2, 3), 1),
        (es.ZeroInflated(es.Poisson(300), 0.3), 2),
        (es.Mixture([es.Poisson(3), es.Poisson(3000)], [0.5, 0.5]), 2),
    ],
    ids=str,
)
def test_sums_of_gammas(count, shape):
    total, sf = es.Compound(count, es.Gamma(shape, 1)), series(count, lambda k, x: special.gammaincc(k * shape, x))
    p, none = LEVELS * count.sf(0), count.pdf(0)
    x = total.isf(p)
    assert sf(x) == close(p) and total.sf(x) == close(p, 1e-8)
    assert total.pdf(x[1:2]) == close(series(count, lambda k, x: stats.gamma.pdf(x, k * shape))(x[1:2]), 1e-3)
    assert (total.pdf(0), total.cdf(0), total.cdf(-1), total.quantile(none / 2)) == close((none, none, 0, 0), 1e-12)
    excess = series(
        count, lambda k, x: k * shape * special.gammaincc(k * shape + 1, x) - x * special.gammaincc(k * shape, x)
    )(x[4])
    assert total.tail_mean(1 - p[4]) == close(x[4] + excess / p[4])
    assert total.limited_mean(x[4]) == close(count.mean * shape - excess)
    assert total.variance == close(count.mean * shape + count.variance * shape**2, 1e-12)


def test_the_lower_tail_and_a_vast_count():
    total, p = es.Compound(count := es.Poisson(200), es.Gamma(2, 1)), np.array([1e-25, 1e-12, 1e-4])
    assert series(count, lambda k, x: special.gammainc(2 * k, x))(total.quantile(p)) == close(p, 1e-4)
    assert total.mode == approx(398.0, abs=0.05)
    total = es.Compound(es.Poisson(1e9), es.Exponential(1))
    assert (total.quantile([0.01, 0.995]) - 1e9) / 2e9**0.5 == close(special.ndtri([0.01, 0.995]), 1e-3)


@pytest.mark.parametrize("unit", [1e-20, 1, 1e20])
def test_geometric_of_exponentials_is_exponential(unit):
    total = es.Compound(es.Geometric(0.1), es.Exponential(1 / unit))
    assert total.isf([*LEVELS[2:], 1e-200]) == close(10 * unit * np.log(0.9 / np.r_[LEVELS[2:], 1e-200]), 1e-4)
    assert total.remaining_life(7 * unit).mean == close(10 * unit)


@pytest.mark.parametrize("rate", [1e-6, 20, 1e6])
def test_a_tail_with_no_mean(rate):
    """Levy's distribution is stable: the sum of k has k^2 times the scale."""
    total, p = es.Compound(count := es.Poisson(rate), es.InverseGamma(0.5, 1)), np.r_[LEVELS, 1e-60] * min(rate, 1)
    assert series(count, lambda k, x: special.erf(k / np.sqrt(x)))(total.isf(p)) == close(p)
    assert total.mean == total.variance == total.tail_mean(0.5) == np.inf


@pytest.mark.parametrize(
    ("size", "reference", "deductible", "limit", "step"),
    [
        (es.LogNormal(0, 1.5), stats.lognorm(1.5), 0, np.inf, 0.04),
        (es.Pareto(1.2, 1), stats.pareto(1.2), 0, np.inf, 0.04),
        (es.Pareto(1.2, 1), stats.pareto(1.2), 3, 10, 0.02),
        (es.Uniform(1, 2), stats.uniform(1, 1), 0, np.inf, 0.005),
    ],
)
def test_against_panjers_recursion(size, reference, deductible, limit, step):
    x = step * (np.arange(5000) + 0.5)
    sizes = np.diff(np.r_[0, np.where(x < limit, reference.cdf(deductible + x), 1)])
    # NegativeBinomial(6, 4) has p = 0.4.
    cdf = np.cumsum(panjer(0.6, 1.8, (0.4 / (1 - 0.6 * sizes[0])) ** 4, sizes))
    total, at = es.Compound(es.NegativeBinomial(6, 4), size, deductible, limit), [250, 620, 1700, 2900, 4900]
    assert total.cdf(x[at]) == approx(cdf[at], abs=1e-4)
    assert total.quantile(cdf[at]) == close(x[at], 1e-3)


def test_whole_sizes_are_exact():
    k = np.arange(400)
    paid = np.bincount(np.clip(k - 3, 0, 12), stats.nbinom.pmf(k, 2, 1 / 6), len(k))
    for total, sizes in (
        (es.Compound(es.Poisson(4), es.Poisson(3)), stats.poisson.pmf(k, 3)),
        (es.Compound(es.Poisson(4), es.NegativeBinomial(10, 2), 3, 12), paid),
        (es.Compound(es.Poisson(4), es.Zipf(2.5)), stats.zipf.pmf(k, 2.5)),
    ):
        masses = panjer(0, 4, np.exp(4 * (sizes[0] - 1)), sizes)
        assert total.pdf(k[:150]) == close(masses[:150], 1e-6)
        assert np.array_equal(total.quantile(LEVELS[:5]), np.searchsorted(masses.cumsum(), LEVELS[:5]))
        assert np.array_equal(total.quantile(total.cdf(k[:40])), k[:40])
        assert (total.mode, total.pdf(2.5)) == (masses.argmax(), 0)
    # A Poisson number of logarithmic sizes is negative binomial; here so is a geometric number of geometric ones.
    total = es.Compound(es.Geometric(0.01), es.Truncated(es.Geometric(1e-4), 1))
    assert total.isf([0.5, 1e-6]) == close(np.log(np.array([0.5, 1e-6]) / 0.99) / np.log1p(-1e-6))


def test_a_limit_makes_masses():
    total = es.Compound(es.Poisson(2), es.Exponential(1), deductible=np.log(4), limit=1.5)
    capped, k = 0.5 * np.exp(-1.5), np.arange(4)
    assert total.pdf(1.5 * k) == close(np.exp(-0.5) * capped**k / special.factorial(k), 1e-12)
    assert total.probability(1.5, 1.5) == close(np.exp(-0.5) * capped, 1e-9)
    assert total.quantile(total.cdf(1.5) - np.array([0, 0.06])).tolist() == [1.5, 1.5]
    # Short of the limit no loss is capped, so the sums are Gammas.
    assert total.cdf(1.2) == close(np.exp(-0.5) + series(es.Poisson(0.5), special.gammainc)(1.2), 1e-6)
    assert (total.mean, total.variance) == close((0.5 - capped, 1 - 5 * capped), 1e-10)
    assert total.expect(np.square) == close(total.variance + total.mean**2)
    only_masses = es.Compound(es.Poisson(5), es.Pareto(2, 1), limit=0.5)
    assert only_masses.mode in (2, 2.5)
    assert np.array_equal(only_masses.isf(LEVELS), es.Poisson(5).isf(LEVELS) / 2)
    assert es.Compound(es.Poisson(5), es.Cured(es.Gamma(2, 1), 1), limit=3).quantile(0.5) == 15


@pytest.mark.parametrize(
    "total",
    [
        es.Compound(es.ZeroInflated(es.Poisson(2.581), 0.9), es.Beta(1.281, 4.0477), limit=0.1887),
        es.Compound(es.Truncated(es.Poisson(0.45), 3), es.Pareto(1.6, 0.034), limit=0.052),
        es.Compound(es.Poisson(3), es.Exponential(1), limit=0.3),
    ],
)
def test_masses_at_the_median_are_counted_once(total):
    assert total.tail_mean(0) == close(total.mean)


def test_a_deductible_thins_any_count():
    size, count = es.Exponential(1), es.Hurdle(es.NegativeBinomial(300, 4), 0.2)
    thinned = es.Compound(es.Hurdle(es.NegativeBinomial(300, 4), 0.2), es.ZeroInflated(size, 0.9))
    kept = 0.8 / es.NegativeBinomial(300, 4).sf(0)
    sf = series(es.NegativeBinomial(30, 4), special.gammaincc)
    for total in (es.Compound(count, size, deductible=np.log(10)), thinned):
        assert kept * sf(total.isf(LEVELS[2:])) == close(LEVELS[2:])


def test_rare_and_distant_losses():
    sizes = es.Mixture([es.Exponential(1), es.Gamma(100, 1e-5)], [0.9999, 0.0001])
    total, p = es.Compound(es.Poisson(20), sizes), np.array([1e-3, 1e-6, 1e-12])
    assert series(es.Poisson(0.002), lambda k, x: special.gammaincc(100 * k, 1e-5 * (x - 20)))(total.isf(p)) == close(
        p, 1e-4
    )


def test_nothing_to_pay():
    for total in (es.Compound(es.Poisson(0), es.Pareto(0.5, 1)), es.Compound(es.Poisson(3), es.Uniform(0, 1), 2)):
        answers = total.mean, total.sd, total.quantile(0.99), total.tail_mean(0.9), total.sf(0), total.sample(seed=0)
        assert answers == (0,) * 6


@pytest.mark.parametrize("rate", [2, 100])
def test_draws(rate):
    total = es.Compound(es.Poisson(rate), es.LogNormal(0, 1), deductible=1, limit=3)
    draws, x = total.sample(5000, seed=0), total.quantile([0.2, 0.5, 0.8, 0.97])
    assert (draws[:, None] <= x).mean(axis=0) == approx(total.cdf(x), abs=0.02)


def test_batches():
    counts, limits = [2.0, 30.0], [[1.0], [4.0]]
    total = es.Compound(es.Poisson(counts), es.Gamma(2, 1), limit=limits)
    alone = [[es.Compound(es.Poisson(rate), es.Gamma(2, 1), limit=limit) for rate in counts] for (limit,) in limits]
    for ask in (lambda d: d.quantile(0.9), lambda d: d.sf(3.3), lambda d: d.sd, lambda d: d.tail_mean(0.9)):
        assert ask(total) == close(np.array([[ask(d) for d in row] for row in alone]), 1e-7)
    assert total.sample(3000, seed=0).mean(axis=0) == close(total.mean, 0.05)


def test_answers_do_not_depend_on_earlier_questions():
    first, second = (es.Compound(es.Poisson(30), es.LogNormal(0, 2)) for _ in range(2))
    first.isf(1e-12), first.quantile(1e-9)
    assert np.array_equal(first.cdf([20, 200, 9000]), second.cdf([20, 200, 9000]))


def test_an_interval_for_a_quantile_of_the_total():
    fit = es.fit(es.Exponential(), es.Exponential(0.01).sample(80, seed=0))
    found = fit.estimate(lambda size: es.Compound(es.Geometric(0.1), size).quantile(0.99))
    assert (found.high, found.low) == close(tuple(10 * np.log(90) / np.array(fit.confint()["rate"])), 1e-4)


def test_it_is_copied_saved_and_drawn(tmp_path):
    total = es.Compound(es.Poisson(2), es.Weibull(2, 3).remaining_life(1), limit=2)
    total.quantile(0.9)
    assert (
        pickle.loads(pickle.dumps(total))
        == total
        == eval(repr(total), vars(es) | {n: getattr(es, n) for n in es.__all__})
    )
    total.save(tmp_path / "total.json")
    assert es.load(tmp_path / "total.json").quantile(0.9) == total.quantile(0.9)
    assert total.replace(limit=None).mean > total.mean
    names = total.plot(ax=Figure().add_subplot()).get_legend_handles_labels()[1]
    assert names[0] == f"{np.exp(-2):.1%} is exactly 0" and names[1].endswith("exactly 2")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: es.fit(es.Compound(es.Poisson(), es.Gamma()), [0, 1, 2]), "count needs all its parameters.*Tweedie"),
        (lambda: es.Compound(es.Poisson(1), es.Gamma), "size needs all its parameters"),
        (lambda: es.fit(es.Compound(es.Poisson(1), es.Gamma(1, 1)), [0, 1, 2]), "cannot be part of a model"),
        (lambda: es.Compound(3, es.Gamma(1, 1)), "count must be a distribution"),
        (lambda: es.Compound(es.fit(es.Poisson(), [1, 2]), es.Gamma(1, 1)), "a fit's is its dist"),
        (lambda: es.Compound(es.Gamma(1, 1), es.Poisson(1)), "on 0, 1, 2"),
        (lambda: es.Compound(es.Poisson(1), es.Normal(1, 1)), "can be negative"),
        (lambda: es.Compound(es.Poisson(1), es.Cured(es.Gamma(1, 1), 0.1)), "needs a limit"),
        (lambda: es.Compound(es.Poisson(1), es.Gamma(1, 1), -1), "deductible must be"),
        (lambda: es.Compound(es.Poisson(1), es.Gamma(1, 1), limit=0), "limit must be"),
        (lambda: es.Compound(es.Poisson(1), es.Poisson(1), 0.5), "whole numbers"),
        (lambda: es.Compound(es.Zipf(1.5), es.Gamma(1, 1)).quantile(0.5), "too many to tabulate"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_sizes_that_start_above_zero_keep_their_lower_tail():
    # Just above its least, the sum of three is in a corner of a cube, where the density is level.
    count, size, gaps = es.Truncated(es.Poisson(0.45), 3), es.Pareto(1.6, 0.034), np.array([1e-6, 1e-7, 1e-8])
    rate = 1.6 / 0.034
    expected = count.pdf(3) * (rate * gaps) ** 3 / 6 * (1 - 2.6 / 0.034 * gaps * 3 / 4)
    assert es.Compound(count, size, limit=0.052).cdf(0.102 + gaps) == close(expected, 2e-5)


def test_a_replicate_of_an_empirical_size_is_exact_enough():
    # Of at most three claims, every sum can be listed.
    x, count, levels = np.random.default_rng(0).gamma(2, 5, 100), es.Binomial(3, 0.7), [0.1, 0.5, 0.9, 0.99]
    sums = [np.zeros(1), x, two := np.add.outer(x, x).ravel(), np.add.outer(two, x).ravel()]
    replicate = es.fit(es.Empirical(), x).dist.with_weights(np.full(100, 0.01))
    found = es.Compound(count, replicate).quantile(levels)
    reached = sum(count.pdf(k) * np.mean(own[:, None] <= found, axis=0) for k, own in enumerate(sums))
    assert reached == approx(levels, abs=0.002)
