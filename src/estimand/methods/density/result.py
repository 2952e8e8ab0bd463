"""What the fits of histograms, kernels and nearest neighbours share."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from estimand.data.matrix import Names
from estimand.families.base import Distribution
from estimand.methods.density.column import Column, UsableRows
from estimand.numerics.types import Seed
from estimand.progress import progress
from estimand.results.estimated import Estimated
from estimand.results.fit import Fit
from estimand.results.intervals import Replicates
from estimand.results.result import Estimate, Heading, Part, missing_parts, weighting_parts
from estimand.results.surface import Surface


class DensityFit(Fit):
    """A density without a family. It has settings, which `params` lists, but no estimates with standard errors.

    `estimate` draws the rows again, a KDE's with a third of its bandwidth, so as to allow for the bias of smoothing.
    `plot(columns=...)` picks two columns of several.
    """

    cov = np.empty((0, 0))
    default_method, has_own_intervals = "resample", False

    def __init__(
        self, model: Distribution, dist: Any, data: Column | UsableRows, names: Names, notes: list[str]
    ) -> None:
        self.model, self.dist, self.names, self.own_notes = model, dist, names, notes
        counted = data.sample.extent if isinstance(data, Column) else data
        self.n, self.n_missing = counted.n, counted.missing
        self.weighting = (data.sample if isinstance(data, Column) else data).weighting

    @property
    def notes(self) -> list[str]:
        return self.own_notes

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
        return [
            title,
            *self._description(),
            *weighting_parts(self.n, self.weighting),
            *missing_parts(self.n_missing),
            *self.notes,
        ]

    def _labels(self) -> list[str]:
        return [str(name) for name in self.names or range(self.dist.dim)]

    def _check_method(self, method: str) -> None:
        if method != "resample":
            raise ValueError('a density without a family has no model to profile or simulate; use method="resample"')

    @property
    def _interval_source(self) -> Estimated:
        return _Resampling(self._undersmoothed() or self.dist, self.n)

    def _finished(self, found: Estimate) -> Estimate:
        if self._undersmoothed() is None:
            return replace(found, notes=(*found.notes, "The interval allows for sampling, but not for the smoothing."))
        ends = np.minimum(found.low, found.value), np.maximum(found.high, found.value)
        low, high = (end if end.ndim else float(end) for end in ends)
        return replace(found, low=low, high=high)

    def _undersmoothed(self) -> Distribution | None:
        """The same density, if it can be smoothed so little that its bias is small beside its sampling error."""
        return None

    def _trial(self, statistic: str | None, replicates: int, rng: np.random.Generator) -> NoReturn:
        raise TypeError(
            "a density without a family follows its own rows by construction, so they cannot test it;"
            ' score held-out rows, as es.select(criterion="cv") does'
        )


class _Resampling(Estimated):
    """A density as the shared intervals see it."""

    def __init__(self, dist: Any, n: float) -> None:
        self.dist, self._draws = dist, round(min(max(n, 2), 2**62))
        self._surface = Surface(NotImplemented, lambda point: dist, np.zeros(0), n)

    @property
    def _subject(self) -> Distribution:
        return self.dist

    def _direct_intervals(self, level: float, method: str, replicates: int | None, seed: Seed) -> NoReturn:
        raise TypeError(
            "a density without a family has no parameters; use estimate(), as in estimate(lambda d: d.pdf(3))"
        )

    def _replicates(self, count: int, rng: np.random.Generator, resample: bool) -> Replicates:
        def one_at_a_time() -> Iterator[Any]:
            with progress(count, "bootstrap") as advance:
                for _ in range(count):
                    yield self.dist.resampled(rng, self._draws)
                    advance(1)

        return Replicates(one_at_a_time(), {}, 0)
