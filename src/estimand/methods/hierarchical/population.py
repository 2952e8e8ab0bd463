"""How a family's parameters vary between groups: a random intercept in each, with each group as one row."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from estimand.data.design import INTERCEPT, Design, TermColumns
from estimand.data.rows import Rows
from estimand.engine.stacked_solve import stacked_without_priors
from estimand.errors import EstimationError
from estimand.families.bounded import Beta
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.families.gamma import Gamma
from estimand.families.glm import Wanted
from estimand.families.normal import LogNormal, Normal
from estimand.methods.hierarchical.covariance import EffectCovariance, combined, variants_of
from estimand.methods.hierarchical.hierarchy import Hierarchy, pair_keys
from estimand.methods.hierarchical.likelihood import RowLikelihood
from estimand.methods.hierarchical.marginal import Marginal
from estimand.methods.hierarchical.search import find_variances, with_zeros
from estimand.methods.hierarchical.start import working_scales
from estimand.methods.hierarchical.terms import RandomEffect
from estimand.methods.regression.basis import Basis
from estimand.methods.regression.general import pairs
from estimand.methods.regression.glm import Slopes
from estimand.methods.regression.objective import Predictors
from estimand.methods.regression.response import Response
from estimand.model.links import natural_link
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.types import Array, Value
from estimand.results.intervals import critical

# From the numbers of some groups to stacks of their rows, each with its groups' places among those numbers.
Stacker = Callable[[Array], Iterable[tuple[Array, Rows]]]

# The level at which a Normal stands in for Student's t.
_MATCHED_LEVEL = 0.95


class Population(NamedTuple):
    """A parameter's mean and sd across groups, on its own scale: itself, its logarithm or its log odds.

    `new_sd` is that of a new group's value about `mean`. It allows for the other two being estimated, so it is
    positive even where `sd` is zero.
    """

    allowed: Constraint
    mean: float
    sd: float
    new_sd: float

    def conjugate(self, sd: float) -> Family:
        """The Beta or the Gamma that has this mean, and such an sd, on the parameter's own scale."""
        offsets = [self.mean, -self.mean] if self.allowed.high == 1 else [-np.inf]

        def mismatch(logs: Array) -> list[float]:
            shapes = np.exp(logs)
            centres = [special.psi(shapes) @ [1, -1] - self.mean] if len(logs) > 1 else []
            return [*centres, np.log(special.zeta(2, shapes).sum() / sd**2)]

        shapes = np.exp(optimize.root(mismatch, np.logaddexp(0, offsets) - 2 * np.log(sd)).x)
        return Beta(*shapes) if len(shapes) > 1 else Gamma(shapes[0], rate=np.exp(special.psi(shapes[0]) - self.mean))

    def prior(self, sd: float) -> Family | float:
        """One whose modes are those on the parameter's own scale. Without a spread, it is the one value."""
        if not sd:
            return float(self.allowed.from_real(self.mean))
        if not self.allowed.bounded:
            return Normal(self.mean, sd)
        if self.allowed.high == np.inf:
            return LogNormal(self.mean + sd**2, sd)
        return Beta(*(shape + 1 for shape in self.conjugate(sd).params.values()))


class _GroupKernel:
    """A row's `y` is the number of a group, and its loss is that of all the group's own rows."""

    canonical, is_squares = True, False

    def __init__(self, model: Family, names: Sequence[str], stacker: Stacker, resolution: float | None) -> None:
        """`names` are the holes, in the order of the predictors."""
        self._model, self._stacker, self._resolution = model, stacker, resolution
        self._order = np.array([model.holes.index(name) for name in names])

    @staticmethod
    def weights(rows: Response) -> None:
        return None

    def bind(self, rows: Response, what: Wanted = "observed") -> Slopes:
        stacks = [
            (places, stacked_without_priors(self._model, own, self._resolution))
            for places, own in self._stacker(rows.y)
        ]

        order, count = self._order, len(self._order)
        left, right = order[np.transpose(pairs(count))]

        def slopes(etas: Sequence[Value]) -> list[Array]:
            points, found = np.empty((len(rows.y), count)), np.empty((1 + count + len(left), len(rows.y)))
            for place, eta in zip(order, etas, strict=True):
                points[:, place] = eta
            for places, objective in stacks:
                value, gradient, hessian = objective(points[places])
                found[:, places] = np.c_[-value, gradient[:, order], -hessian[:, left, right]].T
            return list(found[1 : count + 1] if what == "score" else found)

        return slopes


def _intercepts(names: Sequence[str], count: int) -> tuple[Predictors, Hierarchy]:
    levels, prefixes = tuple(range(count)), [f"{name}~" for name in names]
    columns = TermColumns(None, [INTERCEPT], [None], np.arange(count), levels)
    design = Design([INTERCEPT], count, True, (), penalised=(columns,))
    predictors = Predictors([Basis(design) for _ in names], prefixes)
    effects = [
        RandomEffect(number, 0, prefix, "group", [INTERCEPT], levels, False, np.zeros(1))
        for number, prefix in enumerate(prefixes)
    ]
    return predictors, Hierarchy(predictors, effects, [], pair_keys(effects, predictors))


def learn_populations(
    model: Family, start: Family, groups: Array, stacker: Stacker, n: float, resolution: float | None = None
) -> dict[str, Population]:
    """Of every hole, by REML, or by ML if that has no peak.

    `start` is the fit that ignores the groups, and `n` counts all their observations.
    """
    main_first = sorted(model.holes, key=lambda name: (name not in model.locations, name not in model.scales))
    ranges = {name: model.spelling.constraints[name] for name in main_first}
    centres = np.array([allowed.to_real(start.given[name]) for name, allowed in ranges.items()])
    any_priors = {name: Population(ranges[name], 0.0, 1.0, 1.0).prior(1.0) for name in ranges}
    kernel = _GroupKernel(model.replace(**any_priors), main_first, stacker, resolution)
    predictors, hierarchy = _intercepts(main_first, len(groups))
    rows = RowLikelihood(hierarchy, kernel, predictors, Response(groups), len(ranges), 0.0)
    units, rates = np.r_[np.zeros(hierarchy.size - len(centres)), centres], np.zeros(len(centres))
    with one_blas_thread():
        scales, theta = working_scales(hierarchy, rows(units).information, n)
        rows.hierarchy = hierarchy = hierarchy.rescaled(scales)
        rows.find_units(units, list(map(natural_link, ranges.values())))
        try:
            peak = find_variances(Marginal(rows, True), theta, units, rates, n)[0]
        except EstimationError:
            peak = find_variances(Marginal(rows, False), theta, units, rates, n)[0]
        reported = with_zeros(peak)
        variants = variants_of(peak, reported, rates)
        covariance = EffectCovariance(hierarchy, reported.mode.expansion.information, variants)
        between: Array = np.array(covariance.priors(hierarchy.loadings))[..., 0, 0]
        means = hierarchy.dense(variants.coefficients)
        total, df = combined(means, between + covariance.fixed.diagonal(0, 1, 2), True)
    new_sds = np.sqrt(total) * critical(_MATCHED_LEVEL, df) / critical(_MATCHED_LEVEL)
    numbers = np.array([means[0], np.sqrt(between[0]), new_sds]).T.tolist()
    return {name: Population(allowed, *own) for (name, allowed), own in zip(ranges.items(), numbers, strict=True)}
