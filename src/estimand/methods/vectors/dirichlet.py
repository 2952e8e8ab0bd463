"""The likelihoods of a Dirichlet and a DirichletMultinomial, and the search for their alpha."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from estimand.data.matrix import Matrix, column_label
from estimand.data.tallies import Tallies, count_tallies, log_share_sums
from estimand.engine.search import Search, height
from estimand.engine.slopes import prior_slopes, slopes_of
from estimand.errors import EstimationError, NoEstimateError
from estimand.families.categorical import Categorical
from estimand.families.constraints import positive, positive_or_limit
from estimand.families.multivariate.compositions import Dirichlet, DirichletMultinomial, Multinomial
from estimand.methods.categorical import CategoricalFit
from estimand.model.chart import Chart
from estimand.model.priors import priors_of
from estimand.model.transforms import Entries
from estimand.numerics.newton import maximise
from estimand.numerics.solution import LimitNote, Solution, Taylor
from estimand.numerics.special import log_gamma_peak, log_rising_excess
from estimand.numerics.types import Array
from estimand.results.table_fit import TableSolution

# Newton's method holds a square matrix of this width.
_MOST_COLUMNS = 3000
# A concentration this many times the largest total cannot be told from a Multinomial.
_LIMIT = 1e7
# Beyond this count, the log factorials in a log-likelihood are too large to cancel cleanly.
HUGE_COUNT = 1 << 20
# With no more rows than this, the search has one more start.
_FEW_ROWS = 100
# How far short of its limit, relative to the largest total, the alpha is that stands for it.
_NEAR_LIMIT = 1e5

Concentrated = Dirichlet | DirichletMultinomial
# The value, the gradient, and the Hessian as its diagonal part and a number that is added to every entry.
_Separable = tuple[float, Array, Array, float]


def filled(model: Any, matrix: Matrix, **values: Array) -> Any:
    return model.unchecked(model.given | values | {"names": matrix.names})


def _multinomial_loglik(matrix: Matrix, tallies: Tallies, probs: Array) -> float:
    if tallies.totals.max() < HUGE_COUNT:
        return float(tallies.log_arrangements + special.xlogy(tallies.sums, probs).sum())
    dist = Multinomial(probs)
    return float(matrix.fold(lambda block: np.nansum(block.frequencies * dist.logpdf(block.columns.T)), np.add))


class MultinomialSolution(TableSolution):
    """`columns` is the fit to the trials, pooled. Their likelihood differs from the rows' only by a constant."""

    def __init__(self, model: Multinomial, matrix: Matrix, tallies: Tallies) -> None:
        if (prior := model.priors.get("probs")) is not None and (not isinstance(prior, Dirichlet) or prior.holes):
            raise ValueError(f"the prior on probs must be a Dirichlet with its alpha, not {prior!r:.80}")
        labels = [column_label(matrix.names, index) for index in range(matrix.width)]
        self.columns = CategoricalFit(Categorical(model.given["probs"]), labels, tallies.sums, 0)
        probs = self.columns.dist.probs
        super().__init__(
            model, filled(model, matrix, probs=probs), tallies.n, _multinomial_loglik(matrix, tallies, probs)
        )


class AlphaLikelihood:
    """A log-likelihood plus the log prior, as an objective in log alpha."""

    def __init__(self, model: Concentrated, matrix: Matrix, n: float, in_alpha: Callable[[Array], _Separable]) -> None:
        self.model, self.n, self.in_alpha, self.prior = model, n, in_alpha, priors_of(model).get("alpha")
        self.chart, self._names = Chart({"alpha": Entries(positive, matrix.width)}), matrix.names

    def with_alpha(self, alpha: Array) -> Any:
        return self.model.unchecked(self.model.given | {"alpha": alpha, "names": self._names})

    def member(self, point: Array) -> Any:
        return self.with_alpha(self.chart.values(point)["alpha"])

    def __call__(self, point: Array) -> Taylor:
        alpha = self.chart.values(point)["alpha"]
        value, gradient, own, shared = self.in_alpha(alpha)
        if self.prior is not None:
            _, slope, bend = prior_slopes(self.prior)(alpha)
            value, gradient, own = value + self.prior.logpdf(alpha).sum(), gradient + slope, own + bend
        gradient = alpha * gradient
        return value, gradient, np.diag(own * alpha * alpha + gradient) + np.outer(shared * alpha, alpha)


class ThroughLimit:
    """The same likelihood in the first alpha and the others' ratios to it, where the limit is a peak at zero."""

    def __init__(self, likelihood: AlphaLikelihood) -> None:
        self._likelihood = likelihood
        self.chart = Chart({"first": positive_or_limit, "ratios": Entries(positive, likelihood.chart.size - 1)})

    def _alpha(self, point: Array) -> Array:
        first, ratios = self.chart.values(point).values()
        return first * np.concatenate([[1.0], ratios])

    def member(self, point: Array) -> Any:
        return self._likelihood.with_alpha(self._alpha(point))

    def __call__(self, point: Array) -> Taylor:
        jacobian = np.eye(len(point))
        jacobian[:, 0] = -2 / point[0]
        value, gradient, hessian = self._likelihood(np.log(self._alpha(point)))
        hessian = jacobian.T @ hessian @ jacobian
        hessian[0, 0] += 2 * gradient.sum() / point[0] ** 2
        return value, gradient @ jacobian, hessian

    def point_of(self, alpha: Array) -> Array:
        return self.chart.point({"first": alpha[0], "ratios": alpha[1:] / alpha[0]})


class AlphaSolution(TableSolution):
    def __init__(self, likelihood: AlphaLikelihood, alpha: Array, end: Solution[Any] | None = None) -> None:
        """Without the `end` of a climb, alpha was given."""
        self.objective, self.model, self.n = likelihood, likelihood.model, likelihood.n
        self.dist = likelihood.with_alpha(alpha)
        if end is not None:
            self.point, self.value, self.outcome = end.point, end.value, end.outcome

    @cached_property
    def loglik(self) -> float:  # type: ignore[override]
        return float(self.objective.in_alpha(self.dist.alpha)[0])


class _AlphaSearch(Search[Array, TableSolution]):
    def __init__(self, likelihood: AlphaLikelihood, starts: Iterable[Array], most: float = np.inf) -> None:
        """A climb stops once an alpha is above `most`."""
        super().__init__()
        if likelihood.chart.size > _MOST_COLUMNS:
            raise ValueError(f"alpha can be estimated for {_MOST_COLUMNS:,} columns at most; pool the rarest ones")
        self._likelihood, self._starts, self._most = likelihood, starts, np.log(most)

    def starts(self) -> Iterator[Array]:
        prior = self._likelihood.prior
        for alpha in self._starts:
            yield np.where(np.isfinite(prior.logpdf(alpha)), alpha, prior.quantile(np.array([0.5]))) if prior else alpha

    def climb(self, start: Array) -> AlphaSolution:
        likelihood, chart = self._likelihood, self._likelihood.chart
        point = chart.point({"alpha": start})
        end = maximise(likelihood, point, size=likelihood.n, reach=chart.reach, stop=lambda u, _: u.max() > self._most)
        return AlphaSolution(likelihood, chart.values(end.point)["alpha"], end)

    def maxima(self) -> list[TableSolution]:
        """The likelihood is bounded, so a climb that got higher rules out the others."""
        return [best] if (best := max(self.ends, key=height)).converged else []

    def failure(self, furthest: TableSolution | None) -> Exception:
        hint = "" if self._likelihood.prior is None else "; the mode may be at an end of the prior's range"
        return EstimationError(f"the search for alpha did not converge{hint}")


def _shortfall(logs: Array) -> float:
    """How far the geometric means fall short of adding up to one, which is more as the rows differ more."""
    return 1 - np.exp(logs).sum()


def _dirichlet(n: float, logs: Array, alpha: Array) -> _Separable:
    """In terms that do not cancel when alpha is large."""
    total = alpha.sum()
    excess = logs - np.log(alpha / total)
    (own, slope, bend), whole = slopes_of(log_gamma_peak)(alpha), slopes_of(log_gamma_peak)(total)
    value = own.sum() - whole[0] + alpha @ (excess - np.expm1(excess)) - total * _shortfall(logs) - logs.sum()
    return n * value, n * (slope - whole[1] + excess), n * (bend - 1 / alpha), n * (1 / total - whole[2])


def solve_dirichlet(model: Dirichlet, matrix: Matrix, n: float, sums: Array) -> TableSolution:
    """From the sums of the logs of the shares."""
    logs = sums / n
    likelihood, shortfall = AlphaLikelihood(model, matrix, n, partial(_dirichlet, n, logs)), _shortfall(logs)
    if not model.holes:
        return AlphaSolution(likelihood, model.alpha)
    if shortfall < 1e-13 and likelihood.prior is None:
        raise NoEstimateError("the rows are all the same, so alpha runs to infinity")
    total = max((matrix.width - 1) / (2 * max(shortfall, 1e-6 if likelihood.prior else 0)), 1e-2)
    return _AlphaSearch(likelihood, [_rough_inverse_digamma(special.psi(total) + logs)]).solve()


def _rough_inverse_digamma(y: Array) -> Array:
    return np.where(y > -2.22, np.exp(y) + 0.5, -1 / (y + np.euler_gamma))


def _overdispersed(tallies: Tallies, pooled_loglik: float, alpha: Array) -> _Separable:
    """As a difference from the best Multinomial's log-likelihood."""
    sums, trials, total, excess = tallies.sums, tallies.sums.sum(), alpha.sum(), slopes_of(log_rising_excess, 1)
    own, slope, bend = (
        np.bincount(tallies.columns, tallies.weights * part, len(alpha))
        for part in excess(alpha[tallies.columns], tallies.counts)
    )
    whole = np.array(excess(total, tallies.totals)) @ tallies.total_weights
    change = sums @ np.log(np.where(sums > 0, (alpha / total) / (sums / trials), 1.0)) + own.sum() - whole[0]
    gradient = (sums / alpha - trials / total) + (slope - whole[1])
    return pooled_loglik + change, gradient, bend - sums / alpha**2, trials / total**2 - whole[2]


class _OverdispersedSearch(_AlphaSearch):
    """With unequal totals there can be a maximum both at the limit and short of it."""

    def __init__(self, likelihood: AlphaLikelihood, matrix: Matrix, tallies: Tallies, pooled_loglik: float) -> None:
        sums, trials, largest = tallies.sums, tallies.sums.sum(), max(tallies.totals.max(), 1.0)
        shares = np.where(sums > 0, sums / trials, 1 / (trials + matrix.width))
        candidates = np.geomspace(0.1, 100 * largest, 9)[:, None] * shares
        values = np.array([likelihood.in_alpha(alpha)[0] for alpha in candidates])
        is_peak = np.r_[True, values[1:] > values[:-1]] & np.r_[values[:-1] >= values[1:], True]
        # A few long rows can set the pooled shares, and so hide a maximum at which every row counts alike.
        is_peak[1] |= len(tallies.totals) > 1 and tallies.n <= _FEW_ROWS
        super().__init__(likelihood, candidates[is_peak], _LIMIT * largest if likelihood.prior is None else np.inf)
        self._matrix, self._tallies, self._pooled_loglik = matrix, tallies, pooled_loglik

    def limits(self, best: TableSolution | None) -> Iterator[tuple[TableSolution, float]]:
        model, tallies = self._likelihood.model, self._tallies
        rounding = 1e-7 + 1e-14 * tallies.sums.sum()
        if best is None or self._likelihood.prior is not None or best.value > self._pooled_loglik + rounding:
            return
        found = MultinomialSolution(Multinomial(n=model.given["n"], names=model.names), self._matrix, tallies)
        why = "the counts vary no more than a Multinomial's, so alpha runs to infinity"
        found.limit = LimitNote("DirichletMultinomial", "Multinomial", why)
        # Single trials say nothing of overdispersion.
        if (largest := tallies.totals.max()) > 1:
            found.approach = AlphaSolution(self._likelihood, _NEAR_LIMIT * largest * found.dist.probs)
        yield found, np.inf


def solve_counts(model: Multinomial | DirichletMultinomial, matrix: Matrix, tallies: Tallies) -> TableSolution:
    if isinstance(model, Multinomial):
        return MultinomialSolution(model, matrix, tallies)
    trials = tallies.sums.sum()
    pooled_loglik = _multinomial_loglik(matrix, tallies, tallies.sums / trials) if trials else 0.0
    likelihood = AlphaLikelihood(model, matrix, tallies.n, partial(_overdispersed, tallies, pooled_loglik))
    if not model.holes:
        return AlphaSolution(likelihood, model.alpha)
    if likelihood.prior is None:
        _require_spread(matrix, tallies)
    return _OverdispersedSearch(likelihood, matrix, tallies, pooled_loglik).solve()


def solve_composition(model: Any, matrix: Matrix) -> TableSolution:
    """Call it with floating-point warnings silenced."""
    if isinstance(model, Dirichlet):
        return solve_dirichlet(model, matrix, *log_share_sums(matrix))
    return solve_counts(model, matrix, count_tallies(matrix, model.n))


def alpha_likelihood(model: Concentrated, matrix: Matrix) -> AlphaLikelihood:
    """Up to a constant."""
    if isinstance(model, Dirichlet):
        n, sums = log_share_sums(matrix)
        return AlphaLikelihood(model, matrix, n, partial(_dirichlet, n, sums / n))
    tallies = count_tallies(matrix, model.n)
    return AlphaLikelihood(model, matrix, tallies.n, partial(_overdispersed, tallies, 0.0))


def _require_spread(matrix: Matrix, tallies: Tallies) -> None:
    if not tallies.sums.all():
        label = column_label(matrix.names, int(tallies.sums.argmin()))
        raise NoEstimateError(f"{label} is always zero, so its alpha runs to zero; remove it, or give alpha a prior")
    one_each = np.isclose(tallies.weights.sum(), tallies.total_weights @ (tallies.totals > 0), rtol=1e-12, atol=0)
    if one_each and tallies.totals.max() > 1:
        raise NoEstimateError("each row has all its counts in one column, so alpha runs to zero")
