"""The fitted distribution at given covariates, where those include levels of random effects and inputs of smooths."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from estimand.methods.hierarchical.columns import RowBlock
from estimand.methods.hierarchical.satterthwaite import BySatterthwaite, Satterthwaite
from estimand.methods.hierarchical.solution import HierarchicalSolution
from estimand.methods.regression.at import Fitted
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array, Value
from estimand.results.surface import Surface


class FittedWithEffects(BySatterthwaite, Fitted):
    """Its uncertain numbers are the effects of the new levels in its rows, then those of the known ones,
    and then the dense coefficients."""

    solution: HierarchicalSolution

    @cached_property
    def _block(self) -> RowBlock:
        return RowBlock(self.solution.hierarchy, self._predictors, slice(0, self._rows.length))

    @cached_property
    def _places(self) -> Array:
        *groups, dense = self.solution.hierarchy.split(np.arange(self.solution.hierarchy.size))
        known = (
            own[:, np.unique(rows.codes[rows.codes >= 0])] for own, rows in zip(groups, self._block.levels, strict=True)
        )
        return np.concatenate([own.ravel() for own in (*known, dense)])

    @cached_property
    def _new_sizes(self) -> list[int]:
        return [len(rows.columns) * rows.n_new for rows in self._block.levels]

    @cached_property
    @quiet
    def _satterthwaite(self) -> Satterthwaite:
        hierarchy, covariance = self.solution.hierarchy, self.solution.covariance
        units = [np.eye(rows.n_new) for rows in self._block.levels]
        priors = covariance.priors([np.eye(width) for width in hierarchy.widths[:-1]])
        pairs = zip(priors, covariance.among(self._places), strict=True)
        covs = np.array([block_diag(*map(np.kron, new, units), known) for new, known in pairs])
        means = np.pad(covariance.variants.coefficients[:, self._places], [(0, 0), (sum(self._new_sizes), 0)])
        return Satterthwaite(means, covs, True)

    def _moved(self, values: Array) -> Any:
        hierarchy, coefficients = self.solution.hierarchy, self.solution.coefficients.copy()
        *new, coefficients[self._places] = np.split(values, np.cumsum(self._new_sizes, dtype=int))
        raw = [loading @ own.reshape(len(loading), -1) for loading, own in zip(hierarchy.loadings, new, strict=False)]
        etas: Sequence[Value] = self._predictors.with_offset(
            self._block.predictors(hierarchy.raw(coefficients), raw),
            self._rows.offset,
        )
        return self._member(etas, hierarchy.dense(coefficients)[: hierarchy.n_fixed])

    @cached_property
    def _surface(self) -> Surface:
        return self._satterthwaite.surface(self._moved, self._regression.n)

    def _errors_from(self, slopes: Array) -> Array:
        return np.sqrt([self._satterthwaite.variance(own)[0] for own in (self._surface.axes.T @ slopes).T])

    def _check_method(self, method: str) -> None:
        super()._check_method(method)
        if method == "bootstrap" and self.solution.hierarchy.effects:
            raise ValueError(
                "a bootstrap draws new random effects, so it says nothing of these levels; use the default"
            )
