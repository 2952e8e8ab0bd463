"""Fits as a likelihood-ratio test sees them: their rows, how to draw new values there, and how to fit those.

A side of the test is one fit, or one for each group. Any two sides can be compared, since both are laid out over the
same rows.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np

from estimand.data.digest import Digested
from estimand.data.grouping import Grouping
from estimand.data.matrix import Matrix
from estimand.data.rows import Lattice, Rows
from estimand.data.sample import Sample, concatenate
from estimand.data.source import Source
from estimand.engine.likelihood import row_log_likelihoods
from estimand.errors import DataError, EstimationError, NeedsMemoryError
from estimand.families.binomial import Bernoulli, Binomial
from estimand.families.counts import Poisson
from estimand.families.family import Family
from estimand.families.mixture import JointMixture, Mixture
from estimand.families.wrapper import Wrapper
from estimand.methods.fit import fit_model
from estimand.model.holes import is_parametric, trial_names, with_values
from estimand.model.limits import limit_families
from estimand.numerics.types import Array
from estimand.results.fit import Estimator, Fit
from estimand.results.nested import Nulls, chi_square_test
from estimand.results.result import Test
from estimand.results.simulation import SamplingDesign
from estimand.results.table_fit import TableFit
from estimand.results.univariate import FamilyFit
from estimand.tasks.groups.stacks import Stacks

NOT_NESTED = "the fits are not nested, since the second cannot reproduce the first; compare their AIC"
NEEDS_LIKELIHOOD = "a likelihood-ratio test needs two maximum-likelihood fits, without priors, pooling or robust errors"
NO_ROWS = (
    "this test compares the fits row by row, and a fit of a stream or of scanned data keeps no rows; fit them in memory"
)

# Logarithms and rescaled weights change the same rows by this share at most.
_ROUNDING = 1e-12
# A count of this many events is near enough to Normal that more of them do not improve the chi-square.
_AMPLE_EVENTS = 10
# Beside a small fit on its own: the time of a group in a stack, that of a mixture, and the rows that take as long.
_STACKED_COST, _MIXTURE_COST, _ROWS_PER_COST = 0.02, 30, 10_000


class Nesting(NamedTuple):
    """How one side lies within another."""

    # Whether `limiting` is the statistic's distribution in large samples.
    is_regular: bool
    # Whether the restricted side says only that its rows are alike, so that they can be permuted.
    is_same_model: bool = False
    limiting: Callable[[float, int], Test] = chi_square_test
    # Whether `limiting` holds in small samples too.
    is_exact: bool = False
    # Where the statistic can be simulated without fitting anything.
    nulls: Nulls | None = None


class Compared:
    """One fit. `values` has a row for each that it used: a simulation replaces those, and keeps the `circumstances`.

    `used` numbers them among the rows that the fit was given, if it left any out.
    """

    model: Any
    has_covariates = False
    # Whether its rows were all recorded in the same way.
    is_exchangeable = False
    # Whether an estimate is at a limit, an edge or a kink.
    is_irregular = False

    def __init__(self, fit: Fit, values: Array, circumstances: Mapping[str, Any], used: Array | None) -> None:
        self.fit, self.values, self.used = fit, values, used
        self.circumstances = {"weights": 1.0} | {name: own for name, own in circumstances.items() if own is not None}

    @cached_property
    def observations(self) -> Array:
        """The row of each observation."""
        return np.repeat(np.arange(len(self.values)), np.asarray(self.circumstances["weights"]).astype(np.intp))

    @property
    def informative(self) -> float:
        """The number of ordinary rows at which the chi-square would be as good."""
        return self.fit.n

    @property
    def cost(self) -> float:
        """Of one refit, where that of a few rows is 1."""
        return (_MIXTURE_COST if isinstance(self.model, Mixture | JointMixture) else 1) + self.fit.n / _ROWS_PER_COST

    def nesting(self, restricted: "Side", full: "Side") -> Nesting:
        """Of two sides with the same rows, in which this is the most general kind of fit. A ValueError if none."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        """Data sets from the fit, stacked, with the values of each observation."""
        raise NotImplementedError

    def row_logs(self) -> Array:
        raise NotImplementedError

    def _refitted(self, values: Array) -> float:
        raise NotImplementedError

    def maximum(self, values: Array) -> float:
        """The greatest log-likelihood of a data set, or NaN if there is none."""
        try:
            return self._refitted(values)
        except (DataError, EstimationError):
            return np.nan

    @classmethod
    def maxima(cls, jobs: Sequence[tuple[Any, Array]]) -> Array:
        """Of each of some fits' data sets, end to end."""
        return np.array([compared.maximum(values) for compared, sets in jobs for values in sets])


class Side:
    """Fits of disjoint rows. `places` has each one's rows among all that were used, in the data's order."""

    def __init__(self, fits: Sequence[Compared], given: Sequence[Array] | None = None) -> None:
        """`given` numbers the rows of each group in the whole of the data."""
        self.fits, sizes = fits, [len(own.values) for own in fits]
        self.length, ranks = sum(sizes), np.arange(sum(sizes))
        if given is not None:
            numbers = [rows if own.used is None else rows[own.used] for own, rows in zip(fits, given, strict=True)]
            ranks[np.argsort(np.concatenate(numbers))] = np.arange(self.length)
        self.places = np.split(ranks, np.cumsum(sizes)[:-1])
        self.loglik, self.n_params = sum(own.fit.loglik for own in fits), sum(own.fit.n_params for own in fits)

    def by_row(self, parts: Sequence[Any], *shape: int) -> Array:
        """From a number, or one for each row, for each fit."""
        whole = np.empty((self.length, *shape))
        for places, part in zip(self.places, parts, strict=True):
            whole[places] = part
        return whole

    @cached_property
    def values(self) -> Array:
        return self.by_row([own.values for own in self.fits], self.fits[0].values.shape[1])

    def circumstance(self, name: str) -> Array:
        return self.by_row([own.circumstances.get(name, np.nan) for own in self.fits])

    @cached_property
    def owners(self) -> Array:
        """Which fit has each row."""
        return self.by_row(range(len(self.fits))).astype(np.intp)

    def has_rows_of(self, other: "Side") -> bool:
        def agree(first: Array, second: Array) -> bool:
            if first.shape != second.shape:
                return False
            return np.array_equal(first, second) or np.allclose(first, second, _ROUNDING, 0, equal_nan=True)

        def is_common(name: str) -> bool:
            values = [own.circumstances.get(name) for own in fits]
            return not any(isinstance(own, np.ndarray) for own in values) and len(set(values)) == 1

        fits = [*self.fits, *other.fits]
        names = [name for name in {name for own in fits for name in own.circumstances} if not is_common(name)]
        pairs = ((self.circumstance(name), other.circumstance(name)) for name in names)
        return agree(self.values, other.values) and all(agree(*pair) for pair in pairs)

    def divides(self, other: "Side") -> bool:
        """Whether each of these fits has its rows within one of the other's."""
        return not any(np.ptp(other.owners[places]) for places in self.places)


class ComparedColumn(Compared):
    """A fit of one column, whose values are the two ends of each row's interval."""

    def __init__(self, fit: Fit, rows: Rows, lattice: Lattice | None, used: Array | None, **others: Any) -> None:
        floor, ceiling = rows.window or (-np.inf, np.inf)
        step = 0.0 if lattice is None or lattice.discrete else lattice.step
        circumstances = {"weights": rows.weights, "floor": floor, "ceiling": ceiling, "step": step}
        super().__init__(fit, np.c_[rows.x, rows.high].astype(float), circumstances | others, used)
        self._rows, self._lattice = rows, lattice

    @property
    def informative(self) -> float:
        """Censored rows say little, and so do the commonest value's where most rows have it."""
        (low, high), weights = self.values.T, np.broadcast_to(self.circumstances["weights"], len(self.values))
        seen, scale = np.isfinite(high - low), self.fit.n / weights.sum()  # the rows may be a pilot
        if isinstance(self.model, Poisson | Binomial | Bernoulli) and seen.all():
            trials = self.circumstances.get("trials", 1.0 if isinstance(self.model, Bernoulli) else np.inf)
            return 2 * scale * min(float(weights @ np.minimum(own, _AMPLE_EVENTS)) for own in (low, trials - low))
        if self._lattice is None:
            return scale * float(weights @ seen)
        ties = np.bincount(np.unique(low[seen], return_inverse=True)[1], weights[seen])
        return scale * float(min(ties.sum(), 2 * (weights.sum() - ties.max(initial=0))))

    def _drawn(
        self, member: Family, rows: Rows, lattice: Lattice | None, rng: np.random.Generator, count: int
    ) -> Array:
        drawn = SamplingDesign(Sample(rows), member, lattice, len(rows), None).draw_rows(rng, count)
        return np.stack([drawn.x, drawn.high], axis=-1)


S = TypeVar("S", bound=Source[Any])


def _fetched(source: S) -> S:
    try:
        return source.fetched()
    except NeedsMemoryError:
        raise ValueError(NO_ROWS) from None


def _holds_as_much(small: Family, large: Family) -> bool:
    """Whether the smaller model holds all that the larger does, at the same values. Those by row are circumstances."""

    def agrees(name: str, value: Any) -> bool:
        if name in small.given or small.holes:
            return name in small.held and (np.ndim(value) > 0 or np.array_equal(small.held[name], value))
        return bool(np.allclose(getattr(small, name, np.nan), value, 1e-9, 0))

    return all(agrees(name, value) for name, value in large.held.items())


def _contains(large: type[Family], small: type[Family]) -> bool:
    """Whether one family has another among its special cases and limits, or theirs."""
    inner = [
        *large.special_cases,
        *limit_families(large),
        *([slot.family for slot in large.slots] if issubclass(large, Wrapper) else []),
    ]
    return small in inner or any(_contains(kind, small) for kind in inner)


def _is_interior(small: Family, large: Family) -> bool:
    """Whether one model lies inside another, and not on its boundary. A ValueError if it is in neither."""
    if isinstance(large, Mixture):
        parts = small.components if isinstance(small, Mixture) else (small,)
        if small == large or all(parts.count(part) <= large.components.count(part) for part in parts):
            return small == large
    elif type(small) is type(large):
        if _holds_as_much(small, large):
            ranges, held = small.spelling.constraints, small.held.keys() - large.held.keys()
            return all(np.all((ranges[n].low < small.held[n]) & (small.held[n] < ranges[n].high)) for n in held)
    elif _contains(type(large), type(small)) and not large.held.keys() - large.setting_names:
        return type(small) in large.special_cases
    raise ValueError(NOT_NESTED)


def _without_row_values(model: Any) -> Any:
    """A model with a mark for each value that is held row by row, since groups have different parts of those."""
    if not is_parametric(model):
        return model
    return with_values(model, {name: np.zeros(1) for name, value in model.held.items() if np.ndim(value)})


class ComparedFamily(ComparedColumn):
    fit: FamilyFit

    def __init__(self, fit: FamilyFit) -> None:
        sample, problem = fit.fitted_sample, fit.solution.problem
        if fit.estimator is not Estimator.MAXIMUM_LIKELIHOOD:
            raise ValueError(NEEDS_LIKELIHOOD)
        if isinstance(sample, Digested):
            raise ValueError(NO_ROWS)
        rows = _fetched(sample).gathered()
        given = problem.model.held | rows.held
        held = {name: own for name, own in rows.held.items() if name not in trial_names(type(problem.model))}
        trials = next((given[name] for name in trial_names(type(problem.model))), None)
        super().__init__(fit, rows, problem.lattice, sample.used_rows(), trials=trials, **held)
        self.model, self.is_exchangeable = _without_row_values(fit.model), sample.plain
        self.is_irregular = fit.at_limit or bool(problem.irregular or fit.solution.pinned)

    @property
    def cost(self) -> float:
        return super().cost - (1 - _STACKED_COST) * is_parametric(self.model)

    def nesting(self, restricted: Side, full: Side) -> Nesting:
        small, large = restricted.fits[0], full.fits[0]
        if not full.divides(restricted):
            raise ValueError(NOT_NESTED)
        is_interior = _is_interior(small.model, large.model)
        is_same = type(small.model) is type(large.model) and small.fit.n_params == large.fit.n_params
        return Nesting(is_interior and not any(own.is_irregular for own in (*restricted.fits, *full.fits)), is_same)

    @cached_property
    def _observed(self) -> Rows:
        return replace(self._rows, weights=None).take(self.observations)

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        return self._drawn(self.fit.solution.dist, self._observed, self._lattice, rng, count)

    def row_logs(self) -> Array:
        return row_log_likelihoods(self.fit.solution.dist, self._rows, lattice=self._lattice)

    def _with(self, sets: Array) -> Rows:
        """Data sets in the place of the observations, end to end."""
        rows = self._observed.map(lambda column: np.tile(column, len(sets)))
        return replace(rows, x=sets[..., 0].ravel(), upper=sets[..., 1].ravel())

    def _refitted(self, values: Array) -> float:
        rows = _plain_if_exact(self._with(values[None]))
        model = with_values(self.model, rows.held) if is_parametric(self.model) else self.model
        return fit_model(model, Sample(rows, self.fit.fitted_sample.resolution)).loglik

    @classmethod
    def maxima(cls, jobs: Sequence[tuple[Any, Array]]) -> Array:
        """Every data set of every group is one group of a long column, and those are solved together."""
        fit = jobs[0][0].fit
        if not is_parametric(fit.model):
            return super().maxima(jobs)
        rows = _plain_if_exact(concatenate(*(compared._with(sets) for compared, sets in jobs)))
        counts, sizes = zip(*(sets.shape[:2] for _, sets in jobs), strict=True)
        codes, found = np.repeat(np.arange(sum(counts)), np.repeat(sizes, counts)), np.full(sum(counts), np.nan)
        stacks = Stacks(rows, Grouping(codes, len(codes)), fit.fitted_sample.resolution)
        for solved in stacks.solve(fit.model, np.ones(len(found), bool), stacks.resolution):
            found[solved.which] = solved.loglik
        # The rest are fitted alone. Many are alike, such as counts that are all zero.
        known: dict[tuple[Any, bytes], float] = {}
        for (compared, sets), own in zip(jobs, np.split(found, np.cumsum(counts)[:-1]), strict=True):
            for index in np.flatnonzero(np.isnan(own)).tolist():
                if (key := (None if compared.is_exchangeable else compared, sets[index].tobytes())) not in known:
                    known[key] = compared.maximum(sets[index])
                own[index] = known[key]
        return found


def _plain_if_exact(rows: Rows) -> Rows:
    return replace(rows, upper=None) if np.array_equal(rows.x, rows.high) else rows


class ComparedTable(Compared):
    fit: TableFit

    def __init__(self, fit: TableFit) -> None:
        if fit.estimator is not Estimator.MAXIMUM_LIKELIHOOD:
            raise ValueError(NEEDS_LIKELIHOOD)
        matrix = _fetched(fit.fitted_table)
        used = np.flatnonzero((weights := fit.frequencies(matrix)) > 0)
        super().__init__(fit, matrix.values[used].astype(float), {"weights": weights[used]}, used)
        self.model, self.is_irregular, self._names = fit.model, fit.at_limit, matrix.names

    def nesting(self, restricted: Side, full: Side) -> Nesting:
        fits = [*restricted.fits, *full.fits]
        if fits[0].model != fits[-1].model:
            raise ValueError("groups of several columns can be tested only against the same model of larger groups")
        if not full.divides(restricted):
            raise ValueError(NOT_NESTED)
        return Nesting(not any(own.is_irregular for own in fits))

    def draw(self, rng: np.random.Generator, count: int) -> Array:
        like = np.tile(self.values[self.observations], (count, 1))
        return self.fit.dist.draws_like(like, rng).reshape(count, -1, like.shape[1])

    def _refitted(self, values: Array) -> float:
        return self.fit.fitter(self.fit.model, Matrix(values, None, self._names)).loglik
