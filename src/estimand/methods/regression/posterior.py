"""The log posterior of a regression or a curve. Its coordinates are the coefficients that users see."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from estimand.data.fold import BLOCK
from estimand.engine.slopes import slopes_of
from estimand.engine.stacked_priors import StackedPriors
from estimand.engine.target import Target, differenced
from estimand.errors import NoEstimateError
from estimand.methods.mixture.labels import Relabelling
from estimand.methods.mixture.posterior_peaks import peaks_in_one_order
from estimand.methods.regression.coefficient_priors import GivenPriors, RegressionPriors
from estimand.methods.regression.drawn import DrawnRows, FittedObservations, PointLayout
from estimand.methods.regression.mixtures import rival_estimates
from estimand.methods.regression.posterior_start import starting_fit
from estimand.methods.regression.priors import JEFFREYS
from estimand.model.stacks import climbed_by_gradient, in_slices, no_peak
from estimand.model.stated import StatedPriors
from estimand.numerics.hamiltonian import Gradient
from estimand.numerics.peaks import Mode, find_modes
from estimand.numerics.triangle import root_of
from estimand.numerics.types import Array
from estimand.results.posterior_model import PosteriorModel

# The interpreter's work for a function that takes one point at a time, in rows.
_CALL_COST = 10_000
# A climb by values alone takes the square of this many evaluations for each step.
_MOST_BY_VALUES = 20


class RegressionTarget(Target):
    def __init__(self, fit: Any, layout: PointLayout, priors: RegressionPriors, stated: StatedPriors) -> None:
        self._fit, self._layout, self._stated = fit, layout, stated
        self._priors, response = StackedPriors(priors.ranges, stated.priors, priors.averages), fit.solution.given
        self.chart, self._likelihood = self._priors.chart, layout.likelihood(response)
        self.cost = len(response.y) * (len(layout.model.prefixes) + len(layout.form.constants) + len(layout.names) / 32)
        self.has_power_tails = any(
            not (own.constraint.bounded or np.isfinite(own.dist.variance)) for own in stated.priors.values()
        )
        if not getattr(getattr(layout.predictors.bases[0], "curve", None), "exact", True):
            self.cost += _CALL_COST

    def _loglik(self, numbers: Array, with_slopes: bool) -> tuple[Array, Any]:
        logs, slopes = self._likelihood(self._layout.working(numbers), with_slopes)
        return logs, self._pulled(numbers, slopes) if with_slopes else None

    def _pulled(self, numbers: Array, slopes: Array) -> Array:
        """From slopes in the working coefficients and the constants' coordinates to those in `numbers`."""
        form, size = self._layout.form, self._layout.constants.start
        slopes[:, :size] = slopes[:, :size] @ self._layout.to_working
        for place, name in enumerate(form.constants, size):
            slopes[:, place] *= slopes_of(form.ranges[name].to_real)(numbers[:, place])[1]
        return slopes

    def log_density(self, points: Array) -> Array:
        return self._priors.posterior(self._loglik, points, False)[0]

    def gradient(self, scales: Array) -> Gradient:
        return partial(self._priors.posterior, self._loglik, with_slopes=True)

    def _numbers(self, points: Array) -> Array:
        return np.column_stack(list(self.chart.values(points.T).values()))

    def values(self, points: Array) -> dict[str, Array]:
        return self._layout.named(self._numbers(points))

    def _estimates(self, rival: Mapping[str, float] | None = None) -> Array:
        """The layout's numbers, from the fit or a rival. One that a limit lacks is at its prior's median."""
        layout, coef, params = self._layout, rival or self._fit.coef, rival or self._fit.solution.params
        values = [coef.get(name, 0.0) for name in layout.coefficients]
        values += [params.get(name, np.nan) for name in layout.form.constants]
        for place, name in enumerate(layout.names):
            if not self.ranges[name].contains(values[place]):
                if name not in self._stated.priors:
                    raise NoEstimateError(
                        f"the posterior is improper: the model fits exactly; give {name} a proper prior"
                    )
                values[place] = self._stated.priors[name].quantile(0.5)
        return np.array(values)

    def _working_cov(self) -> Array:
        """Of the coefficients, roughly."""
        size, is_alike = self._layout.constants.start, list(self._fit.coef) == self._layout.coefficients
        return np.nan_to_num(self._fit.solution.cov[:size, :size]) if is_alike else np.eye(size)

    def _rough_axes(self, values: Array) -> Array:
        size, root = self._layout.constants.start, root_of(self._working_cov()).T
        constants = np.where(values[size:] == 0, 1.0, np.abs(values[size:])) / np.sqrt(self._fit.n)
        return block_diag(self._layout.to_shown @ (root if root.shape[1] == size else np.eye(size)), np.diag(constants))

    def _start(self, rival: Mapping[str, float] | None = None) -> tuple[Array, Array]:
        return self._priors.start(values := self._estimates(rival), self._rough_axes(values), self._stated.priors)

    def _climbed(self, points: Sequence[Array] | Array, axes: Array) -> list[Mode]:
        form = self._layout.form
        has_kinks = form.kinks or any(prior.kinks for prior in self._stated.priors.values())
        # A fit on an edge has no gradient, and gradients across a kink give no curvature.
        if form.edges or (has_kinks and len(points[0]) == len(axes) <= _MOST_BY_VALUES):
            modes = find_modes(self.log_density, np.concatenate([own + np.r_[axes.T, -axes.T] for own in points]))
        else:
            modes = climbed_by_gradient(self.log_density, self.gradient(np.linalg.norm(axes, axis=1)), points, axes)
        if not (modes := [mode for mode in modes if np.isfinite(mode.log_mass)]):
            raise no_peak()
        return modes

    def peaks(self) -> list[Mode]:
        point, axes = self._start()
        return self._climbed([point], axes)


class _JeffreysTarget(RegressionTarget):
    """The prior is the root determinant of the information, whose mode is Firth's estimate."""

    def __init__(self, fit: Any, layout: PointLayout, priors: RegressionPriors, stated: StatedPriors) -> None:
        super().__init__(fit, layout, priors, stated)
        self._rows, self._kernel = fit.solution.response, layout.model.glm_kernel()
        self._columns = layout.predictors.bases[0].block(slice(0, len(self._rows.y))).filled()
        self.cost *= 2 + len(layout.names) / 4

    def _log_prior(self, working: Array) -> Array:
        rows, columns = self._rows, self._columns
        eta = working @ columns + (0.0 if rows.offset is None else rows.offset)
        information = self._kernel.information_slopes(rows, eta)[0] * (1.0 if rows.weight is None else rows.weight)
        # Under separation a few rows hold nearly all the information, and a cross product would lose the rest.
        roots = np.linalg.qr(np.nan_to_num(np.sqrt(information + 0 * eta))[..., None] * columns.T, "r")
        return np.log(np.abs(np.diagonal(roots, axis1=1, axis2=2))).sum(axis=1)

    def _loglik(self, numbers: Array, with_slopes: bool) -> tuple[Array, Any]:
        working = self._layout.working(numbers)
        prior = in_slices(self._log_prior, working, self._columns.size, BLOCK)
        return self._likelihood(working, False)[0] + prior, None

    def gradient(self, scales: Array) -> Gradient:
        return differenced(self.log_density, scales)


class _MixtureTarget(RegressionTarget):
    """Components that the model does not tell apart are in the order of their main predictor's average."""

    has_plain_coordinates = False

    def __init__(self, fit: Any, layout: PointLayout, priors: RegressionPriors, stated: StatedPriors) -> None:
        super().__init__(fit, layout, priors, stated)
        model = layout.mixture
        widths = [basis.size for basis in layout.predictors.bases] + [1] * len(layout.form.constants)
        owners = np.repeat([*layout.form.links, *layout.form.constants], widths).tolist()
        slots = zip(layout.form.family.slots, model.components, strict=True)
        own_names = [[slot.flat(name) for name in part.holes if name not in model.tied] for slot, part in slots]
        self._places = [[i for name in own for i, owner in enumerate(owners) if owner == name] for own in own_names]
        shares = getattr(model.weights, "alpha", model.weights)
        kinds = [
            (part, [stated.priors[layout.names[i]] for i in own], shares[j] if isinstance(shares, np.ndarray) else None)
            for j, (part, own) in enumerate(zip(model.components, self._places, strict=True))
        ]
        self._labels = Relabelling(kinds, self._places, layout.sticks)
        has_own_priors = any(layout.names[place] in priors.named for place in layout.sticks)
        if self._labels.groups and (isinstance(model.weights, str) or has_own_priors):
            raise ValueError(
                "these components can swap places but their weights' priors cannot; give the weights a Dirichlet "
                "prior and no formula, or give the components different priors"
            )
        self._mains = [
            next((owners.index(name) for name in own if name in layout.form.mains), None) for own in own_names
        ]

    @cached_property
    def _average_row(self) -> Array:
        basis, size = self._layout.predictors.bases[0], self._layout.predictors.bases[0].size
        sums = basis.fold(lambda span: basis.block(span).sums(np.ones(span.stop - span.start)), np.add)
        return sums @ self._layout.to_working[:size, :size]

    def _centres(self, numbers: Array, component: int) -> Array:
        if (start := self._mains[component]) is None:  # the main parameter is tied
            return numbers[:, self._places[component][0]]
        return numbers[:, start : start + len(self._average_row)] @ self._average_row

    def values(self, points: Array) -> dict[str, Array]:
        numbers = self._numbers(points)
        keys = [np.transpose([self._centres(numbers, j) for j in group]) for group in self._labels.groups]
        return super().values(self._labels.sorted_by(points, keys))

    def peaks(self) -> list[Mode]:
        point, axes = self._start()
        solution = self._fit.solution
        rivals = [self._start(own)[0] for own in rival_estimates(solution.asked, solution.designs, solution.given)]
        climbed = partial(self._climbed, axes=axes)
        return peaks_in_one_order(self, self._labels, self._layout.mixture, [point, *rivals], climbed)


class RegressionPosteriorModel(PosteriorModel):
    _is_jeffreys = False

    def __init__(self, fit: Any, title: str | None = None, held: Mapping[str, float] | None = None) -> None:
        self.fit, self.held, self.censoring = fit, held or {}, fit.censoring
        self.title = title or f"{fit.solution.asked.form.family.__name__} regression"

    @cached_property
    def layout(self) -> PointLayout:
        return PointLayout(self.fit)

    def _priors(self, prior: Any, own: Any) -> RegressionPriors:
        return RegressionPriors(self.layout, self.fit, prior, own)

    def start(self, prior: Any, own: Any) -> Any:
        """A column that the fit left out as redundant is not so once any of its kind has a proper prior."""
        fit, given = self.fit, GivenPriors(prior, own)
        fit.check_in_memory("a posterior")
        if not (fit.dropped and any(map(given.is_proper, [*fit.coef, *fit.dropped]))):
            return fit
        rows = fit.solution.asked, fit.inputs, fit.solution.designs, fit.solution.given
        return starting_fit(type(fit), *rows, given).of_column(fit.column)

    def target(self, prior: Any, own: Any = None) -> tuple[Target, StatedPriors]:
        priors, form = self._priors(prior, own), self.layout.form
        stated = priors.stated({})
        self.indirect, self.notes = priors.indirect, self.fit.redundancy_notes
        if self.layout.mixture:
            target = _MixtureTarget(self.fit, self.layout, priors, stated)
            order = "Components that the model does not tell apart are in the order of their average predictions."
            self.notes = [*self.notes, *[order] * bool(target._labels.groups)]
            return target, stated
        if priors.word != JEFFREYS or (form.is_squares and not form.varying and form.link.power == 1):
            return RegressionTarget(self.fit, self.layout, priors, stated), stated
        if stated.priors or form.constants or not (form.is_glm and self.fit.solution.given.is_exact):
            raise ValueError(
                'prior="jeffreys" is for all the coefficients of an exponential family whose other parameters are '
                'held, such as Bernoulli, Binomial and Poisson; use prior="weak"'
            )
        self._is_jeffreys = True
        return _JeffreysTarget(self.fit, self.layout, priors, stated), stated

    def improper(self, stated: StatedPriors) -> str | None:
        if self._is_jeffreys:
            return "Jeffreys' prior is not normalised"
        logged = [f"log {name}" if name in self.layout.names[self.layout.constants] else name for name in stated.flat]
        return super().improper(stated._replace(flat=logged))

    def at(self, new: Any, **options: Any) -> DrawnRows:
        return DrawnRows(self.layout, *self.fit.new_rows(new, **options))

    def observations(self) -> FittedObservations:
        self.fit.check_in_memory("checking a posterior")
        return FittedObservations(self.layout, self.fit)
