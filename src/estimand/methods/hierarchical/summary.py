"""What a regression says of its random effects and smooths."""

from typing import TYPE_CHECKING, Any

import numpy as np

from estimand.methods.hierarchical.solution import HierarchicalSolution
from estimand.results.result import Measured, Part, Table, count
from estimand.results.shown_level import end_headings

if TYPE_CHECKING:
    from estimand.methods.hierarchical.result import HierarchicalRegression

_NO_REML = "The restricted likelihood has no peak, as when few levels have mixed outcomes, so this is the fit by ML."
_NO_QUADRATURE = "The likelihood is Laplace's approximation, since an end of the family's support defeats quadrature."


def limits_in_words(solution: HierarchicalSolution) -> list[str]:
    hierarchy, found = solution.hierarchy, []
    for effect, factor in zip(hierarchy.effects, hierarchy.variances.factors(solution.theta), strict=False):
        if not factor.any():
            found.append(f"The variance of {effect.name} is at its limit, zero: chance explains how the levels differ.")
        elif not factor.diagonal().all():
            how = "a perfect correlation" if effect.correlated else "a variance of zero"
            found.append(f"{effect.name} is at a limit, with {how}: the data supports fewer of its columns.")
    return found


def term_tables(fit: "HierarchicalRegression") -> list[Part]:
    hierarchy, solution = fit.solution.hierarchy, fit.solution
    rows: list[list[Any]] = [
        [name, *(Measured(number, own[1]) for number in own)] for name, own in fit.shown_variances().items()
    ]
    rows += [
        [f"{solution.model.labels[name]} (given)", value, None, None, None]
        for name, value in solution.model.held.items()
        if name in solution.model.labels and np.isscalar(value)
    ]
    sizes = {own.name: f"{count(len(own.levels))} levels" for own in hierarchy.effects}
    sizes |= {own.name: f"{count(own.size)} B-splines" for own in hierarchy.smooths}
    terms = Table(
        ["penalised term", "size", "effective parameters"],
        [[name, sizes[name], round(edf, 2)] for name, edf in fit.edf.items()],
    )
    return [*[Table(["parameter", "estimate", "stderr", *end_headings()], rows)] * bool(rows), terms]


def remarks(solution: HierarchicalSolution) -> list[str]:
    cramped = [
        f"{own.name} leaves a pattern in the data, or is too coarse to follow it; give it a larger k=."
        for own, is_so in zip(solution.hierarchy.smooths, solution.cramped, strict=True)
        if is_so
    ]
    rough = [_NO_QUADRATURE] * solution.lacks_quadrature
    return [*limits_in_words(solution), *[_NO_REML] * solution.lacks_reml, *cramped, *rough]
