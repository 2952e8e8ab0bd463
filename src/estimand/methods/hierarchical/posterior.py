"""The log posterior of a regression with random effects or smooths, over its variances and all its coefficients."""

import itertools
from collections.abc import Container, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import block_diag

from estimand.data.fold import spans
from estimand.engine.target import Target
from estimand.families.bounded import Beta
from estimand.families.constraints import Constraint, positive, unit_interval
from estimand.families.family import Family
from estimand.families.symmetric import StudentT
from estimand.methods.hierarchical.components import CORRELATION, Components
from estimand.methods.hierarchical.stacked import Grouped, JointLayout
from estimand.methods.hierarchical.standardised import Stage, covariance_factor
from estimand.methods.regression.coefficient_priors import RegressionPriors
from estimand.methods.regression.posterior import RegressionPosteriorModel, RegressionTarget
from estimand.methods.weak_priors import WIDTH
from estimand.model.stated import StatedPriors
from estimand.numerics.peaks import Mode
from estimand.numerics.triangle import invert
from estimand.numerics.types import Array

# The degrees of freedom of the half t on a standard deviation, and the shape of the LKJ prior on correlations.
_TAIL_DF, _LKJ_SHAPE = 3.0, 2.0
# The correlations of all the coordinates are followed up to the first number, and otherwise of those before the
# largest grouping, up to the second.
_ALL_DENSE, _MOST_DENSE = 40, 400
# The work for each penalised coefficient, in rows.
_LEVEL_COST = 4
_CELLS = 1 << 15
# The levels' squared skewnesses, in all, below which it costs more to allow for them than not to.
_LEAST_SKEW = 0.25


class Spread(NamedTuple):
    """A covariance and its coefficients. Each of its `names` is `unit` times a working sd, or is a correlation's.

    They are for the centred columns, unless they are for those as written, which lie `centre` away.
    """

    names: list[str]
    parts: list[slice]
    unit: float = 1.0
    centre: tuple[float, ...] = ()


def _of_group(
    group: Grouped, sizes: Array, unit: float, named: Container[str]
) -> tuple[Spread, dict[str, tuple[Constraint, Any]]]:
    """`sizes` is the root mean square of each centred column. A prior that is `named` is for the columns as written."""
    effect, width = group.effect, len(group.parts)
    sds = [f"{effect.prefix}sd({name} | {effect.grouping})" for name in effect.names]
    correlation = f"{effect.prefix}cor({', '.join(effect.names)} | {effect.grouping})"
    is_as_written = sds[0] in named or correlation in named
    scales = WIDTH * unit / sizes
    scales[0] = np.linalg.norm(effect.uncentring[0] * scales) if is_as_written else scales[0]
    found: dict[str, tuple[Constraint, Any]] = {
        name: (positive, StudentT(_TAIL_DF, 0.0, scale)) for name, scale in zip(sds, scales, strict=True)
    }
    for row, column in zip(*np.tril_indices(width * effect.correlated, -1), strict=True):
        shape = _LKJ_SHAPE + (width - 2 - column) / 2
        if width == 2 and correlation in named:
            found[correlation] = CORRELATION, None
        else:
            found[f"{effect.name}[{row}, {column}]"] = unit_interval, Beta(shape, shape)
    return Spread(list(found), group.parts, 1.0, tuple(effect.centre.tolist()) * is_as_written), found


class JointTarget(RegressionTarget):
    """After the chart's numbers come the penalised coefficients' standardised coordinates."""

    has_plain_coordinates = False
    _layout: JointLayout

    def __init__(
        self, fit: Any, layout: JointLayout, priors: RegressionPriors, stated: StatedPriors, spreads: list[Spread]
    ) -> None:
        super().__init__(fit, layout, priors, stated)
        self._spreads, names = spreads, list(self.chart.holes)
        self._places = [[names.index(name) for name in spread.names] for spread in spreads]
        # A stage takes each correlation as a share of the way from -1 to 1.
        is_correlation = np.array([priors.ranges[name] is CORRELATION for name in names])
        self._units, self._origins = 1.0 + is_correlation, is_correlation / 2
        for spread, places in zip(spreads, self._places, strict=True):
            self._units[places] *= spread.unit
        # The variances are among the coordinates, but not in the likelihood's points.
        self._shift = self.chart.size - layout.constants.stop
        self.cost += len(fit.solution.given.y) * len(spreads) + _LEVEL_COST * layout.size
        self._first_spreads, self._stages, self._information = self._standardised()

    def _fitted_point(self) -> tuple[Array, list[Array]]:
        """As the stacked likelihood takes it, and each covariance's working standard deviations."""
        solution, layout = self._fit.solution, self._layout
        hierarchy, values = layout.hierarchy, self._estimates()
        factors, (*effects, _) = hierarchy.variances.factors(solution.theta), hierarchy.split(solution.coefficients)
        curves, smooths = (
            hierarchy.dense(solution.coefficients)[hierarchy.variances.penalised],
            solution.theta[hierarchy.variances.parts[-1]],
        )
        parts, sds = [layout.working(values[None])[0], curves], list(np.abs(smooths)[:, None])
        for _, g, _ in layout.groups:
            parts.append((hierarchy.loadings[g] @ effects[g]).ravel())
            sds.append(np.linalg.norm(hierarchy.loadings[g] @ factors[g], axis=1))
        return np.concatenate(parts), sds

    def _standardised(self) -> tuple[Array, list[Stage], Array]:
        """Where the variances start, the stages, and the fixed coefficients' information.

        Each is approximated with the later ones integrated out.
        """
        (point, fitted), start, stages = self._fitted_point(), np.full(self.chart.size, 0.5), []
        information, scores = self._likelihood.information(point), self._likelihood(point[None], True)[1][0]
        for spread, places, sds in reversed(list(zip(self._spreads, self._places, fitted, strict=True))):
            first, last = spread.parts[0].start, spread.parts[-1].stop
            precisions, coupling = information.diagonal()[first:last].clip(0.0), information[first:last, :first]
            pulls = scores[first:last] + precisions * point[first:last] + coupling @ point[:first]
            # A variance that was fitted as zero starts where the data could just begin to see it.
            seen = [np.sum(own**2) ** -0.25 for own in np.split(precisions, len(sds))]
            sds = np.where(np.isfinite(seen), np.maximum(sds, seen), np.nan)
            start[places[: len(sds)]] = sds * spread.unit
            thirds = None
            if first >= self._layout.curves.stop:
                left = 1 / (precisions + np.repeat(np.nan_to_num(sds, nan=1.0) ** -2, len(precisions) // len(sds)))
                information = information[:first, :first] - coupling.T @ (sparse.diags_array(left) @ coupling)
                thirds = self._thirds(point, scores, spread.parts, np.sqrt(left))
            stages.append(Stage(spread.parts, places, spread.centre, precisions, pulls, coupling, thirds))
        size = self._layout.constants.start
        return start, stages[::-1], information[:size, :size].toarray()

    def _thirds(self, point: Array, scores: Array, parts: list[slice], widths: Array) -> Array | None:
        """The third derivative in each level's coefficient, across its width. No row has two levels, so all move."""
        bends = []
        for part, own in zip(parts, np.split(widths, len(parts)), strict=True):
            moved = np.array([point, point])
            moved[:, part] += [own, -own]
            bends.append(self._likelihood(moved, True)[1][:, part].sum(axis=0) - 2 * scores[part])
        skewness = np.nan_to_num(np.concatenate(bends) * widths, posinf=0.0, neginf=0.0)
        return skewness / widths**3 if skewness @ skewness > _LEAST_SKEW else None

    def _working_cov(self) -> Array:
        """The fit's own would allow for the variances being estimated, which takes far longer."""
        cov, inflation = invert(self._information)
        return cov if np.isfinite(inflation) else np.diag(np.nan_to_num(1 / np.abs(self._information.diagonal())))

    def _for_stages(self, numbers: Array) -> Array:
        return numbers[:, : self.chart.size] / self._units + self._origins

    def _placed(self, numbers: Array) -> tuple[Array, Array, list[Any]]:
        """The likelihood's points, the penalised coefficients' log prior, and what the stages need to go back."""
        points, logs, kept = np.empty((len(numbers), self._layout.size)), np.zeros(len(numbers)), []
        points[:, : self._layout.constants.stop] = self._layout.working(numbers)
        spreads = self._for_stages(numbers)
        for stage in self._stages:
            own, inputs = stage.place(spreads, numbers[:, self._shift :], points)
            logs += own
            kept.append(inputs)
        return points, logs, kept

    def _loglik(self, numbers: Array, with_slopes: bool) -> tuple[Array, Any]:
        points, log_prior, kept = self._placed(numbers)
        logs, scores = self._likelihood(points, with_slopes)
        if not with_slopes:
            return logs + log_prior, None
        slopes, fixed, size = np.zeros(numbers.shape), self._layout.constants.stop, self.chart.size
        for stage, inputs in zip(self._stages[::-1], kept[::-1], strict=True):
            stage.pull(inputs, scores, slopes)
        slopes[:, :size] /= self._units
        slopes[:, :fixed], slopes[:, size:] = self._pulled(numbers, scores[:, :fixed]), scores[:, fixed:]
        return logs + log_prior, slopes

    def log_density(self, points: Array) -> Array:
        """In stacks whose coefficients stay in cache."""
        of_stack = super().log_density
        return np.concatenate([of_stack(points[s]) for s in spans(len(points), max(_CELLS // points.shape[1], 1))])

    @cached_property
    def _components(self) -> Components:
        return Components(self._layout.hierarchy)

    @property
    def ranges(self) -> dict[str, Constraint]:
        own = {name: self._components.range_of(name) for name in self._components.places}
        return super().ranges | own

    def _root(self, spread: Spread, numbers: Array) -> Array:
        """Of the covariance of the effects of the centred columns."""
        width, root = len(spread.parts), np.zeros((len(numbers), *[len(spread.parts)] * 2))
        for row, entries in enumerate(covariance_factor([*numbers.T[:width]], [*numbers.T[width:]], spread.centre)):
            for column, entry in enumerate(entries):
                root[:, row, column] = entry
        return root

    def values(self, points: Array) -> dict[str, Array]:
        layout, numbers = self._layout, np.hstack([self._numbers(points), points[:, self.chart.size :]])
        found, smooths = layout.named(numbers), len(self._spreads) - len(layout.groups)
        covs, spreads = {}, self._for_stages(numbers)
        for group, spread, places in zip(layout.groups, self._spreads[smooths:], self._places[smooths:], strict=True):
            root = self._root(spread, spreads[:, places])
            found[group.root_name], written = root.reshape(len(root), -1), group.effect.uncentring @ root
            covs[group.number] = written @ written.mT
        for name, (g, a, b) in self._components.places.items():
            sds = np.sqrt(np.diagonal(covs[g], axis1=1, axis2=2))
            found[name] = sds[:, a] if a == b else covs[g][:, a, b] / (sds[:, a] * sds[:, b])
        found |= {
            own.names[0]: numbers[:, at[0]] for own, at in zip(self._spreads[:smooths], self._places, strict=False)
        }
        return found | layout.penalised_values(self._placed(numbers)[0])

    def peaks(self) -> list[Mode]:
        """Over the leading coordinates, with the others at zero, which is close to integrating those out."""
        values, fixed, size = self._estimates(), self._layout.constants.stop, self._shift + self._layout.size
        spreads = self._first_spreads[fixed:]
        axes = block_diag(self._rough_axes(values), np.diag(np.nan_to_num(spreads, nan=1.0) / 4))
        point, axes = self._priors.start(np.r_[values, spreads], axes, self._stated.priors)
        starts = [self._shift + own.parts[0].start for own in self._spreads] + [size] * (not self._layout.groups)
        width = size if size <= _ALL_DENSE else max([len(point), *(own for own in starts if own <= _MOST_DENSE)])
        return self._climbed([np.pad(point, (0, size - len(point)))], block_diag(axes, np.eye(width - len(point))))


class JointPosteriorModel(RegressionPosteriorModel):
    @cached_property
    def layout(self) -> JointLayout:
        return JointLayout(self.fit)

    @property
    def hidden(self) -> Sequence[str]:  # type: ignore[override]
        return self.layout.hidden

    def labels(self, name: str) -> Sequence[Any] | None:
        return next((group.effect.levels for group in self.layout.groups if name in group.names), None)

    def _mean_squares(self) -> Array:
        """Of each penalised column, over the rows."""
        layout, length, found = self.layout, len(self.fit.solution.given.y), np.zeros(self.layout.size)
        for _, part, columns in layout.terms(layout.predictors, slice(0, length))[len(layout.predictors.bases) :]:
            found[part] = columns.matrix().power(2).sum(axis=0) / length
        return found

    def _spreads(self, priors: RegressionPriors) -> tuple[list[Spread], dict[str, tuple[Constraint, Family]]]:
        """With each number's range and default prior. A smooth's is the sd of its curve, at a typical row."""
        layout, squares, spreads = self.layout, self._mean_squares(), []
        defaults, owners = dict[str, tuple[Constraint, Family]](), layout.hierarchy.smooth_of.tolist()
        ends = layout.curves.start + np.searchsorted(layout.owners, np.arange(len(owners) + 1))
        for owner, part in enumerate(itertools.starmap(slice, itertools.pairwise(ends.tolist()))):
            smooth, among = layout.hierarchy.smooths[owners[owner]], owner - owners.index(owners[owner])
            name = f"{smooth.prefix}sd({smooth.term.name})" + f"[{among}]" * (owners.count(owners[owner]) > 1)
            spreads.append(Spread([name], [part], float(np.sqrt(squares[part].sum())) or 1.0))
            defaults[name] = (
                positive,
                StudentT(_TAIL_DF, 0.0, WIDTH * priors.scales.level_and_unit(smooth.predictor)[1]),
            )
        for group in layout.groups:
            sizes = np.sqrt([squares[part].sum() or 1.0 for part in group.parts])
            spread, own = _of_group(group, sizes, priors.scales.level_and_unit(group.effect.predictor)[1], priors.named)
            spreads.append(spread)
            defaults |= own
        return spreads, defaults

    def target(self, prior: Any, own: Any = None) -> tuple[Target, StatedPriors]:
        priors = self._priors(prior, own)
        if priors.word == "jeffreys" or self.layout.mixture:
            raise ValueError("with random effects or smooths, a posterior takes neither Jeffreys' prior nor a mixture")
        spreads, defaults = self._spreads(priors)
        stated = priors.stated(defaults)
        correlations = [name for name, (allowed, _) in defaults.items() if allowed == unit_interval]
        lkj = [f"Correlations have the LKJ prior of shape {_LKJ_SHAPE:g}."] * bool(correlations)
        self.notes = self.fit.redundancy_notes + lkj
        of_groups = zip(self.layout.groups, spreads[len(spreads) - len(self.layout.groups) :], strict=True)
        self.indirect = [
            *priors.indirect,
            *(own.names[0] for g, own in of_groups if g.effect.centre.any() and not own.centre),
        ]
        shown = stated._replace(defaults=[name for name in stated.defaults if name not in correlations])
        return JointTarget(self.fit, self.layout, priors, stated, spreads), shown
