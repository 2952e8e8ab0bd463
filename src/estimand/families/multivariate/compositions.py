"""Shares of a whole, and counts that are split among columns."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from estimand.data.tallies import SUM_TOLERANCE
from estimand.families.base import param, setting, with_signature
from estimand.families.binomial import BetaBinomial, Binomial
from estimand.families.bounded import Beta
from estimand.families.categorical import simplex
from estimand.families.constraints import counts
from estimand.families.multivariate.base import Multivariate, positive_vector
from estimand.numerics.special import digamma_gap, log_gamma_kernel, log_gamma_peak, log_poisson, log_rising_excess
from estimand.numerics.types import Array, Value

# Up to here, differences of log gamma functions lose under 1e-10.
_SMALL = 1 << 13
_LOG_FACTORIALS = special.gammaln(np.arange(1.0, _SMALL + 2))


def log_multinomial(columns: Array, probs: Array) -> Array:
    """The log mass of valid counts, with one observation in each column."""
    totals = np.ones(len(probs)) @ columns
    if totals.max(initial=0) > _SMALL or not probs.all():
        return log_poisson(columns, probs[:, None] * totals).sum(axis=0) - log_poisson(totals, totals)
    arrangements = _LOG_FACTORIALS[totals.astype(int)] - np.ones(len(probs)) @ _LOG_FACTORIALS[columns.astype(int)]
    return arrangements + np.log(probs) @ columns


def _rising_excess(alpha: Array, columns: Array) -> Array:
    """`log_rising_excess` summed down each column, from a table where the counts are small."""
    top = int(columns.max(initial=0))
    if top >= columns.shape[1]:
        return log_rising_excess(alpha[:, None], columns).sum(axis=0)
    table = log_rising_excess(alpha[:, None], np.arange(top + 1.0))
    return np.ones(len(alpha)) @ table.ravel()[columns.astype(int) + (top + 1) * np.arange(len(alpha))[:, None]]


def _share_cov(shares: Array) -> Array:
    return np.diag(shares) - np.outer(shares, shares)


class Composition(Multivariate):
    has_total = True

    def _check(self) -> None:
        super()._check()
        if self.dim == 1:
            raise ValueError(f"{type(self).__name__} needs at least two columns")

    def _own_and_rest(self, name: str, column: Hashable) -> tuple[float, float]:
        (index,) = self.positions([column])
        return self.given[name][index], np.delete(self.given[name], index).sum()


@with_signature
class Dirichlet(Composition):
    """Positive shares that add up to one, with mean `alpha / sum(alpha)`.

    Args:
        alpha: A positive number for each column. The larger their sum, the less the shares vary.
        names: A name for each column. A frame's columns are then picked by name.
    """

    alpha: Value = param(positive_vector)
    names: Value = setting(None, None)
    measure = "densities of shares"

    @cached_property
    def concentration(self) -> float:
        """The sum of `alpha`."""
        self.require_complete()
        return self.alpha.sum()

    @cached_property
    def log_normaliser(self) -> float:
        """The log of the multivariate beta function."""
        return float(special.gammaln(self.alpha).sum() - special.gammaln(self.concentration))

    def _logpdf(self, columns: Array) -> Array:
        totals, logs = np.ones(self.dim) @ columns, np.log(columns)
        if self.concentration > _SMALL:
            kernels = log_gamma_kernel(self.alpha[:, None], columns * (self.concentration / totals))
            value = (kernels - logs).sum(axis=0) - log_gamma_peak(self.concentration)
        else:
            value = (self.alpha - 1) @ logs - self.log_normaliser
        if not np.isfinite(value.sum()):
            on_edge = special.xlogy(self.alpha[:, None] - 1, columns).sum(axis=0) - self.log_normaliser
            value = np.where(np.isfinite(value), value, np.where(columns.min(axis=0) < 0, -np.inf, on_edge))
        return np.where(np.abs(totals - 1) > SUM_TOLERANCE, -np.inf, value)

    def _sample(self, rng: np.random.Generator, count: int) -> Array:
        return rng.dirichlet(self.alpha, count)

    def marginal(self, column: Hashable) -> Beta:
        """The distribution of one share, by name or number."""
        return Beta(*self._own_and_rest("alpha", column))

    @property
    def mean(self) -> Array:
        return (1 / self.concentration) * self.alpha

    @property
    def mode(self) -> Array:
        """NaN if any alpha is below 1, or all are 1."""
        excess = self.concentration - self.dim
        return (self.alpha - 1) / (excess if self.alpha.min() >= 1 and excess else np.nan)

    @property
    def cov(self) -> Array:
        return _share_cov(self.mean) / (self.concentration + 1)

    @property
    def entropy(self) -> float:
        """In nats."""
        total, alpha = self.concentration, self.alpha
        shares = (alpha - 1) * digamma_gap(alpha) - log_gamma_peak(alpha) + np.log(self.mean)
        return float(shares.sum() + log_gamma_peak(total) - (total - self.dim) * digamma_gap(total))

    def to_scipy(self) -> Any:
        """The same distribution, frozen, from `scipy.stats`."""
        from scipy import stats

        self.require_complete()
        return stats.dirichlet(self.alpha)


class _CountComposition(Composition):
    """Counts that add up to `n`. Without it, the mass of a row is conditional on the row's own total."""

    n: Any
    measure = "probabilities given each row's total"

    def set_values(self, spelling: Any, values: dict[str, Any], holes: tuple[str, ...]) -> None:
        if values["n"] is not None:
            total = counts.coerce(values["n"], f"{type(self).__name__}'s n")
            if total.ndim:
                raise ValueError(f"{type(self).__name__}'s n must be one number; leave it out if the totals differ")
            values = values | {"n": int(total)}
        super().set_values(spelling, values, holes)

    def _log_mass(self, columns: Array) -> Array:
        raise NotImplementedError

    def _logpdf(self, columns: Array) -> Array:
        if columns.min() >= 0 and columns.max() < np.inf and (np.rint(columns) == columns).all():
            value = self._log_mass(columns)
        else:
            valid = counts.contains(columns).all(axis=0)
            value = np.where(valid, self._log_mass(np.where(valid, columns, 0.0)), -np.inf)
            value[np.isnan(columns).any(axis=0)] = np.nan
        return value if self.n is None else np.where(np.abs(np.ones(self.dim) @ columns - self.n) > 0, -np.inf, value)

    def _row_probs(self, count: int, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def _sample(self, rng: np.random.Generator, count: int) -> Array:
        return rng.multinomial(self._total, self._row_probs(count, rng), count)

    def draws_like(self, rows: Array, rng: np.random.Generator) -> Array:
        return rng.multinomial(rows.sum(axis=1).astype(np.int64), self._row_probs(len(rows), rng))

    @property
    def _total(self) -> int:
        self.require_complete()
        if self.n is None:
            raise ValueError(f"this needs the {type(self).__name__}'s total; set it with replace(n=...)")
        return self.n


@with_signature
class Multinomial(_CountComposition):
    """How `n` independent trials fall among columns with probabilities `probs`.

    Args:
        probs: A probability for each column. Its prior is a `Dirichlet`.
        n: The total of every row. Without it, each row's mass is conditional on its own total.
        names: A name for each column. A frame's columns are then picked by name.
    """

    probs: Value = param(simplex)
    n: Value = setting(None, None)
    names: Value = setting(None, None)

    def _log_mass(self, columns: Array) -> Array:
        return log_multinomial(columns, self.probs)

    def _row_probs(self, count: int, rng: np.random.Generator) -> Array:
        return self.probs

    def marginal(self, column: Hashable) -> Binomial:
        """The distribution of one count, by name or number."""
        return Binomial(self._total, self._own_and_rest("probs", column)[0])

    @property
    def mean(self) -> Array:
        return self._total * self.probs

    @property
    def cov(self) -> Array:
        return self._total * _share_cov(self.probs)

    @property
    def entropy(self) -> float:
        """In nats."""
        return float(self.to_scipy().entropy())

    def to_scipy(self) -> Any:
        """The same distribution, frozen, from `scipy.stats`."""
        from scipy import stats

        return stats.multinomial(self._total, self.probs)


@with_signature
class DirichletMultinomial(_CountComposition):
    """A Multinomial whose probabilities are drawn from Dirichlet(alpha) for each row.

    Args:
        alpha: A positive number for each column. The smaller their sum, the more the counts are overdispersed.
        n: The total of every row. Without it, each row's mass is conditional on its own total.
        names: A name for each column. A frame's columns are then picked by name.
    """

    alpha: Value = param(positive_vector)
    n: Value = setting(None, None)
    names: Value = setting(None, None)

    @cached_property
    def _shares(self) -> Dirichlet:
        self.require_complete()
        return Dirichlet(self.alpha)

    def _log_mass(self, columns: Array) -> Array:
        totals = np.ones((1, self.dim)) @ columns
        excess = _rising_excess(self.alpha, columns) - _rising_excess(self.alpha.sum(keepdims=True), totals)
        return log_multinomial(columns, self._shares.mean) + excess

    def _row_probs(self, count: int, rng: np.random.Generator) -> Array:
        return rng.dirichlet(self.alpha, count)

    def marginal(self, column: Hashable) -> BetaBinomial:
        """The distribution of one count, by name or number."""
        return BetaBinomial(self._total, *self._own_and_rest("alpha", column))

    @property
    def mean(self) -> Array:
        return self._total * self._shares.mean

    @property
    def cov(self) -> Array:
        return self._total * (self._total + self._shares.concentration) * self._shares.cov

    def to_scipy(self) -> Any:
        """The same distribution, frozen, from `scipy.stats`."""
        from scipy import stats

        return stats.dirichlet_multinomial(self.alpha, self._total)
