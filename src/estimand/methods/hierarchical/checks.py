"""Refuse a model whose variances the data could not determine, or which Laplace's method does not suit."""

import itertools

import numpy as np

from estimand.errors import DataError
from estimand.methods.hierarchical.hierarchy import Hierarchy
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.response import Response
from estimand.numerics.block_matrix import BlockMatrix
from estimand.numerics.triangle import invert
from estimand.results.result import count

# With a larger variance inflation, a random effect's columns are combinations of each other.
_REDUNDANT = 1e10
# A term with fewer effective parameters than this, at a variance that the data could see, has none.
_ABSORBED = 1e-7


def check_model(model: RegressionModel, response: Response) -> None:
    form = model.form
    if irregular := form.edges + form.kinks:
        raise ValueError(
            f"{form.family.__name__}'s likelihood has a corner in {irregular[0]}, and random effects and smooths need "
            "a smooth one; hold that parameter, or choose another family"
        )
    if response.sampling is not None:
        raise DataError(
            "random effects and smooths take no sampling weights; pass es.FrequencyWeights(...) if the weights count "
            "observations, or precision_weights= if they divide the variance"
        )


def check_levels(hierarchy: Hierarchy, model: RegressionModel, response: Response) -> None:
    """Counts have a noise of known size, and so may have an effect for each row. So may rows of unequal precision."""
    form, effects = model.form, hierarchy.effects
    is_binary = form.has_levels or (response.trials is not None and response.trials.max() <= 1)
    is_even = response.precision is None or not np.ptp(response.precision)
    has_free_noise = form.spread in (*form.constants, *form.varying) and is_even
    for effect in effects if is_binary or has_free_noise else ():
        if (size := len(effect.levels) * len(effect.names)) >= response.n:
            raise DataError(
                f"{effect.name} has {count(size)} effects for {count(response.n)} observations, so it cannot be told "
                "from the noise; it needs more observations in each level, or fewer columns"
            )
    for (g, first), (h, second) in itertools.combinations(enumerate(effects), 2):
        is_same = len(first.levels) == len(second.levels) == hierarchy.pattern.length(g, h)
        if is_same and first.predictor == second.predictor and set(first.names) & set(second.names):
            raise DataError(
                f"{first.name} and {second.name} divide the rows in the same way, so their variances cannot be told "
                "apart; keep one, or leave the intercept out of the other with 0 +"
            )


def check_columns(hierarchy: Hierarchy, information: BlockMatrix) -> None:
    for g, effect in enumerate(hierarchy.effects):
        total = information.blocks[g, g].sum(axis=-1)
        # Heavy tails can give a negative information, which says nothing about the columns.
        if total.diagonal().min() >= 0 and not invert(total)[1] < _REDUNDANT:
            raise DataError(f"a column of {effect.name} is constant, or a combination of the others; leave it out")


def check_not_absorbed(hierarchy: Hierarchy, information: BlockMatrix) -> None:
    """Fixed coefficients can take the place of a term only if they are as many as its levels or distinct values."""
    places = (len(own) for smooth in hierarchy.smooths for own in smooth.places)
    has_levels = any(smooth.levels for smooth in hierarchy.smooths)  # one of which may have hardly any rows
    if not has_levels and hierarchy.n_fixed < min([np.inf, *hierarchy.pattern.levels, *places]):
        return
    factors = hierarchy.variances.factors(1.0 * hierarchy.variances.is_diagonal)
    try:
        *groupings, dense = information.traces(
            factors, hierarchy.factor(information, factors, ~hierarchy.is_constant).inverse()
        )
    except np.linalg.LinAlgError:
        return  # the start is far from the mode, and the search will say what is wrong
    sizes = {own.name: np.linalg.eigvalsh(trace).min() for own, trace in zip(hierarchy.effects, groupings, strict=True)}
    for number, smooth in enumerate(hierarchy.smooths):
        by_level = hierarchy.variances.by_owner(dense)[hierarchy.smooth_of == number].reshape(-1, len(smooth.penalties))
        sizes[smooth.name] = by_level.sum()
        for level, size in zip(smooth.levels, by_level.sum(axis=1), strict=False):
            if abs(size) < _ABSORBED <= abs(by_level.sum()):
                raise DataError(
                    f"{smooth.name} has too few distinct values where {smooth.term.by} is {level!r} for that level to "
                    "have a curve; merge it with another, or leave its rows out"
                )
    if absorbed := [name for name, size in sizes.items() if abs(size) < _ABSORBED]:
        raise DataError(
            f"the fixed terms already fit what {absorbed[0]} could, so its variance has no estimate; keep one"
        )
