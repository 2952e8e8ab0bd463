"""Latent classes against StepMix, copulas against copulas, copulae and statsmodels, and mixed regressions against R.

The two copula packages need pandas 2, so they may need an environment of their own.
"""

import shutil

import numpy as np
from accuracy.column_problems import correlations, latent_classes, regressions
from accuracy.flexmix import flexmix
from checks import no_lower
from harness import Timed, on_one_and_all_threads, optional, race, rng, sized
from scipy import stats
from statsmodels.distributions.copula.api import CopulaDistribution, GaussianCopula

import estimand as es

stepmix, copulae, copulas = map(optional, ["stepmix.stepmix", "copulae", "copulas.multivariate"])

# The peers' random starts. With fewer, they often miss the optimum.
STARTS = 5
as_likely = no_lower(1e-3)


def _stepmix(table, k):
    kinds = {"l": "categorical", "f": "binary", "n": "gaussian_diag"}
    suffix, blocks, columns = "_nan" * bool(table.isna().any(axis=None)), {}, []
    for letter, kind in kinds.items():
        if names := [name for name in table if name[0] == letter]:
            blocks[letter] = {"model": kind + suffix, "n_columns": len(names)}
            columns += [
                table[name].map(dict(zip("abcd", range(4), strict=True)).get if letter == "l" else float)
                for name in names
            ]
    x = np.array(columns, float).T
    peer = stepmix.StepMix(k, measurement=blocks, n_init=STARTS, abs_tol=1e-6, random_state=0, progress_bar=0)
    return lambda: peer.fit(x).score(x) * len(x)


def bench_classes():
    for rows, k, kinds, gaps in (
        (500, 3, "f" * 8, 0),
        (20_000, 4, "l" * 10, 0),
        (2000, 3, "llffnnn", 0),
        (20_000, 4, "lllffnnn", 0.1),
    ):
        model, table, _ = latent_classes(rng.integers(99), rows := sized(rows), k, kinds, gaps)
        what = {"f": "flags", "l": "labels"}[kinds[0]] if len(set(kinds)) == 1 else "mixed columns"
        work = f"{k} latent classes, {rows:,} x {len(kinds)} {what}{', with gaps' * bool(gaps)}"
        peers = on_one_and_all_threads({"StepMix": _stepmix(table, k)})
        yield race(work, lambda: es.fit(model, table).loglik, peers, as_likely)


def _by_statsmodels(table):
    """SciPy's margins, and the correlations that Kendall's tau implies."""
    margins = [stats.gamma(*stats.gamma.fit(table[name], floc=0)) for name in table]
    pairs = np.eye(len(margins))
    for a, b in zip(*np.triu_indices(len(margins), 1), strict=True):
        pairs[a, b] = pairs[b, a] = GaussianCopula().fit_corr_param(table.values[:, [a, b]])
    return CopulaDistribution(GaussianCopula(pairs, len(margins)), margins)


def _by_copulae(table, kind):
    margins = [stats.gamma(*stats.gamma.fit(table[name], floc=0)) for name in table]
    shares = np.transpose([own.cdf(table[name]) for own, name in zip(margins, table, strict=True)])
    return margins, shares, getattr(copulae, kind)(len(margins)).fit(shares, to_pobs=False, verbose=0)


def _by_copulas(table):
    peer = copulas.GaussianMultivariate()
    peer.fit(table)
    return peer


def _loglik(table, found):
    """Outside the timing, by each package's own density where it has one."""
    if isinstance(found, tuple):
        margins, shares, copula = found
        return copula.log_lik(shares, to_pobs=False) + sum(
            own.logpdf(table[name]).sum() for own, name in zip(margins, table, strict=True)
        )
    if not hasattr(found, "univariates"):
        return found.logpdf(table.values).sum()
    each = list(zip(found.univariates, table.values.T, strict=True))
    z = stats.norm.ppf(np.clip([own.cdf(x) for own, x in each], 1e-12, 1 - 1e-12)).T
    joint = stats.multivariate_normal(cov=found.correlation).logpdf(z).sum() - stats.norm.logpdf(z).sum()
    return joint + sum(np.log(own.pdf(x)).sum() for own, x in each)


def bench_copulas():
    for rows, width, df in ((1000, 3, None), (sized(20_000), 8, None), (2000, 4, 5)):
        margins = {f"x{j}": es.Gamma(2 + j, 1) for j in range(width)}
        table = es.Copula(margins, correlations(width, rng), df).sample(rows, rng)
        model = es.Copula(dict.fromkeys(margins, es.Gamma()), kind="t" if df else "gaussian")
        peers = {"statsmodels": lambda: _by_statsmodels(table)} if df is None else {}
        if width < 8:  # beyond that it takes minutes
            peers["copulae"] = lambda: _by_copulae(table, "StudentCopula" if df else "GaussianCopula")

        def is_as_likely(ours, theirs):
            return as_likely(_loglik(table, ours), _loglik(table, theirs))

        work = f"{'t' if df else 'Gaussian'} copula of Gammas, {rows:,} x {width}"
        yield race(work, lambda: es.fit(model, table).dist, peers, is_as_likely)
    margins = {"a": es.LogNormal(0, 1), "b": es.Weibull(1.5, 3), "c": es.StudentT(4, 0, 1), "d": es.Beta(2, 5)}
    truth = es.Copula(margins, correlations(4, rng))
    table, unseen = truth.sample(2000, rng), truth.sample(2000, rng)

    def predicts_as_well(ours, theirs):
        """The peer's margins have more parameters, and some are kernel densities."""
        return not _loglik(unseen, ours) < _loglik(unseen, theirs) - 1

    peers = {"copulas": lambda: _by_copulas(table)}
    yield race(
        "Copula, choosing the margins, 2,000 x 4", lambda: es.fit(es.Copula(), table).dist, peers, predicts_as_well
    )


def bench_regressions():
    if not shutil.which("Rscript"):
        raise ModuleNotFoundError(name="R")
    for rows, k, family, has_weights in (
        (500, 2, es.Normal, False),
        (3000, 3, es.Normal, True),
        (1000, 3, es.Poisson, False),
        (20_000, 3, es.Poisson, True),
    ):
        table, formula, model = regressions(1 + 3 * rng.integers(99), sized(rows), k, family, has_weights)
        work = f"Mixture of {k} {family.__name__} regressions, {len(table):,} rows{', weights ~ z' * has_weights}"
        peers = {"flexmix": lambda: Timed(*flexmix(table, formula, model, STARTS)[::-1])}
        yield race(work, lambda: es.regress(formula, table, model).loglik, peers, as_likely)
