"""What the fits of histograms, kernels and nearest neighbours share."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from estimand.data.matrix import Names
from estimand.families.base import Distribution
from estimand.methods.density.column import Column, Table
from estimand.progress import progress
from estimand.results.intervals import Intervals, Replicates
from estimand.results.result import Estimate, Fit, Heading, Part, count, weighting_parts
from estimand.results.surface import Surface


class DensityFit(Fit):
    """A density without a family. It has settings, which `params` lists, but no estimates with standard errors.

    `plot(columns=...)` picks two columns of several.
    """

    cov = np.empty((0, 0))

    def __init__(self, model: Distribution, dist: Any, data: Column | Table, names: Names, notes: list[str]) -> None:
        self.model, self.dist, self.names, self._notes = model, dist, names, notes
        counted = data.sample.extent if isinstance(data, Column) else data
        self.n, self.n_missing = counted.n, counted.missing
        self.weighting = (data.sample if isinstance(data, Column) else data).weighting

    @property
    def notes(self) -> list[str]:  # type: ignore[override]
        return self._notes

    @property
    def params(self) -> dict[str, Any]:
        tables = ("points", "weights", "counts", "names")
        return {name: value for name, value in self.dist.params.items() if name not in tables and value is not None}

    @property
    def _estimated(self) -> Sequence[str]:
        return ()

    def _description(self) -> list[Part]:
        raise NotImplementedError

    def _parts(self) -> list[Part]:
        title = Heading(f"{type(self.model).__name__} of {self.observations}")
        missing = [f"Left out as missing: {count(self.n_missing)}."] if self.n_missing else []
        return [title, *self._description(), *weighting_parts(self.n, self.weighting), *missing, *self.notes]

    def _labels(self) -> list[str]:
        return [str(name) for name in self.names or range(self.dist.dim)]

    def estimate(
        self, function: Callable[[Any], Any], level: float = 0.95, method: str = "resample", **options: Any
    ) -> Estimate:
        """`function(dist)` with an interval from resampled rows: `fit.estimate(lambda d: d.cdf(3))`.

        A KDE is resampled with a third of its bandwidth, so that the interval allows for the bias of smoothing.

        Args:
            function: From a density to a number, or an array of them.
            level: The chance that the interval covers.
            method: Only "resample", since there is no likelihood to profile and no model to simulate from.
            **options: `replicates`, by default 2,000, and `seed`.
        """
        if method != "resample":
            raise ValueError('a density without a family has no model to profile or simulate; use method="resample"')
        sharper = self._undersmoothed()
        found = _Resampling(sharper or self.dist, self.n).estimate(function, level, method, **options)
        if sharper is None:
            return replace(found, notes=(*found.notes, "The interval allows for sampling, but not for the smoothing."))
        value = np.asarray(function(self.dist), float)
        numbers = value, np.minimum(found.low, value), np.maximum(found.high, value)
        middle, low, high = (number if value.ndim else float(number) for number in numbers)
        return replace(found, value=middle, low=low, high=high)

    def _undersmoothed(self) -> Distribution | None:
        """The same density, if it can be smoothed so little that its bias is small beside its sampling error."""
        return None

    def confint(self, *args: Any, **options: Any) -> NoReturn:
        """Refused, since there are no parameters."""
        raise TypeError(
            "a density without a family has no parameters; use estimate(), as in estimate(lambda d: d.pdf(3))"
        )

    def gof(self, *args: Any, **options: Any) -> NoReturn:
        """Refused, since it would always pass."""
        raise TypeError(
            "a density without a family follows its own rows by construction, so they cannot test it;"
            ' score held-out rows, as es.select(criterion="cv") does'
        )


class _Resampling(Intervals):
    """A density as the shared intervals see it."""

    def __init__(self, dist: Distribution, n: float) -> None:
        self.dist, self._draws = dist, round(min(max(n, 2), 2**62))
        self._surface = Surface(NotImplemented, lambda point: dist, np.zeros(0), n)

    def _replicates(self, count: int, rng: np.random.Generator, resample: bool) -> Replicates:
        def one_at_a_time() -> Iterator[Any]:
            with progress(count, "bootstrap") as advance:
                for _ in range(count):
                    yield self.dist._resampled(rng, self._draws)
                    advance(1)

        return Replicates(one_at_a_time(), {}, 0)
