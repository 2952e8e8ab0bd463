"""Fits of Categorical, to labels or numbers."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from estimand.data.fold import spans
from estimand.data.levels import NO_ORDER, in_order, weighted_levels
from estimand.data.matrix import Block, Matrix
from estimand.data.weights import Weighting, as_frequencies
from estimand.errors import DataError, NoEstimateError
from estimand.families.binomial import Bernoulli
from estimand.families.categorical import Categorical
from estimand.methods.univariate import fit_family
from estimand.model.chart import Chart
from estimand.model.transforms import Shares
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array, Seed
from estimand.results.fit import Estimator, Fit, check_maximum_likelihood
from estimand.results.intervals import ConfidenceIntervals
from estimand.results.nested import ratio_test
from estimand.results.result import Measured, Part, Table, Test, count
from estimand.results.sandwich import Sandwich, Squared
from estimand.results.shown_level import end_headings, shown_level
from estimand.results.simulated_tests import Trial
from estimand.results.surface import Surface

_MOST_SHOWN = 30
# With a smaller expected count, the chi-square approximation is poor.
FEWEST_EXPECTED = 5


def check_order(model: Categorical, data: Any) -> None:
    """A prior follows the sorted levels, which would silently mismatch a column that declares another order."""
    declared = getattr(getattr(data, "dtype", None), "categories", None)
    if model.priors and model.levels is None and declared is not None and list(declared) != list(in_order(declared)):
        raise DataError(f"say which level each alpha belongs to: Categorical(levels={list(declared)!r:.200}, ...)")


def align(totals: dict[Any, float], levels: Any) -> Array:
    """The totals in the order of `levels`."""
    if unknown := totals.keys() - set(levels):
        raise DataError(f"{min(unknown)!r:.60} is in the data, but is not one of the levels {list(levels)!r:.80}")
    return np.array([totals.get(level, 0) for level in levels], float)


def _level_logs(dist: Categorical, block: Block) -> Array:
    return np.log(dist.probs)[block.columns[0].astype(int)]


class CategoricalFit(Fit[Categorical]):
    """`counts` is the weight of each of `dist.levels`, and `squares` the sum of the squares of any sampling weights."""

    model: Categorical

    def __init__(
        self,
        model: Categorical,
        levels: Any,
        counts: Array,
        missing: int,
        weighting: Weighting | None = None,
        squares: Array | None = None,
    ) -> None:
        self.weighting, self.squares = weighting, squares
        self.model, self.counts, self.n, self.n_missing, self.notes = model, counts, float(counts.sum()), missing, []
        self.levels, self._extra = levels, np.zeros(len(counts))
        if prior := model.priors.get("probs"):
            if np.shape(getattr(prior, "alpha", ())) != counts.shape:
                raise ValueError(
                    f"the prior on probs must be a Dirichlet with one alpha for each of {len(counts)} levels"
                )
            self._extra, self.estimator = prior.alpha - 1, Estimator.POSTERIOR_MODE
        self.dist = self._fitted(counts)
        self.n_params = len(counts) - 1 if model.holes else 0
        self.loglik = float(special.xlogy(counts, self.dist.probs).sum())

    def _fitted(self, counts: Array) -> Categorical:
        if not self.model.holes:
            return self.model
        if (counts := counts + self._extra).min() < 0:
            raise NoEstimateError(
                f"the posterior has no mode, since {self.levels[counts.argmin()]} never occurs and its alpha is "
                "below 1; raise alpha, or use es.posterior"
            )
        if not counts.any():
            raise NoEstimateError("every count is zero, so nothing tells the probabilities")
        probs = counts / counts.sum()
        probs.flags.writeable = False
        return Categorical.unchecked({"probs": probs, "levels": self.levels})

    def posterior_data(self) -> tuple[Any, dict[str, Any]]:
        return list(self.levels), {"weights": as_frequencies(self.counts)}

    @property
    def _size(self) -> float:
        return self.n + self._extra.sum()

    @property
    def _inverse_information(self) -> Array:
        probs = self.dist.probs if self.model.holes else np.empty(0)
        return (np.diag(probs) - np.outer(probs, probs)) / self._size

    def _row_sandwich(self) -> Sandwich | None:
        assert self.weighting is not None
        levels = Squared(Matrix(np.arange(len(self.counts))[:, None], self.squares))
        return Sandwich.of(self._surface.neighbours(), _level_logs, levels, self.weighting)

    @cached_property
    def _effective_sizes(self) -> Array:
        """For each level, the number of equal rows that would give its share the same variance (Korn and Graubard)."""
        probs, sizes = self.dist.probs, np.full(len(self.counts), self._size)
        if self.squares is None or self.weighting is None or self.model.priors:
            return sizes
        variances = (self.squares * (1 - 2 * probs) + self.squares.sum() * probs**2) / self.n**2
        variances *= self.weighting.correction(1)
        return np.divide(probs * (1 - probs), variances, out=sizes, where=(probs > 0) & (probs < 1) & (variances > 0))

    @cached_property
    def stderr(self) -> dict[str, Any]:
        return dict.fromkeys(self._estimated, np.sqrt(self.dist.probs * (1 - self.dist.probs) / self._effective_sizes))

    @property
    def _can_calibrate(self) -> bool:
        return not self.model.priors

    def _direct_intervals(self, level: float, method: str, replicates: int | None, seed: Seed) -> ConfidenceIntervals:
        """A level against all the others is a Bernoulli trial."""
        if not self._estimated:
            return ConfidenceIntervals()
        sides = np.c_[self.counts + self._extra, self._size - self.counts - self._extra].clip(0)
        sides, positions = np.unique(sides * (self._effective_sizes / self._size)[:, None], axis=0, return_inverse=True)
        fits = (fit_family(Bernoulli(), [1, 0], as_frequencies(own)) for own in sides)
        ends = np.array([fit.confint(level, method, replicates=replicates, seed=seed)["p"] for fit in fits])
        return ConfidenceIntervals(probs=(ends[positions, 0], ends[positions, 1]))

    @cached_property
    def _surface(self) -> Surface:
        counts = self.counts + self._extra
        seen = counts > 0 if self.model.holes else np.arange(len(counts)) == 0
        chart, known = Chart({"probs": (shares := Shares(seen))}), counts[seen]

        def dist(point: Array) -> Categorical:
            return Categorical.unchecked(chart.values(point) | {"levels": self.levels}) if len(point) else self.dist

        def objective(point: Array) -> Taylor:
            probs = np.exp((logs := shares.logs(point))[1:])
            return known @ logs, known[1:] - self._size * probs, self._size * (np.outer(probs, probs) - np.diag(probs))

        return Surface(objective, dist, chart.point({"probs": counts}), self.n, chart.reach)

    def _refit(self, rng: np.random.Generator, resample: bool) -> Categorical:
        return self._fitted(self._drawn(self.counts / self.n if resample else self.dist.probs, rng, 1)[0])

    def _drawn(self, probs: Array, rng: np.random.Generator, size: int) -> Array:
        """The counts of data sets like this one, from a population with these shares."""
        if self.squares is None:
            return rng.multinomial(round(self.n), probs, size)
        # Each level's rows weigh what its own do in the data, so that fewer of them are drawn where that is more.
        each = np.divide(self.squares, self.counts, out=np.ones(len(probs)), where=self.counts > 0)
        rates = probs / each
        counts = rng.multinomial(max(round(self.n * rates.sum()), 1), rates / rates.sum(), size) * each
        return counts * (self.n / counts.sum(axis=1, keepdims=True))

    def _trial(self, statistic: str | None, replicates: int, rng: np.random.Generator) -> Trial:
        """Pearson's test of held probabilities."""
        if self.model.holes:
            raise ValueError(
                "estimated probs match the data exactly, so there is nothing to test; hold them to test them"
            )
        self._check_no_statistic(statistic)
        expected = self.n * self.dist.probs

        def pearson(counts: Array) -> Array:
            return np.nansum((counts - expected) ** 2 / expected, axis=-1)

        def nulls() -> Iterator[Array]:
            for span in spans(replicates, 1 + (1 << 20) // len(expected)):
                yield pearson(self._drawn(self.dist.probs, rng, span.stop - span.start))

        distance = float(np.abs(np.cumsum(self.counts - expected)).max() / self.n)
        return Trial("Pearson", float(pearson(self.counts)), nulls(), distance, is_refitted=False)

    def nested_test(self, restricted: Any, **options: Any) -> Test:
        if not isinstance(restricted, CategoricalFit) or not np.array_equal(restricted.counts, self.counts):
            raise ValueError("a likelihood-ratio test needs two fits of the same data, with the same levels")
        check_maximum_likelihood(restricted, self)
        expected = self.n * restricted.dist.probs

        def simulate(count: int, rng: np.random.Generator) -> Iterator[Array]:
            for _ in range(count):
                counts = self._drawn(restricted.dist.probs, rng, 1)[0]
                yield 2 * special.rel_entr(counts, expected).sum(keepdims=True)

        def variance() -> float:
            seen = self.counts > 0
            return float(np.square(np.log(self.counts[seen] / expected[seen])) @ self.squares[seen])  # type: ignore[index]

        return ratio_test(restricted, self, expected.min() >= FEWEST_EXPECTED, simulate, variance, **options)

    def _parts(self) -> list[Part]:
        shown = np.sort(np.argsort(-self.counts, kind="stable")[:_MOST_SHOWN])
        probs, errors = self.dist.probs, self.stderr.get("probs", np.zeros(len(self.counts)))
        ends = self.confint(shown_level()).get("probs", (probs, probs))
        rows = [
            [str(self.levels[i]), self.counts[i], *(Measured(v[i], errors[i]) for v in (probs, errors, *ends))]
            for i in shown
        ]
        rest = [f"{count(len(probs) - len(shown))} rarer levels are not shown."] * (len(probs) > len(shown))
        return [
            self._title(),
            Table(["level", "count", "probability", "stderr", *end_headings()], rows),
            *rest,
            *self._closing_parts(),
        ]


def fit_categorical(
    model: Categorical, data: Any, weights: Any = None, truncated: Any = None, resolution: Any = None
) -> CategoricalFit:
    if truncated is not None or resolution is not None:
        raise TypeError(NO_ORDER)
    check_order(model, data)
    totals, missing, weighting, squares = weighted_levels(data, weights)
    levels = tuple(totals) if model.levels is None else model.levels
    return CategoricalFit(
        model, levels, align(totals, levels), missing, weighting, None if squares is None else align(squares, levels)
    )
