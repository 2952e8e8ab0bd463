"""Fits of Multinomial, Dirichlet and DirichletMultinomial. A row with a missing entry is left out."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import special

from estimand.data.matrix import Matrix, column_label
from estimand.data.tallies import Tallies, count_tallies, log_share_sums
from estimand.engine.slopes import prior_slopes, slopes_of
from estimand.errors import EstimationError, NoEstimateError
from estimand.families.categorical import Categorical
from estimand.families.constraints import Constraint, positive
from estimand.families.multivariate.compositions import Dirichlet, DirichletMultinomial, Multinomial
from estimand.methods.categorical import CategoricalFit
from estimand.model.priors import priors_of
from estimand.numerics.newton import covariance, maximise
from estimand.numerics.solution import LimitNote, Solution, Taylor
from estimand.numerics.special import log_gamma_peak, log_rising_excess
from estimand.numerics.types import Array, Seed
from estimand.results.intervals import ConfidenceIntervals
from estimand.results.result import Part
from estimand.results.surface import Surface
from estimand.results.table_fit import ENDLESS, TableFit, reading

# Newton's method holds a square matrix of this width.
_MOST_COLUMNS = 3000
# A concentration this many times the largest total cannot be told from a Multinomial.
_LIMIT = 1e7
# Beyond this count, the log factorials in a log-likelihood are too large to cancel cleanly.
_HUGE = 1 << 20
# The longest first step in log alpha.
_REACH = 1.5
_FEW_ROWS = 100


class CompositionFit(TableFit):
    """A family of shares or of split counts, fitted."""

    def _parts(self) -> list[Part]:
        (name,) = self.dist.spelling.constraints
        values = self.dist.given[name]
        quantities = {name: (values, self.stderr.get(name))}
        if name == "alpha":
            quantities["mean share"] = np.round(values / values.sum(), 4), None
        return [self._title(), *self._by_column(quantities), *self._closing_parts()]


def filled(model: Any, matrix: Matrix, **values: Array) -> Any:
    return model.unchecked(model.given | values | {"names": matrix.names})


def _multinomial_loglik(matrix: Matrix, tallies: Tallies, probs: Array) -> float:
    if tallies.totals.max() < _HUGE:
        return float(tallies.log_arrangements + special.xlogy(tallies.sums, probs).sum())
    dist = Multinomial(probs)
    return float(matrix.fold(lambda block: np.nansum(block.frequencies * dist.logpdf(block.columns.T)), np.add))


class MultinomialFit(CompositionFit):
    """`counts` has each column's sum."""

    # Where this is a DirichletMultinomial's limit: that family's likelihood, and an alpha close to the limit.
    _approach: "tuple[_Likelihood, Array] | None" = None

    def __init__(self, model: Multinomial, matrix: Matrix, tallies: Tallies) -> None:
        if (prior := model.priors.get("probs")) is not None and (not isinstance(prior, Dirichlet) or prior.holes):
            raise ValueError(f"the prior on probs must be a Dirichlet with its alpha, not {prior!r:.80}")
        self.counts = tallies.sums
        # The trials, pooled. Their likelihood differs from the rows' only by a constant.
        labels = [column_label(matrix.names, index) for index in range(matrix.width)]
        self._columns = CategoricalFit(Categorical(model.given["probs"]), labels, self.counts, 0)
        probs = self._columns.dist.probs
        loglik = _multinomial_loglik(matrix, tallies, probs)
        super().__init__(model, matrix, filled(model, matrix, probs=probs), tallies.n, loglik)
        if model.holes and not probs.all():
            self.notes.append("A column that never occurs has no useful standard error; confint gives its range.")

    @property
    def _inverse_information(self) -> Array:
        return self._columns.cov

    @cached_property
    def stderr(self) -> dict[str, Any]:
        return self._columns.stderr if self._sandwich is None else {"probs": np.sqrt(self.cov.diagonal())}

    @cached_property
    def _surface(self) -> Surface:
        pooled = self._columns._surface
        return replace(pooled, dist=lambda point: filled(self.dist, self._matrix, probs=pooled.dist(point).probs))

    @cached_property
    def _surface_short_of_limit(self) -> Surface:
        if self._approach is None:
            return self._surface
        # Some overdispersion is plausible too. With alpha proportional to 1 / u^2, the limit is a peak at u = 0.
        likelihood, near = self._approach

        def log_alpha(point: Array) -> Array:
            return np.r_[0.0, point[1:]] - np.log(point[0] ** 2)

        def objective(point: Array) -> Taylor:
            jacobian = np.eye(len(point))
            jacobian[:, 0] = -2 / point[0]
            value, gradient, hessian = likelihood(log_alpha(point))
            hessian = jacobian.T @ hessian @ jacobian
            hessian[0, 0] += 2 * gradient.sum() / point[0] ** 2
            return value, gradient @ jacobian, hessian

        def dist(point: Array) -> Any:
            return filled(self.model, self._matrix, alpha=np.exp(log_alpha(point)))

        start = np.r_[near[0] ** -0.5, np.log(near[1:] / near[0])]
        return Surface(objective, dist, start, self.n, np.full(len(near), _REACH))

    def _direct_intervals(
        self, level: float, method: str, replicates: int | None, seed: Seed
    ) -> ConfidenceIntervals | None:
        """Only "resample" and sampling weights need whole rows."""
        if method == "resample" or self._sandwich is not None:
            return None
        return self._columns.confint(level, method, replicates=replicates, seed=seed)


def _fit_multinomial(model: Multinomial, matrix: Matrix, tallies: Tallies | None = None) -> MultinomialFit:
    return MultinomialFit(model, matrix, tallies or count_tallies(matrix, model.n))


class AlphaFit(CompositionFit):
    """A Dirichlet or a DirichletMultinomial, fitted."""

    def __init__(self, model: Any, matrix: Matrix, likelihood: "_Likelihood", alpha: Array) -> None:
        loglik = float(likelihood.in_alpha(alpha)[0])
        super().__init__(model, matrix, filled(model, matrix, alpha=alpha), likelihood.n, loglik)
        self._likelihood = likelihood

    @cached_property
    def _inverse_information(self) -> Array:
        if not self._estimated:
            return np.empty((0, 0))
        with np.errstate(all="ignore"):
            return covariance(self._likelihood(np.log(self.dist.alpha))[2]) * np.outer(self.dist.alpha, self.dist.alpha)

    @cached_property
    def _surface(self) -> Surface:
        if not self._estimated:
            return Surface(lambda point: (self.loglik, point, self.cov), lambda _: self.dist, np.empty(0), self.n)

        def dist(point: Array) -> Any:
            return filled(self.dist, self._matrix, alpha=np.exp(point))

        return Surface(self._likelihood, dist, np.log(self.dist.alpha), self.n, np.full(self.dist.dim, _REACH))

    def _short_of_limit(self, limit: Multinomial) -> DirichletMultinomial:
        return filled(self.dist, self._matrix, alpha=ENDLESS * limit.probs)

    def _parameter_scale(self, name: str) -> Constraint:
        return positive


# The value, the gradient, and the Hessian as its diagonal part and a number that is added to every entry.
_Separable = tuple[float, Array, Array, float]


class _Likelihood:
    """A log-likelihood plus the log prior, as an objective in log alpha."""

    def __init__(self, model: Any, n: float, in_alpha: Callable[[Array], _Separable]) -> None:
        self.n, self.in_alpha, self.prior = n, in_alpha, priors_of(model).get("alpha")

    def __call__(self, point: Array) -> Taylor:
        alpha = np.exp(point)
        value, gradient, own, shared = self.in_alpha(alpha)
        if self.prior is not None:
            _, slope, bend = prior_slopes(self.prior)(alpha)
            value, gradient, own = value + self.prior.logpdf(alpha).sum(), gradient + slope, own + bend
        gradient = alpha * gradient
        return value, gradient, np.diag(own * alpha * alpha + gradient) + np.outer(shared * alpha, alpha)

    def climb(self, alpha: Array, most: float = np.inf) -> Solution[Any]:
        if len(alpha) > _MOST_COLUMNS:
            raise ValueError(f"alpha can be estimated for {_MOST_COLUMNS:,} columns at most; pool the rarest ones")
        if self.prior is not None:
            alpha = np.where(np.isfinite(self.prior.logpdf(alpha)), alpha, self.prior.quantile(np.array([0.5])))
        reach = np.full(len(alpha), _REACH)
        return maximise(self, np.log(alpha), size=self.n, reach=reach, stop=lambda u, _: u.max() > np.log(most))

    def alpha(self, peak: Solution[Any]) -> Array:
        if not peak.converged:
            hint = "" if self.prior is None else "; the mode may be at an end of the prior's range"
            raise EstimationError(f"the search for alpha did not converge{hint}")
        return np.exp(peak.point)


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


def _fit_dirichlet(model: Dirichlet, matrix: Matrix, summary: tuple[float, Array] | None = None) -> AlphaFit:
    n, sums = summary or log_share_sums(matrix)
    logs = sums / n
    likelihood, shortfall = _Likelihood(model, n, partial(_dirichlet, n, logs)), _shortfall(logs)
    if not model.holes:
        return AlphaFit(model, matrix, likelihood, model.alpha)
    if shortfall < 1e-13 and likelihood.prior is None:
        raise NoEstimateError("the rows are all the same, so alpha runs to infinity")
    total = max((matrix.width - 1) / (2 * max(shortfall, 1e-6 if likelihood.prior else 0)), 1e-2)
    start = _rough_inverse_digamma(special.psi(total) + logs)
    return AlphaFit(model, matrix, likelihood, likelihood.alpha(likelihood.climb(start)))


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


def _fit_overdispersed(model: DirichletMultinomial, matrix: Matrix, tallies: Tallies | None = None) -> CompositionFit:
    tallies = tallies or count_tallies(matrix, model.n)
    sums, width, trials = tallies.sums, matrix.width, tallies.sums.sum()
    pooled_loglik = _multinomial_loglik(matrix, tallies, sums / trials) if trials else 0.0
    likelihood = _Likelihood(model, tallies.n, partial(_overdispersed, tallies, pooled_loglik))
    if not model.holes:
        return AlphaFit(model, matrix, likelihood, model.alpha)
    if likelihood.prior is None:
        _require_spread(matrix, tallies)
    # With unequal totals there can be a maximum both at the limit and short of it.
    shares, largest = np.where(sums > 0, sums / trials, 1 / (trials + width)), max(tallies.totals.max(), 1.0)
    candidates = np.geomspace(0.1, 100 * largest, 9)[:, None] * shares
    values = np.array([likelihood.in_alpha(alpha)[0] for alpha in candidates])
    is_peak = np.r_[True, values[1:] > values[:-1]] & np.r_[values[:-1] >= values[1:], True]
    # A few long rows can set the pooled shares, and so hide a maximum at which every row counts alike.
    is_peak[1] |= len(tallies.totals) > 1 and tallies.n <= _FEW_ROWS
    most = _LIMIT * largest if likelihood.prior is None else np.inf
    peaks = [likelihood.climb(alpha, most) for alpha in candidates[is_peak]]
    best = max(peaks, key=lambda peak: peak.value)
    if likelihood.prior is not None or best.value > pooled_loglik + 1e-7 + 1e-14 * trials:
        return AlphaFit(model, matrix, likelihood, likelihood.alpha(best))
    fit = MultinomialFit(Multinomial(n=model.n, names=model.names), matrix, tallies)
    fit.model, fit.at_limit, fit.n_params = model, True, width
    fit._refitter = _fit_multinomial
    if largest > 1:
        fit._approach = likelihood, 1e5 * largest * shares
    why = "the counts vary no more than a Multinomial's, so alpha runs to infinity"
    fit.limit_note = LimitNote("DirichletMultinomial", "Multinomial", why)
    fit.notes.append(str(fit.limit_note))
    return fit


def alpha_likelihood(model: Dirichlet | DirichletMultinomial, matrix: Matrix) -> _Likelihood:
    """Up to a constant."""
    if isinstance(model, Dirichlet):
        n, sums = log_share_sums(matrix)
        return _Likelihood(model, n, partial(_dirichlet, n, sums / n))
    tallies = count_tallies(matrix, model.n)
    return _Likelihood(model, tallies.n, partial(_overdispersed, tallies, 0.0))


def _require_spread(matrix: Matrix, tallies: Tallies) -> None:
    if not tallies.sums.all():
        label = column_label(matrix.names, int(tallies.sums.argmin()))
        raise NoEstimateError(f"{label} is always zero, so its alpha runs to zero; remove it, or give alpha a prior")
    one_each = np.isclose(tallies.weights.sum(), tallies.total_weights @ (tallies.totals > 0), rtol=1e-12, atol=0)
    if one_each and tallies.totals.max() > 1:
        raise NoEstimateError("each row has all its counts in one column, so alpha runs to zero")


fit_multinomial = reading(_fit_multinomial)
fit_dirichlet = reading(_fit_dirichlet)
fit_dirichlet_multinomial = reading(_fit_overdispersed)
