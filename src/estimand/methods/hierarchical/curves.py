"""A smooth's whole function on a grid: its curved part, and the straight part that is among the fixed coefficients."""

from typing import Any

import numpy as np

from estimand.data.design import INTERCEPT, TermColumns
from estimand.methods.formulas.coding import build
from estimand.methods.formulas.formula import Formula
from estimand.methods.hierarchical.covariance import combined
from estimand.methods.hierarchical.solution import HierarchicalSolution
from estimand.methods.hierarchical.terms import Smooth
from estimand.numerics.types import Array
from estimand.results.intervals import critical

# Along each input, by their number: the points of a grid, and the quantiles over which a function's mean is taken.
_GRID_POINTS, _MEAN_POINTS = {1: 200, 2: 40}, {1: 200, 2: 15}


def _grid(smooth: Smooth, axes: list[Array]) -> dict[str, Array]:
    """Every combination, with the last input varying fastest. A factor's levels are codes, and a multiplier is one."""
    term = smooth.term
    by = {} if term.by is None else {term.by: np.arange(len(smooth.levels)) if smooth.levels else np.ones(1)}
    named = by | dict(zip(term.inputs, axes, strict=True))
    return {name: own.ravel() for name, own in zip(named, np.meshgrid(*named.values(), indexing="ij"), strict=True)}


def _loadings(solution: HierarchicalSolution, formula: Formula, smooth: Smooth, grid: dict[str, Array]) -> Array:
    """On the dense coefficients, of every term that reads only what this smooth does."""
    hierarchy, predictors, codings = solution.hierarchy, solution.predictors, formula.codings or {}
    length, by = len(next(iter(grid.values()))), smooth.term.by

    def is_wanted(factors: Any) -> bool:
        return set(factors) <= grid.keys() and (by is None or bool(smooth.levels) or by in factors)

    periods = dict(smooth.term.axes)
    raw = np.zeros((length, hierarchy.raw_widths[-1]))
    for number, other in enumerate(hierarchy.smooths):
        term = other.term
        is_alike = all(periods.get(name) == period for name, period in term.axes)
        if other.predictor == smooth.predictor and is_alike and is_wanted([*term.inputs, *filter(None, [term.by])]):
            rows = TermColumns(
                term, (), [grid[name] for name in term.inputs], grid[term.by] if term.by and other.levels else None
            )
            numbers, values = other.at(rows)
            np.add.at(raw, (np.arange(length), numbers + hierarchy.raw_starts[number]), values)
    values_of = {name: own if name in codings else {name: own} for name, own in grid.items()}
    straight = [own for own in formula.parsed.terms if is_wanted(own) and not any(map(periods.get, own))]
    design = build(straight, values_of, codings, length)
    found, shown = (
        raw @ hierarchy.loadings[-1],
        dict(zip(predictors.names, predictors.shown(np.eye(predictors.size)), strict=True)),
    )
    for name, column in zip(design.shown_names, design.to_array().T, strict=True):
        if name != INTERCEPT and smooth.prefix + name in shown:
            found[:, : predictors.size] += np.outer(column, shown[smooth.prefix + name])
    return found


def curve_of(solution: HierarchicalSolution, formula: Formula, smooth: Smooth, level: float) -> dict[str, Any]:
    """The grid's columns, and the function's estimate, error and interval. Unless it multiplies a column, it is taken
    less its mean, which the intercept has."""
    term, count, covariance = smooth.term, len(smooth.splines), solution.covariance
    ends = [
        (own[0], own[-1] if period is None else own[0] + period)
        for own, period in zip(smooth.places, term.periods, strict=True)
    ]
    grid = _grid(smooth, [np.linspace(*own, _GRID_POINTS[count]) for own in ends])
    loadings = _loadings(solution, formula, smooth, grid)
    if term.by is None or smooth.levels:
        typical = [
            np.quantile(own, (np.arange(_MEAN_POINTS[count]) + 0.5) / _MEAN_POINTS[count]) for own in smooth.places
        ]
        loadings -= _loadings(solution, formula, smooth, _grid(smooth, typical)).mean(axis=0)
    means = solution.hierarchy.dense(covariance.variants.coefficients) @ loadings.T
    variances = np.array([np.vecdot(loadings @ own.corner, loadings) for own in covariance.matrices()])
    variance, df = combined(means, variances.clip(0.0), True)
    if term.by and smooth.levels:
        grid[term.by] = np.array(smooth.levels, object)[grid[term.by]]
    elif term.by is not None:
        del grid[term.by]
    half = critical(level, df) * np.sqrt(variance)
    return grid | {"estimate": means[0], "stderr": np.sqrt(variance), "low": means[0] - half, "high": means[0] + half}
