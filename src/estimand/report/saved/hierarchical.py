"""A regression with random effects or smooths. Besides what any regression keeps, it has each level's effects and the
information about them."""

from typing import Any

from estimand.methods.hierarchical.covariance import EffectCovariance, Variants
from estimand.methods.hierarchical.hierarchy import Hierarchy
from estimand.methods.hierarchical.result import HierarchicalRegression
from estimand.methods.hierarchical.solution import HierarchicalSolution
from estimand.methods.hierarchical.terms import RandomEffect, Smooth
from estimand.methods.regression.inputs import Inputs
from estimand.numerics.block_matrix import BlockMatrix
from estimand.numerics.splines import Spline
from estimand.report.saved import regressions
from estimand.report.saved.kinds import Fields, Supplied

_FOUND = Fields(
    "theta coefficients restricted restricted_loglik conditional_loglik n_nodes edfs edf_of_variances cramped"
)
_EFFECT = Fields("predictor place prefix grouping names correlated centre")
_SMOOTH = Fields("predictor place prefix levels shared")
_VARIANTS = Fields("thetas precisions coefficients widening")


class SavedHierarchicalRegression(regressions.SavedRegression, HierarchicalRegression):
    """One from `es.load`. The variances' 95% intervals are those that were saved, and any others are Wald's."""


def state(fit: HierarchicalRegression, whole: bool) -> dict[str, Any]:
    hierarchy, covariance = fit.solution.hierarchy, fit.solution.covariance
    smooths = [_SMOOTH.of(own) | {"knots": [spline.knots for spline in own.splines]} for own in hierarchy.smooths]
    return regressions.state(fit, whole) | {
        "found": _FOUND.of(fit.solution),
        "effects": [_EFFECT.of(effect) | {"names": list(effect.names)} for effect in hierarchy.effects],
        "smooths": smooths,
        "pairs": hierarchy.pattern.keys,
        "loadings": hierarchy.loadings,
        "information": covariance.information.blocks,
        "variants": _VARIANTS.of(covariance.variants),
        "components": fit.shown_components if whole or "shown_components" in vars(fit) else None,
    }


def _hierarchy(state: dict[str, Any], solution: HierarchicalSolution, inputs: Inputs) -> Hierarchy:
    effects, smooths = [], []
    for own in state["effects"]:
        formula = inputs.formula_of(solution.model, own["predictor"])
        effects.append(RandomEffect(levels=formula.groups[own["grouping"]], **{f: own[n] for n, f in _EFFECT.items()}))
    for own in state["smooths"]:
        formula, knots = inputs.formula_of(solution.model, own["predictor"]), own["knots"]
        term = formula.parsed.smooths[own["place"] - len(formula.parsed.random)]
        splines = list(map(Spline, knots, term.periods))
        smooths.append(
            Smooth(term=term, places=formula.places(term), splines=splines, **{f: own[n] for n, f in _SMOOTH.items()})
        )
    hierarchy = Hierarchy(solution.predictors, effects, smooths, state["pairs"])
    hierarchy.loadings = state["loadings"]
    return hierarchy


def restore(state: dict[str, Any], supplied: Supplied) -> SavedHierarchicalRegression:
    fit = regressions.restored(state, SavedHierarchicalRegression, HierarchicalSolution)
    solution = _FOUND.assign(fit.solution, state["found"])
    solution.hierarchy = hierarchy = _hierarchy(state, solution, fit.inputs)
    information = BlockMatrix(hierarchy.pattern, state["information"])
    solution.covariance = EffectCovariance(hierarchy, information, _VARIANTS.constructed(Variants, state["variants"]))
    if state["components"] is not None:
        fit.shown_components = state["components"]
    return fit


def with_rows(saved: HierarchicalRegression, data: Any, columns: dict[str, Any]) -> Any:
    return regressions.with_rows(saved, data, columns | {"method": "reml" if saved.solution.restricted else "ml"})
