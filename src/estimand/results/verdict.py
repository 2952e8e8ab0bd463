"""Whether the best of a ranking fits at all, in plain words."""

import operator
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from scipy import special

from estimand.engine.solution import FamilySolution
from estimand.errors import EstimationError
from estimand.numerics.seeds import own_rng
from estimand.results.gof import observed_misfit, testable, trial
from estimand.results.misfit import Misfit
from estimand.results.reach import WHOLE, Reach, reach_of
from estimand.results.result import Part, Result, count
from estimand.results.rounding import apparent_lattice
from estimand.results.simulated_tests import GoodnessOfFit
from estimand.results.table_fit import TableFit
from estimand.results.table_rows import DENSITIES, measure_of
from estimand.results.univariate import FamilyFit

if TYPE_CHECKING:
    from estimand.results.ranking import Ranking

# Differences in the criterion: within the first, fits are as good as each other; beyond the second, out of the running.
TIED = 2.0
PLAUSIBLE = 7.0
_SIGNIFICANCE = 0.05
_TAIL_SIGNIFICANCE = 0.01
# The simulation stops early once this many data sets have fitted worse than the real one.
_REPLICATES, _ENOUGH = 199, 15
# A large model of a table is slow to refit, and these few can still reject it.
_MANY_PARAMETERS, _FEW_REPLICATES = 500, 39
# A first look at a table settles its test if none of the data sets fits worse than the real one, or many do.
_FIRST_LOOK, _IN_DOUBT = 59, (0.025, 0.15)
_MOST_TESTED = 3
# A misfit in the cdf that few decisions would notice.
_SLIGHT = 0.01
TOO_FEW_TO_TELL = 20


class Tail(NamedTuple):
    """How the data's tail compares with the fit's, at the quantile where they differ most surprisingly."""

    finding: Literal["agrees", "heavier", "lighter", "censored"]
    beyond: float
    observed: float
    expected: float


@dataclass(frozen=True, repr=False)
class Verdict(Result):
    """`kind` is "fits", "several", "none" or "untested". `test` and the tails are those of `models[0]`."""

    kind: Literal["fits", "several", "none", "untested"]
    models: tuple[str, ...]
    text: str
    test: GoodnessOfFit | None = None
    lower_tail: Tail | None = None
    upper_tail: Tail | None = None

    @property
    def doubts_a_tail(self) -> bool:
        """Whether either tail is heavier or lighter than the fit's."""
        return any(tail and tail.finding in ("heavier", "lighter") for tail in (self.lower_tail, self.upper_tail))

    def _parts(self) -> list[Part]:
        return [self.text]


def _tail(solution: FamilySolution, misfit: Misfit, upper: bool) -> Tail:
    n, rows = solution.problem.n, solution.problem.sample.pilot
    shares = 0.05 * 10.0 ** -np.arange(0, max(np.log10(5 * n), 1))
    below = misfit.share_below(1 - shares if upper else shares)
    observed = np.clip(n * (1 - below if upper else below), 0, n)
    # Binomial tests on either side, at each depth. A row that is partly in the tail is rounded towards agreement.
    fewest, most = np.floor(observed + 1e-6), np.ceil(observed - 1e-6)
    too_many = np.where(fewest > 0, special.betainc(fewest, n - fewest + 1, shares), 1.0)
    too_few = np.where(most < n, special.betaincc(most + 1, n - most, shares), 1.0)
    surprise = np.minimum(too_many, too_few) * 2 * len(shares)
    significant = surprise < _TAIL_SIGNIFICANCE
    # Of the depths that disagree, the deepest says most about the tail.
    depth = np.flatnonzero(significant)[-1] if significant.any() else surprise.argmin()
    share, window = np.array(1 - shares[depth] if upper else shares[depth]), rows.window
    beyond = np.nan
    if not (rows.has_row_windows or rows.held):
        beyond = float(solution.dist.quantile_within(share, *window) if window else solution.dist.quantile(share))
    seen, expected, extent = float(observed[depth]), float(n * shares[depth]), solution.problem.sample.extent
    extreme, grid = extent.greatest_lower if upper else extent.least_upper, solution.problem.lattice
    if grid and not (window or solution.dist.support.whole) and abs(beyond - extreme) < grid.step / 2:
        # The rows that share the extreme value are counted together.
        beyond = extreme - grid.step / 2 if upper else extreme + grid.step / 2
        fitted = solution.dist.cdf(np.array([beyond]))
        seen, expected = (float(n * (1 - own[0] if upper else own[0])) for own in (misfit.share_below(fitted), fitted))
    open_ended = np.isinf(rows.high) if upper else np.isinf(rows.x)
    finding: Literal["agrees", "heavier", "lighter", "censored"] = "agrees"
    if significant.any():
        finding = "heavier" if too_many[depth] < too_few[depth] else "lighter"
    elif (
        open_ended.any()
        and open_ended[(rows.x if upper else -rows.high) == (rows.x if upper else -rows.high).max()].any()
    ):
        finding = "censored"
    return Tail(finding, beyond, seen, expected)


@np.errstate(all="ignore")
def _tails(fit: FamilyFit | TableFit) -> tuple[Tail, Tail] | None:
    if isinstance(fit, TableFit) or fit.dist.circular:
        return None
    solution = testable(fit._solution)
    misfit = observed_misfit(solution, None if solution.problem.lattice else apparent_lattice(solution.problem.sample))
    return _tail(solution, misfit, False), _tail(solution, misfit, True)


def tail_words(lower: Tail, upper: Tail) -> str:
    if lower.finding == upper.finding == "agrees":
        return "Both tails agree with the data."

    def words(tail: Tail, name: str, side: str) -> str:
        if tail.finding == "agrees":
            return f"The {name} tail agrees with the data."
        if tail.finding == "censored":
            return f"The {name} tail is censored, so the data cannot confirm it."
        place = f"{side} {tail.beyond:.4g}" if np.isfinite(tail.beyond) else "there"
        seen, expected = round(tail.observed), count(float(f"{tail.expected:.2g}"))
        return (
            f"The data's {name} tail is {tail.finding} than the fit's: {count(seen)} "
            f"value{' lies' if seen == 1 else 's lie'} {place}, where it expects {expected}."
        )

    return f"{words(lower, 'lower', 'below')} {words(upper, 'upper', 'above')}"


def in_words(names: list[str]) -> str:
    return " and ".join([", ".join(names[:-1]), names[-1]]) if len(names) > 1 else names[0]


def is_slight(test: GoodnessOfFit, covered: Reach) -> bool:
    """Whether few decisions would notice the misfit. Where few rows have failed, a small gap is a large error."""
    return test.distance < _SLIGHT * covered.high


def _censoring_words(fit: FamilyFit | TableFit, passes: bool) -> list[str]:
    """How much of the data has an open end, and whether what is left is enough to test."""
    known = fit.n
    if isinstance(fit, FamilyFit) and fit._sample.source.upper is not None:
        known = fit._sample.fold(lambda rows: float(rows.frequencies @ np.isfinite(rows.high - rows.x)), operator.add)
    # Rows that were each inspected once have no closed ends, and yet each tells something.
    if not 0 < round(known) < round(fit.n):
        return ["With so few values, a test can reject very little."] * (passes and fit.n < TOO_FEW_TO_TELL)
    censored = f"Censored values are {count(round(fit.n) - round(known))} of the {count(round(fit.n))}."
    few = f"With only {count(round(known))} besides, a test can reject very little."
    return [censored, *[few] * (passes and known < TOO_FEW_TO_TELL)]


def _scant_words(fit: FamilyFit | TableFit) -> list[str]:
    """A mixture can pass its test by giving a few outliers a component of their own."""
    if isinstance(fit, TableFit):
        return []
    scant = fit._solution.problem.model.scant_parts(fit._solution.dist, fit._sample.pilot, fit.n)[0]
    if not (rows := round(sum(scant))):
        return []
    whose = "One component rests" if len(scant) == 1 else f"{len(scant)} components rest"
    return [f"{whose} on only {rows} of the values, too few to test a shape; check whether they are outliers."]


def _kernel_density(fit: FamilyFit | TableFit, resolution: float | None) -> str | None:
    """The call for one that would take this data: exact values, none of them hidden, and not just counts."""
    if isinstance(fit, TableFit):
        return "es.KDE()" if measure_of(fit.model) == DENSITIES else None
    sample = fit._sample
    if not sample.plain or sample.source.window is not None or resolution is not None:
        return None
    return f"es.KDE(period={float(fit.dist.support_ends()[1]):.6g})" if fit.dist.circular else "es.KDE()"


def _test(ranking: "Ranking", index: int) -> GoodnessOfFit:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the verdict's text reports failed replicates
        if isinstance(fit := ranking.fits[index], TableFit):
            if fit.n_params >= _MANY_PARAMETERS:
                return fit.gof(replicates=_FEW_REPLICATES, seed=ranking._seed)
            test = fit.gof(replicates=_FIRST_LOOK, seed=ranking._seed)
            is_open = _IN_DOUBT[0] < test.pvalue < _IN_DOUBT[1]
            return fit.gof(replicates=_REPLICATES, seed=ranking._seed) if is_open else test
        with np.errstate(all="ignore"):
            return trial(fit._solution, None, _REPLICATES, own_rng(ranking._seed), 2 * _ENOUGH).run(_ENOUGH)


def judge(ranking: "Ranking") -> Verdict:
    names, best = ranking.names, ranking.best
    if best.has_covariates:
        return Verdict("untested", (names[0],), f"{names[0]} ranks first. Its gof() tests its residuals.")
    if not isinstance(best, FamilyFit | TableFit):
        return Verdict(
            "untested", (names[0],), f"{names[0]} follows the data without assuming a shape, so it is not tested."
        )
    try:
        chosen, test = 0, _test(ranking, 0)
        for index in np.flatnonzero(ranking.differences < PLAUSIBLE)[1:_MOST_TESTED]:
            if test.pvalue < _SIGNIFICANCE and isinstance(ranking.fits[index], FamilyFit | TableFit):
                other = _test(ranking, index)
                chosen, test = (index, other) if other.pvalue >= _SIGNIFICANCE else (chosen, test)
        tails = _tails(ranking.fits[chosen])
    except EstimationError as error:
        return Verdict("untested", (names[0],), f"{names[0]} ranks first, but its fit could not be tested: {error}.")

    others = [
        name
        for name, gap in zip(names[chosen + 1 :], ranking.differences[chosen + 1 :], strict=True)
        if gap < ranking.differences[chosen] + TIED
    ]
    evidence = f"({test.name} p = {test.pvalue:.2g})"
    size = test.size_of_misfit
    kind: Literal["fits", "several", "none"]
    if test.pvalue < _SIGNIFICANCE:
        kind, others = "none", []
        opening = f"None of these fits. The best, {names[0]}, is rejected" if names[1:] else f"{names[0]} does not fit"
        sentences = [f"{opening} {evidence}; its cdf is {size}."]
        if is_slight(test, reach_of(best._sample, best.dist) if isinstance(best, FamilyFit) else WHOLE):
            sentences.append("That misfit is slight, and shows only because there is so much data.")
        elif kde := _kernel_density(best, ranking.resolution):
            sentences.append(f"A kernel density, {kde}, describes the data without a family.")
    elif others:
        kind = "several"
        sentences = [
            f"Several fit equally well: {in_words([names[chosen], *others])}. "
            f"{names[chosen]} passes its test {evidence}, and its cdf is {size}."
        ]
    else:
        kind, sentences = "fits", [f"{names[chosen]} fits {evidence}; its cdf is {size}."]
    if chosen:
        sentences.append(f"{names[0]} ranks higher, but fails the same test.")
    sentences += _scant_words(ranking.fits[chosen]) + _censoring_words(best, kind != "none")
    sentences += [tail_words(*tails)] if tails else []
    return Verdict(kind, (names[chosen], *others), " ".join([*sentences, *test.notes]), test, *(tails or ()))
