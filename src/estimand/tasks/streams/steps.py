"""One step of stochastic approximation, for a family or a mixture.

A step is implicit: it refits the model to the new rows, together with stand-ins for the past that follow the current
estimate. To first order that adds the step size times the score over the information, but it cannot overshoot.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from scipy import special

from estimand.data.matrix import Names, with_names
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.weights import FrequencyWeights
from estimand.engine.likelihood import Problem
from estimand.engine.programs import programs_for
from estimand.engine.solution import FamilySolution
from estimand.engine.solve import solve
from estimand.errors import EstimationError
from estimand.families.family import Family
from estimand.families.mixture import JointMixture, Mixture
from estimand.families.multivariate.columns import is_by_column
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.methods.fit import fit_model
from estimand.methods.vectors.batches import sigma_points
from estimand.model.holes import is_parametric
from estimand.numerics.types import Array
from estimand.results.result import entry_labels
from estimand.tasks.streams.buffer import joined
from estimand.tasks.streams.stepper import FIRST_ROWS, Approximation

# The weights are scaled to add up to this, so that the search's tolerance is far below the size of a step.
_TOTAL = 1e6
# For the trapezoid rule in normal scores, which is then exact to rounding for smooth functions.
_NODES = 65
_MOST_COUNTS = 4096
# The share of one row's weight that may lie beyond the last stand-in.
_BEYOND = 0.005
# Rows for each of a mixture's components: in the plain fit that begins it, and the fewest that it then remembers.
# With a shorter memory, a small component wanders off.
_FIRST_PER_COMPONENT, _MEMORY_PER_COMPONENT = 5000, 300
_TIED = {"sd", "variance", "sdlog", "cov"}


def _stand_ins(dist: Any, weight: float) -> Rows:
    """Weighted rows whose averages are those of `dist`."""
    if isinstance(dist, MultivariateNormal):
        points, weights = sigma_points(dist)
        return Rows(points.T, weights=weight * weights)
    if dist.circular:
        x = (dist.mean + np.arange(-64, 64) * min(dist.period / 128, dist.sd / 4)) % dist.period
        shares = dist.pdf(x)
    elif dist.support.whole and np.ptp(ends := dist.quantile(special.ndtr([-8, 8]))) < _MOST_COUNTS:
        x = np.arange(ends[0], ends[1] + 1)
        shares = dist.pdf(x)
    else:
        scores = np.linspace(-8, 8, _MOST_COUNTS if dist.support.whole else _NODES)
        x, shares = dist.quantile(special.ndtr(scores)), np.exp(-(scores**2) / 2)
    inside = dist.support.contains(x) & (shares > 0)
    return Rows(x[inside], weights=weight * shares[inside] / shares[inside].sum())


def _family_step(model: Family, current: Family | None, kept: float, rows: Rows | None) -> FamilySolution:
    """`kept` and the weights of `rows` add up to one."""
    past = _stand_ins(current, kept) if kept else None
    if past and rows and current and not model.circular and model.support.high == np.inf > current.quantile(1.0):
        # An estimated upper end can never pass a stand-in, so they stop about where the rows that they replace did.
        past.x = np.minimum(past.x, current.quantile(1 - _BEYOND * rows.frequencies.max()))
    rows = joined([block for block in (past, rows) if block])
    solution = solve(Problem(model, Sample(Rows(rows.x, weights=rows.frequencies * _TOTAL))), current)
    # Close to a limit, the model's own last member stands for it.
    return FamilySolution.at(solution.approach) if solution.approach else solution


def _is_smooth(model: Family) -> bool:
    return is_parametric(model) and not any(
        model.declared[name].irregular for name in model.holes if name in model.declared
    )


def _component_step(model: Any, current: Any, past: float, rows: Rows) -> Any:
    if not model.holes:
        return current
    total = past + rows.frequencies.sum()
    rows = Rows(rows.x, weights=rows.frequencies / total)
    if not isinstance(model, MultivariateNormal):
        return _family_step(model, current, past / total, rows).dist
    rows = joined([_stand_ins(current, past / total), rows])
    return fit_model(
        model.replace(names=None), rows.x.T, weights=FrequencyWeights(rows.frequencies * _TOTAL)
    ).dist.replace(names=current.names)


def _mixture_step(model: Any, current: Any, kept: float, rows: Rows) -> Any:
    """Share the rows among the components as they stand, and then move each one."""
    shares = np.nan_to_num(current.responsibilities(rows.x.T).T) * rows.frequencies
    past = kept * current.weights
    parts = [
        _component_step(part, now, before, Rows(rows.x, weights=own)) if own.any() else now
        for part, now, before, own in zip(model.components, current.components, past, shares, strict=True)
    ]
    totals = past + shares.sum(axis=1)
    totals /= totals.sum()
    for name in model.tied:
        power = 2 if name.startswith("sd") else 1
        pooled = np.tensordot(totals, [part.given[name] ** power for part in parts], 1) ** (1 / power)
        parts = [part.replace(**{name: pooled}) for part in parts]
    return Mixture(parts, totals if "weights" in model.holes else current.weights)


def _filled(model: Any, values: Mapping[str, Any]) -> Any:
    is_angle = getattr(model, "circular", False) and "mean" in values
    return model.replace(**({**values, "mean": values["mean"] % model.period} if is_angle else values))


class Steps:
    """How a kind of model steps, and its estimate as a point: numbers that can be averaged."""

    usual_power, first_rows, largest_step = 1.0, FIRST_ROWS, 1.0
    # The parameter that each entry of a point is of, if the model is on a circle.
    _names: Iterable[str]

    def point_of(self, dist: Any) -> Array:
        raise NotImplementedError

    def following(self, dist: Any, before: Any, point_before: Array) -> Array:
        """The point, with any angle unwrapped to follow on from the last."""
        if not getattr(dist, "circular", False):
            return self.point_of(dist)
        change = self.point_of(dist) - self.point_of(before)
        is_angle = np.array([name == "mean" for name in self._names])
        return point_before + change - is_angle * dist.period * np.rint(change / dist.period)


class FamilySteps(Steps):
    """Each step also gives the covariance of the estimates from one row."""

    def __init__(self, model: Any) -> None:
        if not (isinstance(model, Family) and _is_smooth(model) and model.holes) or model.priors:
            raise TypeError(f"{model!r} is not a smooth univariate family with holes and no priors; use es.Online")
        self._model, self._programs = model, programs_for(type(model), model.spelling, tuple(model.held), (), ())
        self._names = self._programs.chart.holes
        # Between rare events a rate decays, so the average of its logarithms would be too low.
        self._is_rate = model.support.whole and len(model.holes) == 1 and not model.limits

    def first(self, rows: Rows, names: Names) -> tuple[Family, Array]:
        return self.step(None, 0.0, rows)

    def step(self, current: Family | None, kept: float, rows: Rows | None) -> tuple[Family, Array]:
        solution = _family_step(self._model, current, kept, rows)
        return solution.dist, solution.cov * _TOTAL

    def point_of(self, dist: Family) -> Array:
        return np.array([*self.by_label(dist).values()]) if self._is_rate else self._programs.point_of(dist)

    def dist_at(self, point: Array, like: Family) -> Family:
        model = self._model
        if self._is_rate:
            return _filled(model, dict(zip(model.holes, point, strict=True)))
        spelled = self._programs.member(point, model.held).spelled(model.spelling)
        return _filled(model, {name: spelled[name] for name in model.holes})

    def by_label(self, dist: Family) -> dict[str, float]:
        return {name: dist.given[name] for name in self._model.holes}

    @np.errstate(all="ignore")
    def result(self, dist: Family, cov: Array | None, variance: float, n: int, n_missing: int) -> Approximation:
        """`cov` is that of the last step, if `dist` is."""
        cov = variance * (self.step(dist, 1.0, None)[1] if cov is None else cov)
        stderr = dict(zip(self._model.holes, np.sqrt(cov.diagonal()).tolist(), strict=True))
        title = f"{type(dist).__name__} by stochastic approximation"
        return Approximation(title, dist.params, n, n_missing, dist, stderr, cov)


class MixtureSteps(Steps):
    """Online EM, which gives no covariance."""

    usual_power = 0.6

    def __init__(self, model: Any, is_constant: bool) -> None:
        parts = model.components
        if isinstance(model.k, tuple) or model.priors or any(part.priors for part in parts):
            raise ValueError("online EM needs one k, and no priors")
        if not all(isinstance(p, MultivariateNormal) or (isinstance(p, Family) and _is_smooth(p)) for p in parts):
            raise TypeError("online EM is for MultivariateNormal components, and univariate ones with no edge or kink")
        if set(model.tied) - _TIED:
            raise ValueError(f"online EM can tie {', '.join(sorted(_TIED))}, but not {', '.join(model.tied)}")
        self._model, self._names = model, ["weights"] * model.k + [name for part in parts for name in part.holes]
        self.first_rows = model.k * (_MEMORY_PER_COMPONENT if is_constant else _FIRST_PER_COMPONENT)
        self.largest_step = 1.0 if is_constant else 1 / (_MEMORY_PER_COMPONENT * model.k)

    def first(self, rows: Rows, names: Names) -> tuple[Any, None]:
        found = fit_model(self._model, with_names(rows.x.T, names))
        if found.at_limit:
            raise EstimationError(f"the rows so far do not show {self._model.k} components. {found.notes[0]}")
        return Mixture(list(found.dist.components), found.dist.weights), None

    def step(self, current: Any, kept: float, rows: Rows) -> tuple[Any, None]:
        return _mixture_step(self._model, current, kept, rows), None

    def _beside_models(self, dist: Any) -> Iterable[tuple[Any, Any]]:
        return zip(self._model.components, dist.components, strict=True)

    def point_of(self, dist: Any) -> Array:
        values = (np.ravel(part.given[name]) for model, part in self._beside_models(dist) for name in model.holes)
        return np.concatenate([dist.weights, *values])

    def dist_at(self, point: Array, like: Any) -> Any:
        weights, rest = np.split(point, [self._model.k])
        parts = []
        for model, part in self._beside_models(like):
            values = {}
            for name in model.holes:
                own, rest = np.split(rest, [np.size(part.given[name])])
                values[name] = own.reshape(np.shape(part.given[name]))
            parts.append(_filled(part, values))
        return Mixture(parts, weights / weights.sum())

    def by_label(self, dist: Any) -> dict[str, float]:
        found = {f"weights[{j}]": weight for j, weight in enumerate(dist.weights)}
        for j, (model, part) in enumerate(self._beside_models(dist)):
            for name in model.holes:
                labels = entry_labels(name, value := np.asarray(part.given[name]), getattr(part, "names", None), (j,))
                found |= {label: value[index] for label, index in labels.items()}
        return found

    def result(self, dist: Any, cov: Array | None, variance: float, n: int, n_missing: int) -> Approximation:
        params = {"weights": dist.weights, "components": dist.components}
        return Approximation("A mixture by online EM", params, n, n_missing, dist)


def steps_for(model: Any, is_constant: bool) -> FamilySteps | MixtureSteps:
    is_mixture = isinstance(model, Mixture | JointMixture) and not is_by_column(model)
    return MixtureSteps(model, is_constant) if is_mixture else FamilySteps(model)
