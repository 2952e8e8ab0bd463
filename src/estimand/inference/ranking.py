"""Fits in order of merit."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import special

from estimand.inference.intervals import REPLICATES, Intervals, failure_notes
from estimand.inference.result import (
    CRITERION_NAMES,
    Estimate,
    Heading,
    Measured,
    Part,
    Result,
    Table,
    check_level,
)
from estimand.numerics.types import Array, Seed

if TYPE_CHECKING:
    from estimand.inference.verdict import Verdict

# Differences in the criterion: within the first, fits are as good as each other; beyond the second, out of the running.
TIED = 2.0
PLAUSIBLE = 7.0
_MOST_SHOWN = 10


class Entry(NamedTuple):
    name: str
    fit: Any
    score: float


class Ranking(Result):
    """Fits in order of merit. Index it by place or by name.

    Attributes:
        best: The first of `fits`.
        fits: The fits, from best to worst. The next four are in the same order.
        names: Their models' names.
        scores: Their values of the criterion.
        differences: Their scores less the best.
        weights: Shares in proportion to exp(-difference / 2).
        skipped: For each model that is left out, the reason.
    """

    def __init__(
        self,
        entries: list[Entry],
        skipped: dict[str, str],
        criterion: str,
        resolution: float | None = None,
        seed: Seed = 0,
    ) -> None:
        scores = np.nan_to_num([entry.score for entry in entries], nan=np.inf, posinf=np.inf)
        order = sorted(range(len(entries)), key=scores.__getitem__)
        self.fits, self.names = [entries[i].fit for i in order], [entries[i].name for i in order]
        self.scores: Array = scores[order]
        self.skipped, self.criterion, self.resolution, self._seed = skipped, criterion, resolution, seed
        self.best = self.fits[0]
        self.differences: Array = np.array([0.0 if s == self.scores[0] else s - self.scores[0] for s in self.scores])
        self.weights: Array = special.softmax(-self.differences / 2)

    def __len__(self) -> int:
        return len(self.fits)

    def __getitem__(self, key: int | str) -> Any:
        """A fit, by its place or its name."""
        if not isinstance(key, str):
            return self.fits[key]
        if key not in self.names:
            raise KeyError(f"{key} is not ranked: {self.skipped.get(key, 'it was not a candidate')}")
        return self.fits[self.names.index(key)]

    @cached_property
    def verdict(self) -> "Verdict":
        """Whether the best of these fits at all. It takes a simulation, so it is computed on first use."""
        from estimand.inference.verdict import judge

        return judge(self)

    def _records(self) -> list[dict[str, Any]]:
        return [
            {"model": name, "n_params": fit.n_params, "loglik": fit.loglik, self.criterion: float(score)}
            | {"difference": float(difference), "weight": float(weight), "params": fit.params}
            for name, fit, score, difference, weight in zip(
                self.names, self.fits, self.scores, self.differences, self.weights, strict=True
            )
        ]

    def to_frame(self) -> Any:
        """A pandas DataFrame with one row for each fit."""
        import pandas as pd

        return pd.DataFrame(self._records())

    def estimate(
        self,
        function: Callable[[Any], Any],
        level: float = 0.95,
        method: str = "profile",
        *,
        scale: str | None = None,
        replicates: int | None = None,
        seed: Seed = None,
    ) -> Estimate:
        """`function(dist)` averaged over the plausible fits, with an interval that includes the choice among them.

        Each end is where the fits' one-sided confidence, averaged with their weights, reaches the level.

        Args:
            function: From a distribution to a number, or an array of them.
            level: The chance that the interval covers the true value.
            method: For each fit's own intervals: "profile", "wald", "bootstrap" or "resample".
            scale: Where Wald's intervals are symmetric: "identity", "log" or "logit".
            replicates: For the bootstraps, the number of data sets to refit for each fit. By default 2,000.
            seed: For the bootstraps.
        """
        check_level(level)
        chosen = [
            i for i, fit in enumerate(self.fits) if self.differences[i] < PLAUSIBLE and isinstance(fit, Intervals)
        ]
        if chosen[:1] != [0]:
            raise ValueError(f"the best fit, {self.names[0]}, has no intervals")
        weights = self.weights[chosen] / self.weights[chosen].sum()
        target = special.ndtri(0.5 + level / 2)
        z = target + np.array([-0.66 * target, -0.3 * target, 0.0, 0.6, 1.3] if len(chosen) > 1 else [0.0])
        found = [
            self.fits[i]._estimates(function, 2 * special.ndtr(z) - 1, method, scale, replicates, seed) for i in chosen
        ]
        # For each fit, the quantity at rising levels of one-sided confidence.
        curves = np.array([[*lows[::-1], value, *highs] for value, lows, highs, _ in found])
        value, grid = np.tensordot(weights, curves[:, len(z)], 1), np.r_[-z[::-1], 0.0, z]
        ends = np.empty((2, *value.shape))
        for index in np.ndindex(value.shape):
            own = curves[:, :, *index]
            ends[:, *index] = (
                -_averaged_end(-own[:, ::-1], grid, weights, target),
                _averaged_end(own, grid, weights, target),
            )
        failed = sum(part[3] for part in found)
        shares = ", ".join(f"{self.names[i]} {weight:.0%}" for i, weight in zip(chosen, weights, strict=True))
        notes = (f"Averaged over {shares}.", *failure_notes(failed, (replicates or REPLICATES) * len(chosen)))
        low, high = ends if value.ndim else ends.tolist()
        return Estimate(
            value if value.ndim else float(value), low, high, level, f"model-averaged {method}", notes, failed
        )

    def _table_parts(self) -> list[Part]:
        criterion = CRITERION_NAMES[self.criterion]
        rows = [
            [
                row["model"],
                row["n_params"],
                *(Measured(row[key], 1.0) for key in ("loglik", self.criterion, "difference")),
                f"{row['weight']:6.1%}",
            ]
            for row in self._records()[:_MOST_SHOWN]
        ]
        parts: list[Part] = [
            Heading(f"{len(self)} model{'s' * (len(self) > 1)} of {self.best.observations}, ranked by {criterion}"),
            Table(["model", "parameters", "log-likelihood", criterion, "difference", "weight"], rows),
        ]
        if rest := self.names[_MOST_SHOWN:]:
            parts.append(f"Then: {', '.join(rest)}.")
        if self.criterion == "cv" and np.isinf(self.scores).any():
            parts.append("An infinite score means that the model found some held-out value impossible.")
        if self.skipped:
            parts.append(f"Left out (`skipped` says why): {', '.join(self.skipped)}.")
        return parts

    def _parts(self) -> list[Part]:
        return [*self._table_parts(), *self.best._parts(), Heading("Verdict"), *self.verdict._parts()]


def _averaged_end(curves: Array, z: Array, weights: Array, target: float) -> float:
    def confidence(value: float) -> float:
        # Beyond its last finite end, a curve that runs to infinity gains no more confidence.
        known = [(curve[np.isfinite(curve)], z[np.isfinite(curve)], curve) for curve in curves]
        scores = [
            np.interp(value, x, y, -9.0 if np.isfinite(c[0]) else y[0], 9.0 if np.isfinite(c[-1]) else y[-1])
            if len(x)
            else -9.0 * np.sign(c[0])
            for x, y, c in known
        ]
        return float(weights @ special.ndtr(scores))

    own_ends = curves[:, np.argmin(np.abs(z - target))]
    if np.ptp(own_ends) == 0 or not np.isfinite(curves).any() or len(curves) == 1:
        return own_ends[0]
    low, high = curves[np.isfinite(curves)].min(), curves[np.isfinite(curves)].max()
    if confidence(np.nextafter(high, np.inf)) < special.ndtr(target):
        return np.inf
    for _ in range(100):
        middle = low + (high - low) / 2
        low, high = (middle, high) if confidence(middle) < special.ndtr(target) else (low, middle)
    return high
