"""The test of one side against another: by its limiting law where that holds, and otherwise by simulation."""

from collections.abc import Iterator, Sequence

import numpy as np

from estimand.data.weights import is_sampled
from estimand.errors import EstimationError
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.types import Array, Seed
from estimand.progress import progress
from estimand.results.nested import REPLICATES, check_same_measure, likelihood_ratio, simulated_test, wants_simulation
from estimand.results.result import Test, count
from estimand.results.sandwich import ratio_from_gains
from estimand.tasks.comparison.compared import Nesting, Side

OTHER_ROWS = (
    "a likelihood-ratio test needs two fits of the same rows and weights, in the same order; "
    "drop the rows with missing values before fitting both"
)
SAMPLED_GROUPS = (
    "each group's sampling weights are scaled to its own effective size, so the groups' likelihoods do not add up; "
    'test the keys as terms of a regression, as in es.regress("y ~ key", ..., weights=), which allows for the design'
)
# In its standard deviations: how far small samples may raise the statistic. This much makes a 5% test one of 6%.
SLIGHT_SHIFT = 0.1
# Where nothing can be simulated, the chi-square serves up to this shift, which makes it one of 8%.
_LARGE_SHIFT = 0.25
# Where a data set takes more than so many fits, there are fewer of them by default.
_COSTLY, _FEWER_REPLICATES = 10, 199
# A simulation of the default length stops once so many exceed the statistic, when the p-value is known to about 15%.
_ENOUGH_EXCEEDING = 40
# A data set that cannot be fitted is drawn again, up to this many times on average, and a group up to the second.
_MOST_DRAWS, _MOST_GROUP_DRAWS = 10, 100
_FIRST_STACK, STACKED_VALUES, _MOST_OBSERVATIONS = 50, 1 << 19, 10**7


def _excess(side: Side) -> float:
    """Roughly how far small samples raise twice the log-likelihood above its chi-square's mean (Bartlett's term)."""
    return sum(own.fit.n_params**2 / (2 * max(own.informative, 1.0)) for own in side.fits)


def _obstacle(side: Side) -> str | None:
    """Why data like this cannot be simulated."""
    if is_sampled(side.fits[0].fit.weighting):
        return "sampling weights"
    if (total := sum(own.fit.n for own in side.fits)) > _MOST_OBSERVATIONS:
        return f"{count(total)} observations"
    if np.any((weights := side.circumstance("weights")) % 1):
        return "frequencies that are not whole numbers"
    return None if np.isclose(weights.sum(), total) else "data that is not in memory"


@np.errstate(all="ignore")
def compare(
    restricted: Side, full: Side, method: str | None = None, replicates: int | None = None, seed: Seed = None
) -> Test:
    is_asked, leaders = wants_simulation(method, replicates, seed), [full.fits[0], restricted.fits[0]]
    if len({is_sampled(own.fit.weighting) for own in leaders}) > 1 or not restricted.has_rows_of(full):
        raise ValueError(OTHER_ROWS)
    is_exact = not np.any(full.fits[0].circumstances.get("step", 1.0))
    check_same_measure([own.model for own in leaders], is_exact and not full.values.any(axis=1).all())
    statistic, df = likelihood_ratio(restricted, full)
    nesting = max(leaders, key=lambda own: own.has_covariates).nesting(restricted, full)
    shift = 0.0 if nesting.is_exact else (_excess(full) - _excess(restricted)) / np.sqrt(2 * df)
    obstacle = None if nesting.nulls else _obstacle(full)
    is_adequate = nesting.is_regular and shift <= (_LARGE_SHIFT if obstacle else SLIGHT_SHIFT)
    if method == "chi-square" or (is_adequate and not is_asked):
        if is_sampled(leaders[0].fit.weighting):
            gains = leaders[0].row_logs() - leaders[1].row_logs()
            statistic = ratio_from_gains(statistic, gains, full.circumstance("weights"), leaders[0].fit.n)
        return nesting.limiting(statistic, df)
    if obstacle:
        cause = "there are too few rows for each parameter" if nesting.is_regular else "a fit is at a boundary or edge"
        advice = f'; the chi-square is unreliable here, since {cause}, but method="chi-square" gives it' * (
            not is_asked
        )
        raise ValueError(f"this test cannot be simulated with {obstacle}{advice}")
    return _simulated_test(restricted, full, nesting, statistic, df, replicates, seed)


def _simulated_test(
    restricted: Side, full: Side, nesting: Nesting, statistic: float, df: int, replicates: int | None, seed: Seed
) -> Test:
    if nesting.nulls:
        what = "draws of the sums of squares"
        return simulated_test(
            statistic, df, nesting.nulls, what, 10 * REPLICATES + 9 if replicates is None else replicates, seed
        )
    null = _Null(restricted, full, nesting.is_same_model and all(own.is_exchangeable for own in restricted.fits))
    what = f"{'permutations of the rows' if null.permutes else 'simulated data sets'}, each refitted"
    if replicates is not None:
        return simulated_test(statistic, df, null.statistics, what, replicates, seed)
    most = REPLICATES if sum(own.cost for own in (*restricted.fits, *full.fits)) <= _COSTLY else _FEWER_REPLICATES
    return simulated_test(statistic, df, null.statistics, what, most, seed, _ENOUGH_EXCEEDING)


class _Null:
    """Data sets under the restricted side, given that every fit of them exists, as those of the real data do."""

    def __init__(self, restricted: Side, full: Side, permutes: bool) -> None:
        self._restricted, self._full, self.permutes = restricted, full, permutes
        repeats = full.circumstance("weights").astype(np.intp)
        self._values = np.repeat(full.values, repeats, axis=0)
        # For each side, the observations of each fit.
        self._small, self._large = (
            np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])
            for owners in (np.repeat(side.owners, repeats) for side in (restricted, full))
        )

    def _draw(self, rng: np.random.Generator, height: int) -> Array:
        sets = np.empty((height, *self._values.shape))
        for own, places in zip(self._restricted.fits, self._small, strict=True):
            if self.permutes:
                sets[:, places] = self._values[rng.permuted(np.tile(places, (height, 1)), axis=1)]
            else:
                sets[:, places] = own.draw(rng, height)
        return sets

    @staticmethod
    def _maxima(side: Side, places: Sequence[Array], sets: Array, wanted: Array | None = None) -> Array:
        """With a row for each fit, and a column for each data set. Those that are not `wanted` are NaN."""
        wanted = np.ones((len(places), len(sets)), bool) if wanted is None else wanted
        jobs = [(side.fits[i], sets[np.ix_(wanted[i], places[i])]) for i, own in enumerate(wanted) if own.any()]
        found = np.full(wanted.shape, np.nan)
        found[wanted] = side.fits[0].maxima(jobs)
        return np.where(np.isfinite(found), found, np.nan)

    def _stack(self, rng: np.random.Generator, height: int) -> Array:
        sets = self._draw(rng, height)
        maxima = self._maxima(self._full, self._large, sets)
        if self.permutes:
            return 2 * (maxima.sum(axis=0) - self._restricted.loglik)
        # Simulated groups are independent, so one that has no fit is drawn again alone.
        for _ in range(_MOST_GROUP_DRAWS if len(maxima) > 1 else 0):
            if not (failed := np.isnan(maxima)).any():
                break
            fresh = self._draw(rng, height)
            for index in np.flatnonzero(failed.any(axis=1)):
                cells = np.ix_(failed[index], self._large[index])
                sets[cells] = fresh[cells]
            maxima[failed] = self._maxima(self._full, self._large, sets, failed)[failed]
        return 2 * (maxima.sum(axis=0) - self._maxima(self._restricted, self._small, sets).sum(axis=0))

    def statistics(self, replicates: int, rng: np.random.Generator) -> Iterator[Array]:
        highest, height, found, drawn = max(STACKED_VALUES // self._values.size, 1), _FIRST_STACK, 0, 0
        with progress(replicates, "likelihood ratio") as advance, one_blas_thread():
            while found < replicates:
                if drawn >= _MOST_DRAWS * (found + _MOST_DRAWS):
                    raise EstimationError(
                        f"only {found} of {drawn} data sets like this one could be fitted, so the test cannot be "
                        "simulated; use larger groups or fewer terms, and resolution= if the values are rounded"
                    )
                height = min(height, highest, replicates - found if found == drawn else replicates)
                statistics = self._stack(rng, height)
                statistics = statistics[~np.isnan(statistics)][: replicates - found]
                found, drawn, height = found + len(statistics), drawn + height, 2 * height
                advance(len(statistics))
                yield np.maximum(statistics, 0.0)
