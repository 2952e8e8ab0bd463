"""Check a posterior against its data: by data sets that it predicts, and by leaving each row out in turn."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from estimand.data.fold import spans
from estimand.engine.target import Values
from estimand.errors import UndefinedError
from estimand.methods.regression.recorded import normal_scores
from estimand.numerics.pareto_smoothing import HEAVIEST_TAIL, smoothed
from estimand.numerics.quadrature import log_sum
from estimand.numerics.types import Array
from estimand.progress import progress
from estimand.results.posterior_model import CheckedRows
from estimand.results.result import Part, Result, Test, count

_MOST_CELLS = 1 << 21
# A check's picture has so many of its data sets, each as up to so many quantiles.
_PICTURED, _QUANTILES = 40, 200
_MOST_LISTED = 8


@dataclass(frozen=True, repr=False)
class PredictiveCheck(Test):
    """The statistic of the data and of a replicate, for each of some draws. `pvalue` is the share of draws for which
    the replicate's is at least as large. `plot()` shows the data among replicates."""

    observed: Any = None
    replicated: Any = None
    # The same quantiles of the data, and then of some replicates.
    quantiles: Any = None


def _anderson_darling(scores: Array) -> float:
    scores, length = np.sort(scores), len(scores)
    tails = special.log_ndtr(scores) + special.log_ndtr(-scores[::-1])
    return float(-length - (2 * np.arange(length) + 1) @ tails / length)


def predictive_check(
    observations: CheckedRows, draws: Values, statistic: Callable[[Array], float] | None, rng: np.random.Generator
) -> PredictiveCheck:
    pairs, curves = [], []
    with progress(length := len(next(iter(draws.values()))), "replicates") as advance:
        for index in range(length):
            member, *both = observations.replicated({name: own[index] for name, own in draws.items()}, rng)
            if statistic is not None:
                pairs.append([float(statistic(own.representatives.copy())) for own in both])
            elif member is None:
                raise ValueError("levels have no order to test; give a statistic of their numbers, such as a share")
            else:
                pairs.append([_anderson_darling(normal_scores(member, own, rng)) for own in both])
            for own in both[bool(index) :] if index < _PICTURED else ():
                shares = (np.arange(size := min(len(own.y), _QUANTILES)) + 0.5) / size
                curves.append(np.quantile(own.representatives, shares, method="inverted_cdf"))
            advance(1)
    if np.isnan(pairs).any():
        raise UndefinedError("the statistic is not a number for some of the data sets")
    observed, replicated = np.transpose(pairs)
    what = "Anderson-Darling" if statistic is None else getattr(statistic, "__name__", "").replace("<lambda>", "")
    notes = ("A p-value near 1 is a misfit too: the data's statistic is then too small.",) * (statistic is not None)
    return PredictiveCheck(
        f"Posterior predictive check{f' ({what})' * bool(what)}",
        float(observed.mean()),
        float((1 + np.sum(replicated >= observed)) / (1 + length)),
        f"{length:,} replicates",
        notes=notes,
        observed=observed,
        replicated=replicated,
        quantiles=np.array(curves),
    )


def summed(pointwise: Array, frequencies: Array) -> tuple[float, float]:
    """With its standard error."""
    total = float(pointwise @ frequencies)
    return total, float(np.sqrt((pointwise - total / frequencies.sum()) ** 2 @ frequencies))


@dataclass(frozen=True, repr=False)
class PosteriorLoo(Result):
    """How well each observation is predicted from all the others, by Pareto-smoothed importance sampling.

    Attributes:
        pointwise: Each row's log predictive density.
        tail_indexes: Each row's Pareto index. Above 0.7 the row sways the posterior too much for its score to be sure.
        frequencies: How many observations each row is.
        n_params: The effective number of parameters.
    """

    pointwise: Array
    tail_indexes: Array
    frequencies: Array
    n_params: float
    # Of the values, their frequencies and their steps, since only scores that agree in those compare.
    checksums: Array
    # Their positions in the data, where some were left out.
    numbers: Array | None = None

    @property
    def elpd(self) -> float:
        """The expected log predictive density of a new data set like this one. Higher is better."""
        return summed(self.pointwise, self.frequencies)[0]

    @property
    def stderr(self) -> float:
        return summed(self.pointwise, self.frequencies)[1]

    @property
    def unreliable(self) -> Array:
        """The rows whose scores cannot be trusted."""
        rows = np.flatnonzero(~(self.tail_indexes < HEAVIEST_TAIL))
        return rows if self.numbers is None else self.numbers[rows]

    @property
    def notes(self) -> list[str]:
        rows = self.unreliable
        listed = ", ".join(map(str, rows[:_MOST_LISTED])) + ", ..." * (len(rows) > _MOST_LISTED)
        return [
            f"Not reliable: {count(len(rows))} of the rows ({listed}) have a tail index of {HEAVIEST_TAIL} or more, so "
            "their scores may be too high. Refit without each of them to be sure."
        ] * bool(len(rows))

    def _parts(self) -> list[Part]:
        return [
            f"Leave-one-out: expected log predictive density {self.elpd:.2f} (stderr {self.stderr:.2f}), "
            f"with {self.n_params:.1f} effective parameters.",
            *self.notes,
        ]


def _checksums(values: Array) -> Array:
    """Sums of terms of one sign. Unlike a hash, they agree for values that differ only by rounding."""
    values = np.ravel(values).astype(float)
    finite, weights = np.where(np.isfinite(values), values, 0.0), 2 + np.sin(np.arange(len(values)))
    return np.array([finite.clip(0.0), finite.clip(max=0.0), ~np.isfinite(values)]) @ weights


def leave_one_out(observations: CheckedRows, draws: Values) -> PosteriorLoo:
    length, size = len(observations.frequencies), len(next(iter(draws.values())))
    pointwise, indexes, fitted = np.empty((3, length))
    with progress(length, "leave-one-out") as advance:
        for span in spans(length, max(_MOST_CELLS // size, 1)):
            logs = observations.row_logs(draws, span)
            weights, indexes[span] = smoothed(np.ascontiguousarray(-logs.T))
            pointwise[span], fitted[span] = log_sum(weights.T + logs), log_sum(logs) - np.log(size)
            advance(span.stop - span.start)
    values, frequencies = observations.values, np.array(observations.frequencies)
    values = np.array([zlib.crc32(repr(own).encode()) for own in values]) if values.dtype == object else values
    checksums = np.array([_checksums(own) for own in (values, frequencies, observations.steps)])
    n_params = float((fitted - pointwise) @ frequencies)
    return PosteriorLoo(pointwise, indexes, frequencies, n_params, checksums, observations.numbers)
