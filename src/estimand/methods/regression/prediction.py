"""Means, their intervals, and the distributions of new observations."""

import functools
import itertools
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from estimand.data.columns import refuse_first
from estimand.data.fold import SMALL_BLOCK, spans
from estimand.families.categorical import Categorical
from estimand.families.constraints import Constraint
from estimand.families.family import Family
from estimand.families.normal import Normal
from estimand.families.symmetric import StudentT
from estimand.methods.regression.averaged import LogStudentT, averaged
from estimand.methods.regression.general import softmax
from estimand.methods.regression.glm import standard_member
from estimand.methods.regression.objective import Predictors
from estimand.methods.regression.recorded import drawn, drawn_levels
from estimand.methods.regression.response import Response
from estimand.methods.regression.ridge import posterior_of_combinations
from estimand.methods.regression.solution import ConstantNodes, RegressionSolution, RowErrors
from estimand.model.links import IDENTITY, LOG
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Value
from estimand.results.intervals import critical
from estimand.results.result import check_level

# The rule for the main predictor: its reach in standard errors, its widest spacing, and its most nodes on a side.
_REACH, _SPACING, _MOST_NODES = 6.0, 0.75, 1500
_SECOND_RULE = np.polynomial.hermite_e.hermegauss(5)
_SOFTMAX_DRAWS = 1 << 9
# In standard errors, the step for a mean's slopes.
_NUDGE = 1e-3
# Enough to find a mixture's quantile to a billionth of the range of its components' own.
_HALVINGS = 30
# Student's t takes no infinite degrees of freedom, and with these it is a Normal.
_MOST_DF = 1e15


def check_interval(interval: str | None, level: float | None, precision_weights: Any) -> float:
    if interval not in (None, "confidence", "prediction"):
        raise ValueError(f'interval must be "confidence" or "prediction", not {interval!r}')
    if interval is None and level is not None:
        raise TypeError('level= needs interval="confidence" or interval="prediction"')
    if precision_weights is not None and interval != "prediction":
        raise TypeError('precision_weights= describes new observations, so it needs interval="prediction"')
    level = 0.95 if level is None else level
    check_level(level)
    return level


class Prediction:
    """The linear predictors of some rows, with their uncertainty."""

    def __init__(
        self,
        solution: RegressionSolution,
        predictors: Predictors,
        offset: Any,
        trials: Any,
        precision: Any,
        etas: Array | None = None,
    ) -> None:
        """`etas` has the predictors, if they are known."""
        self.solution, self.form, self.trials, self.precision = solution, solution.model.form, trials, precision
        self._predictors, self._offset = predictors, offset
        self.etas = solution.etas(predictors, offset) if etas is None else etas
        self.length = self.etas.shape[1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_predictors": None, "_errors": self._errors}

    @cached_property
    def _errors(self) -> RowErrors:
        return self.solution.row_errors(self._predictors, self._noise)

    @property
    def cov(self) -> Array:
        """Of each row's predictors."""
        return self._errors.cov

    def member(self, etas: Sequence[Value], others: dict[str, Any], rows: Any = slice(None)) -> Any:
        form, count = self.form, len(self.form.links)
        others = others | (form.constants_at(etas) if len(etas) > count else {})
        if self.trials is not None:
            others |= dict.fromkeys(form.trials, self.trials[rows])
        return form.member(etas[:count], others, None if self.precision is None else self.precision[rows])

    @property
    def plain(self) -> Any:
        """Each row's distribution, as if the estimates were the truth."""
        return self.member(list(self.etas), self.solution.others)

    def means(self, etas: Array | None = None) -> Array:
        etas = self.etas if etas is None else etas
        if self.form.is_softmax:
            return np.exp(softmax(list(etas), self.length)).T
        if self.form.is_glm and not self.form.trials:
            return self.form.link.inverse(etas[0])
        return mean_of(self.member(list(etas), self.solution.params))

    def drawn(self, response: Response, rng: np.random.Generator) -> Response:
        """A new value for each row, recorded as its own was."""
        if not self.form.is_softmax:
            return drawn(self.plain, response, self.etas[0], rng)
        return drawn_levels(self.means(), response, rng)

    def _exact(self, noise: Value, family: Any = Normal) -> Family:
        posterior, basis = self.solution.posterior, self._predictors.bases[0]
        assert posterior is not None
        loadings = basis.each_row(lambda span: basis.block(span).times(posterior.axes), filled=True)
        return posterior_of_combinations(
            posterior, self._predictors.each_row(posterior.centre, self._offset)[0], loadings, noise, family
        )

    def _level_intervals(self, z: float) -> tuple[Array, Array]:
        """For each level's probability, on the scale of its log odds."""
        logs = softmax(list(self.etas), self.length).T
        ends = []
        for level in range(logs.shape[1]):
            others = np.delete(logs, level, axis=1)
            rest = special.logsumexp(others, axis=1)
            slopes = np.insert(-np.exp(others - rest[:, None]), level, 1.0, axis=1)[:, 1:]
            half = z * np.sqrt(np.einsum("ri,rij,rj->r", slopes, self.cov, slopes))
            ends.append(special.expit(logs[:, level] - rest + np.array([-half, half])))
        low, high = np.stack(ends, axis=-1)
        return low, high

    def _at_nodes(self, nodes: ConstantNodes | None) -> tuple[Array, Array, dict[str, Any]]:
        """The predictors with formulas, the roots of their covariances, and the other parameters. Each has a row for
        each row, if it varies, and a column for each node. Without nodes, there is the estimate alone."""
        count, solution = len(self.form.links), self.solution
        if nodes is None:
            return self.etas[:count, :, None], _roots(self.cov[:, :count, :count])[:, None], solution.others
        predictors, size = Predictors(self._predictors.bases[:count], [""] * count), nodes.covs.shape[1]

        def loadings(span: slice) -> Array:
            return np.stack(predictors.changes(predictors.blocks(span), np.eye(size)), axis=1)

        slopes = predictors.widest.each_row(loadings, filled=True)
        shifts = np.einsum("rip,kp->irk", slopes, nodes.points[:, :size] - solution.point[:size])
        roots = np.stack([_roots(slopes @ cov @ slopes.mT) for cov in nodes.covs], axis=1)
        return self.etas[:count, :, None] + shifts, roots, solution.others | self.form.constants_at(nodes.points.T)

    def _averaged_mean_interval(self, level: float, nodes: ConstantNodes) -> tuple[Array, Array]:
        """At each node the mean is taken to be Normal, on the scale on which the response is unbounded."""
        centres, roots, others = self._at_nodes(nodes)
        scale = Constraint(self.form.family.support.low, self.form.family.support.high)

        def scaled(etas: Array) -> Array:
            return scale.to_real(mean_of(self.member(list(etas), others, (slice(None), None))))

        means = scaled(centres)
        slopes = [scaled(centres + _NUDGE * step) - means for step in np.transpose(roots, (3, 2, 0, 1))]
        sds, weights = np.nan_to_num(np.linalg.norm(slopes, axis=0)) / _NUDGE, np.exp(nodes.log_weights)
        low, high = (s * _normal_mixture_quantile(s * means, sds, weights, 0.5 + level / 2) for s in (-1, 1))
        return scale.from_real(low), np.fmin(scale.from_real(high), np.inf if self.trials is None else self.trials)

    def mean_interval(self, level: float, nodes: ConstantNodes | None = None) -> tuple[Array, Array]:
        """The means at the two points of the predictors' confidence region that move them most."""
        solution, form = self.solution, self.form
        if nodes is not None:
            return self._averaged_mean_interval(level, nodes)
        z = critical(level, self._errors.df)
        if form.is_softmax:
            return self._level_intervals(z)
        if solution.posterior is not None and form.is_normal:
            low, high = self._exact(0.0).quantile([[0.5 - level / 2], [0.5 + level / 2]])
            return low, high
        cov, errors = self.cov, np.sqrt(np.diagonal(self.cov, axis1=1, axis2=2).T)
        if solution.on_logs and solution.df < np.inf:
            # The mean has half the variance in its exponent, and that is estimated too.
            variance = solution.dispersion / (1.0 if self.precision is None else self.precision)
            errors = np.sqrt(errors**2 + variance**2 / (2 * solution.df))
        shift = z * errors
        if form.is_normal and form.link is IDENTITY:
            return self.etas[0] - shift[0], self.etas[0] + shift[0]
        if len(self.etas) > 1:
            nudges = _NUDGE * np.eye(len(errors))[:, :, None] * errors
            slopes = np.array([self.means(self.etas + nudge) - self.means(self.etas - nudge) for nudge in nudges])
            slopes = np.nan_to_num(slopes / errors)
            shift = np.einsum("rij,jr->ir", cov, slopes)
            shift = np.nan_to_num(z * shift / np.sqrt((shift * slopes).sum(axis=0)))
        ends = np.array([self.means(self.etas - shift), self.means(self.etas + shift)])
        if form.link.power < 0:
            crossed = np.sign([self.etas[0] - shift[0], self.etas[0] + shift[0]]) != np.sign(self.etas[0])
            ends = np.where(crossed, np.copysign(np.inf, self.etas[0]), ends)
        most = 1.0 if form.has_levels else self.trials if form.trials else np.inf
        low, high = (np.clip(pick(*ends), form.family.support.low, most) for pick in (np.minimum, np.maximum))
        return low, high

    def _rule(self) -> tuple[Array, Array]:
        """Standard Normal nodes for the predictors with formulas, and their log weights.

        The main one's nodes are closer than an observation can tell apart, or the mixture would be a comb.
        """
        etas, others, count = self.etas, self.solution.others, len(self.form.links)
        error = np.sqrt(self.cov[:, 0, 0])
        here, moved = (self.member([etas[0] + step * error, *etas[1:count]], others) for step in (0.0, 1e-3))
        if (family := self.form.family).has_power_tails and family.locations and family.scales:
            place, width = family.locations[0], family.scales[0]  # quantiles would be slow
            ratio = np.abs(getattr(moved, place) - getattr(here, place)) / getattr(here, width)
        elif np.isfinite(here.sd).all() and family.support.whole:
            ratio = np.abs(moved.mean - here.mean) / here.sd
        else:
            ratio = np.abs(moved.median - here.median) / np.ptp(here.quantile([[0.16], [0.84]]), axis=0) * 2
        spacing = _SPACING / np.hypot(1.0, 1e3 * np.nan_to_num(ratio, posinf=0.0).max(initial=0.0))
        main = np.linspace(-_REACH, _REACH, 2 * min(int(np.ceil(_REACH / spacing)), _MOST_NODES) + 1)
        nodes = np.array(list(itertools.product(main, *[_SECOND_RULE[0]] * (count - 1)))).T
        weights = itertools.product(np.exp(-0.5 * main**2), *[_SECOND_RULE[1]] * (count - 1))
        return nodes, np.log(np.prod(list(weights), axis=1))

    def _members(
        self, centres: Array, roots: Array, others: dict[str, Any], steps: Array, log_weights: Array, rows: Array
    ) -> tuple[Family, Array]:
        """Each of the rule's `steps`, from each node."""
        count = steps.shape[1]
        centres = centres[:, rows].repeat(count, axis=2)
        etas = centres + np.einsum("rkij,jn->irkn", roots[rows], steps).reshape(centres.shape)
        others = others | {name: others[name].repeat(count) for name in self.form.constants if np.ndim(others[name])}
        allowed = self._in_range(etas)
        logs = np.where(allowed, log_weights, -np.inf)
        members = self.member(list(np.where(allowed, etas, centres)), others, (rows, None))
        return members, logs - np.log(allowed @ np.exp(log_weights))[:, None]

    @np.errstate(all="ignore")
    def _in_range(self, etas: Array) -> Array:
        linked = zip(self.form.links.items(), etas, strict=False)
        return np.all([self.form.spelling.constraints[n].contains(link.inverse(eta)) for (n, link), eta in linked], 0)

    def _levels_predictive(self) -> list[Categorical]:
        from scipy.stats import qmc

        levels = self.solution.model.held["levels"]
        draws = special.ndtri(qmc.Sobol(len(self.etas), rng=own_rng()).random(_SOFTMAX_DRAWS))
        draws, roots, found = np.vstack([draws, -draws]).T, _roots(self.cov), []
        for span in spans(self.length, SMALL_BLOCK // 64):
            etas = self.etas[:, span, None] + np.einsum("rij,jn->irn", roots[span], draws)
            probs = np.exp(softmax([eta.ravel() for eta in etas], etas[0].size)).reshape(len(levels), *etas[0].shape)
            found += self.solution.model.of_levels(probs.mean(axis=2).T)
        return found

    @property
    def _noise(self) -> Value:
        """Each row's variance, in units of the dispersion."""
        return 1.0 if self.precision is None else 1 / self.precision

    def _centre_and_scale(self) -> tuple[Array, Array] | None:
        """Of a new observation, or of its logarithm, where that is Normal or Student's t."""
        solution, form = self.solution, self.form
        is_squares = solution.kernel.is_squares
        has_one_sd = is_squares or (form.is_normal and form.link is IDENTITY and not form.varying)
        if solution.posterior is not None or not has_one_sd or form.link not in (IDENTITY, LOG):
            return None
        variance, centre = solution.dispersion if is_squares else solution.variance, form.link.inverse(self.etas[0])
        slope = centre if form.link is LOG else 1.0
        return centre, np.sqrt(variance * self._noise + slope**2 * self.cov[:, 0, 0])

    def prediction_interval(self, level: float, nodes: ConstantNodes | None = None) -> Any:
        if nodes is not None or self.solution.on_logs or (found := self._centre_and_scale()) is None:
            return self.predictive(nodes).quantile([[0.5 - level / 2], [0.5 + level / 2]])
        half = critical(level, self._errors.new_df) * found[1]
        return found[0] - half, found[0] + half

    def predictive(self, nodes: ConstantNodes | None = None) -> Any:
        solution, form = self.solution, self.form
        if form.is_softmax:
            return self._levels_predictive()
        if solution.posterior is not None:
            return self._exact(self._noise, form.family)
        if nodes is None and (found := self._centre_and_scale()) is not None:
            if np.all((df := self._errors.new_df) == np.inf):
                return standard_member(form.family, *found)
            given = {"df": np.minimum(df, _MOST_DF), "loc": found[0], "scale": found[1]}
            return (LogStudentT if solution.on_logs else StudentT).unchecked(given)
        if self.precision is not None:
            problem = "row {row} has a precision weight of 0, so a new observation there has no distribution"
            refuse_first(self.precision == 0, self.precision, problem)
        problem = f"the {form.link.name} link gives row {{row}} a mean of {{value}}, which is out of range"
        solution.model.check_ranges(list(self.etas))
        refuse_first(
            ~(self._in_range(self.etas[:1]) | np.isnan(self.etas[0])), form.link.inverse(self.etas[0]), problem
        )
        steps, log_weights = self._rule()
        log_weights = np.add.outer([0.0] if nodes is None else nodes.log_weights, log_weights).ravel()
        mixture = averaged(functools.partial(self._members, *self._at_nodes(nodes), steps, log_weights), self.length)
        return form.family(np.minimum(mixture.mean, 1.0)) if form.has_levels else mixture


def fitted(solution: RegressionSolution, rows: Array | None = None) -> Prediction:
    """Of the fitted rows, or of some of them."""
    predictors, response = solution.predictors, solution.response
    if rows is not None:
        predictors, response = predictors.over([d.take(rows) for d in solution.designs]), response.take(rows)
    return Prediction(solution, predictors, response.offset, response.trials, response.precision)


def mean_of(member: Family) -> Array:
    means = np.array(member.mean)
    # Both tails can be too heavy for a mean, but the middle is always there.
    return np.where(np.isnan(means), member.median, means) if np.isnan(means).any() else means


def _normal_mixture_quantile(means: Array, sds: Array, weights: Array, share: float) -> Array:
    """Of a mixture for each row. A component may be at infinity."""
    own, is_finite = means + special.ndtri(share) * sds, np.isfinite(means)
    low, high = own.min(axis=1, where=is_finite, initial=np.inf), own.max(axis=1, where=is_finite, initial=-np.inf)
    # Components at infinity push the quantile beyond those of the others.
    low, high = low - _REACH * sds.max(axis=1), high + _REACH * sds.max(axis=1)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_short = special.ndtr((middle[:, None] - means) / sds) @ weights < share
        low, high = np.where(is_short, middle, low), np.where(is_short, high, middle)
    return np.select(
        [(means < np.inf) @ weights <= share, (means == -np.inf) @ weights >= share], [np.inf, -np.inf], high
    )


def _roots(covs: Array) -> Array:
    """Lower triangular roots of covariances that may be singular."""
    errors = np.sqrt(np.diagonal(covs, axis1=1, axis2=2))
    correlations = np.nan_to_num(covs / errors[:, :, None] / errors[:, None, :])
    return errors[:, :, None] * np.linalg.cholesky(correlations + 1e-12 * np.eye(covs.shape[1]))
