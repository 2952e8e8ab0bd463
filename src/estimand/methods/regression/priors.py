"""Priors on coefficients: distributions, and Jeffreys' prior, whose mode is Firth's estimate."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from estimand.data.design import INTERCEPT, Design
from estimand.engine.slopes import log_density_program
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.methods.regression.glm import GLMKernel, is_normal, spread_out
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.objective import Predictors, RegressionObjective, add_parts, is_intercept
from estimand.model.priors import Prior
from estimand.numerics.derivatives import taylor
from estimand.numerics.expression import Graph
from estimand.numerics.program import Program
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array

JEFFREYS = "jeffreys"


def _checked(dist: Any) -> Family:
    is_smooth = isinstance(dist, Family) and not any(p.irregular for p in dist.declared.values())
    if not is_smooth or dist.holes or dist.batch_shape or dist.support.bounded or dist.circular:
        raise ValueError(
            'prior must be "jeffreys", a smooth distribution on the whole line such as es.Normal(0, 1) or '
            f"es.StudentT(3, 0, 1), or a dict of those by coefficient; not {dist!r:.60}"
        )
    return dist


class Priors:
    """One distribution for every coefficient but the intercepts, or distributions by coefficient or by factor."""

    def __init__(self, prior: Any) -> None:
        self.given = (
            {key: _checked(dist) for key, dist in prior.items()} if isinstance(prior, Mapping) else _checked(prior)
        )

    def check(self, names: Sequence[str]) -> "Priors":
        if isinstance(self.given, dict):
            known = {key for name in names for key in keys_of(name)}
            for key in self.given:
                if key not in known:
                    raise ValueError(f"prior names {key!r}, but the coefficients are {', '.join(names):.300}")
        return self

    def of(self, name: str) -> Family | None:
        if isinstance(self.given, dict):
            return next((self.given[key] for key in keys_of(name) if key in self.given), None)
        return None if is_intercept(name) else self.given

    @property
    def all_normal(self) -> bool:
        dists = self.given.values() if isinstance(self.given, dict) else [self.given]
        return all(is_normal(type(dist)) for dist in dists)

    def shrunk(self, design: Design, prefix: str = "") -> Array:
        """Which columns have a prior, and so a coefficient even if they are redundant."""
        return np.array([name != INTERCEPT and self.of(prefix + name) is not None for name in design.names])


def keys_of(name: str) -> tuple[str, str]:
    """What a prior for this coefficient may be given under: its own name, or its factor's."""
    return name, name.partition("[")[0] if name.count("[") == 1 and name.endswith("]") else name


class Penalty:
    """The log prior, as a function of the working coefficients."""

    def __init__(self, priors: Priors, names: Sequence[str], matrix: Array) -> None:
        """`matrix` has a row for each name, which gives that coefficient."""
        self._size, alike = matrix.shape[1], dict[Any, dict[int, Family]]()
        for row, dist in enumerate(map(priors.of, names)):
            if dist is not None:
                alike.setdefault((type(dist), dist.spelling, tuple(dist.given)), {})[row] = dist
        self._groups = [
            (
                log_density_program(*kind, 2).bind(*np.transpose([[*d.given.values()] for d in dists.values()])),
                matrix[[*dists]],
            )
            for kind, dists in alike.items()
        ]

    def __call__(self, point: Array) -> Taylor:
        total = 0.0, np.zeros(self._size), np.zeros((self._size, self._size))
        for log_density, rows in self._groups:
            value, slope, curvature = spread_out(log_density([rows @ point]), len(rows))
            total = add_parts(total, (value.sum(), slope @ rows, (rows.T * curvature) @ rows))
        return total


@functools.lru_cache(maxsize=64)
def _log_prior(prior: Prior, searched: Constraint) -> Program:
    coordinate = Graph().input(free=True)
    return Program([], [coordinate], taylor(prior.dist.unchecked_logpdf(searched.from_real(coordinate)), [coordinate]))


def penalty_of(
    model: RegressionModel, priors: Priors | None, predictors: Predictors
) -> Callable[[Array], Taylor] | None:
    """With the priors on the family's other parameters, where those are among the predictors."""
    form, size = model.form, predictors.size
    others = form.priors if predictors.prefixes[-1] is None else {}
    if priors is None and not others:
        return None
    on_coefficients = Penalty(priors or Priors({}), predictors.names, predictors.shown(np.eye(size)))

    def with_others(point: Array) -> Taylor:
        value, gradient, hessian = on_coefficients(point)
        for name, prior in others.items():
            at = size - form.chart.size + form.constants.index(name)
            own, gradient[at], hessian[at, at] = _log_prior(prior, form.ranges[name]).bind()([point[at]])
            value += own
        return value, gradient, hessian

    return with_others if others else on_coefficients


def with_jeffreys(objective: RegressionObjective, point: Array) -> Taylor:
    """The log-likelihood plus half the log determinant of the information.

    The Hessian leaves out the term that couples pairs of rows, which vanishes where a row has all of its leverage.
    """
    value, gradient, hessian = objective.by_scoring(point)
    try:
        root = np.linalg.cholesky(-hessian)
    except np.linalg.LinAlgError:
        return -np.inf, gradient, hessian
    whitener, kernel = np.linalg.inv(root).T, objective.kernel
    assert isinstance(kernel, GLMKernel)

    def summarise(own: RegressionObjective, span: slice) -> tuple[Array, Array]:
        block, rows = own.predictors.bases[0].block(span), own.response.take(span)
        eta = own.predictors.etas([block], point, rows.offset)[0]
        information, slope, curvature = kernel.information_slopes(rows, eta)
        whitened = block.explicit().times(whitener)
        half = 0.5 * own.scale * np.vecdot(whitened, whitened) * (1.0 if rows.weight is None else rows.weight)
        bend = np.maximum(slope * slope / (information + 1e-300) - curvature, 0.0)
        return block.sums(half * slope), block.gram(half * bend)

    pull, stiffness = objective.fold(summarise, add_parts, filled=True)
    return value + np.log(root.diagonal()).sum(), gradient + pull, hessian - stiffness
