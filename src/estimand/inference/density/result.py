"""What the fits of histograms, kernels and nearest neighbours share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from estimand.data.matrix import Names
from estimand.families.base import Distribution
from estimand.inference.density.column import Column, Table
from estimand.inference.result import Fit, Heading, Part, count

INFLATED = (
    "The weights are too small to be frequencies, so the smoothing was chosen for their effective number of rows."
)


class DensityFit(Fit):
    """A density without a family. It has settings, which `params` lists, but no estimates with standard errors."""

    cov = np.empty((0, 0))

    def __init__(self, model: Distribution, dist: Any, data: Column | Table, names: Names, notes: list[str]) -> None:
        self.model, self.dist, self.names, self.notes = model, dist, names, notes
        counted = data.sample.extent if isinstance(data, Column) else data
        self.n, self.n_missing = counted.n, counted.missing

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
        title = Heading(f"{type(self.model).__name__} of {count(self.n)} observations")
        missing = [f"Left out as missing: {count(self.n_missing)}."] if self.n_missing else []
        return [title, *self._description(), *missing, *self.notes]

    def _labels(self) -> list[str]:
        return [str(name) for name in self.names or range(self.dist.dim)]

    def plot(self, ax: Any = None, columns: Any = None) -> Any:
        """Draw the density with its data, and return the Matplotlib axes. `columns` picks two of several."""
        from estimand.report.plots.density import plot_density

        return plot_density(self.dist, ax, columns, self.names)
