"""A fitted regression with random effects or smooths."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from estimand.data.design import Design
from estimand.families.constraints import Constraint, real
from estimand.methods.hierarchical.at import FittedWithEffects
from estimand.methods.hierarchical.covariance import PRECISE, shifts_of
from estimand.methods.hierarchical.curves import curve_of
from estimand.methods.hierarchical.levels import effects_of
from estimand.methods.hierarchical.profile import profile_end
from estimand.methods.hierarchical.satterthwaite import BySatterthwaite, Satterthwaite
from estimand.methods.hierarchical.solution import HierarchicalSolution
from estimand.methods.hierarchical.solve import solve_hierarchical
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.objective import Predictors
from estimand.methods.regression.prediction import Prediction
from estimand.methods.regression.recorded import observations
from estimand.methods.regression.response import Response
from estimand.methods.regression.result import Regression
from estimand.methods.regression.solution import GLMSolution
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array, Seed
from estimand.results.delta import Quantity
from estimand.results.intervals import BOOTSTRAPS, ConfidenceIntervals, critical, wald_ends
from estimand.results.result import Measured, Part, Table, check_level, count
from estimand.results.shown_level import USUAL_LEVEL, end_headings, shown_level
from estimand.results.surface import Surface

if TYPE_CHECKING:
    import pandas as pd

# An end of a profile within this share of a standard error of its range's end is at it.
_AT_END = 0.05
_NO_REML = "The restricted likelihood has no peak, as when few levels have mixed outcomes, so this is the fit by ML."
_NO_QUADRATURE = "The likelihood is Laplace's approximation, since an end of the family's support defeats quadrature."


def _signed(sign: int, quantity: Callable[[Array], float], point: Array) -> float:
    return sign * quantity(point)


def _chosen(name: str | None, names: Sequence[str], what: str) -> str:
    known = list(dict.fromkeys(names))
    if not known:
        raise ValueError(f"the model has no {what}s")
    if name is None and len(known) == 1:
        return known[0]
    if name not in known:
        raise ValueError(f"name one of the {what}s: {', '.join(map(repr, known))}")
    return name


class HierarchicalRegression(BySatterthwaite, Regression):
    """The result of `es.regress` for a formula with random effects or smooths.

    Attributes:
        loglik: The marginal log-likelihood at the estimates, with the random effects and smooths integrated out.
        at_limit: Whether a random effect's variance is zero or a correlation perfect, or the family is at a limit.
    """

    solution: HierarchicalSolution
    _fitted_kind = FittedWithEffects
    has_penalised_terms = True
    _wider_errors = "a random effect for each row"

    @staticmethod
    def of_rows(
        model: RegressionModel, inputs: Inputs, designs: Sequence[Design], response: Response, prior: Any
    ) -> "HierarchicalRegression":
        """By maximum likelihood, since REML takes no prior."""
        return HierarchicalRegression(solve_hierarchical(model, designs, response, False, prior=prior), inputs, prior)

    @property
    def restricted_loglik(self) -> float | None:
        """What REML maximised. It compares only models with the same fixed terms."""
        return self.solution.restricted_loglik

    @property
    def conditional_loglik(self) -> float:
        """The log-likelihood given the fitted random effects and smooths, which the criteria use."""
        return self.solution.conditional_loglik

    @cached_property
    def edf(self) -> dict[str, float]:
        """Each penalised term's effective number of parameters. A smooth's straight part is among the coefficients."""
        hierarchy, (groupings, curves) = self.solution.hierarchy, self.solution.edfs
        sizes = zip(
            (*hierarchy.effects, *hierarchy.smooths),
            [*groupings, *np.bincount(hierarchy.smooth_of, curves)],
            strict=True,
        )
        return {
            term.name: float(size) for term, size in sorted(sizes, key=lambda own: (own[0].predictor, own[0].place))
        }

    @property
    def n_params(self) -> float:  # type: ignore[override]
        """The effective number: the coefficients, the family's others, `edf`, and a share for the variances."""
        if self._is_judged_marginally:
            return super().n_params + len(self.solution.theta)
        return super().n_params + sum(self.edf.values()) + self.solution.edf_of_variances

    @property
    def _is_judged_marginally(self) -> bool:
        """An effect of a single observation says nothing of the next, so the criteria cannot take it as given."""
        return any(len(effect.levels) >= self.n for effect in self.solution.hierarchy.effects)

    @property
    def _criterion_loglik(self) -> float:
        return self.loglik if self._is_judged_marginally else self.conditional_loglik

    @cached_property
    def coef_df(self) -> dict[str, float]:
        """Satterthwaite's degrees of freedom, for each coefficient's test and interval."""
        return dict(zip(self._names, self.solution.coefficient_df.tolist(), strict=True))

    @property
    def _coefficient_df(self) -> Array:
        return self.solution.coefficient_df

    @property
    def params(self) -> dict[str, Any]:
        """The family's other parameters, and the random effects' standard deviations and correlations."""
        return super().params | self.solution.components.at(self.solution.theta)

    @cached_property
    def _singular(self) -> list[str]:
        """What is at a limit of its range, in words."""
        hierarchy, found = self.solution.hierarchy, []
        for effect, factor in zip(hierarchy.effects, hierarchy.variances.factors(self.solution.theta), strict=False):
            if not factor.any():
                found.append(
                    f"The variance of {effect.name} is at its limit, zero: chance explains how the levels differ."
                )
            elif not factor.diagonal().all():
                how = "a perfect correlation" if effect.correlated else "a variance of zero"
                found.append(f"{effect.name} is at a limit, with {how}: the data supports fewer of its columns.")
        return found

    @cached_property
    def at_limit(self) -> bool:
        return self.limit_note is not None or bool(self._singular)

    def _remarks(self) -> list[str]:
        smooths = zip(self.solution.hierarchy.smooths, self.solution.cramped, strict=True)
        cramped = [
            f"{own.name} leaves a pattern in the data, or is too coarse to follow it; give it a larger k=."
            for own, is_so in smooths
            if is_so
        ]
        rough = [_NO_QUADRATURE] * self.solution.lacks_quadrature
        return [*self._singular, *[_NO_REML] * self.solution.lacks_reml, *cramped, *rough, *super()._remarks()]

    @property
    def _has_regular_peak(self) -> bool:
        return False

    @property
    def _can_calibrate(self) -> bool:
        return False

    def _check_method(self, method: str) -> None:
        if method == "resample":
            raise ValueError(
                'rows that share an effect or a smooth cannot be drawn again one by one; use method="bootstrap"'
            )
        if method == "bootstrap":
            self.check_in_memory("refitting other data")

    def robust(self, kind: str | None = None, *, cluster: Any = None) -> NoReturn:
        """There are no sandwich errors with random effects or smooths."""
        raise ValueError("with random effects or smooths the errors are the model's, so there are no robust ones")

    def _estimates_at(self, point: Array) -> dict[str, float]:
        """Here the point starts with the variances' coordinates."""
        theta, fixed = np.split(point, [len(self.solution.theta)])
        return self.solution.components.at(theta) | super()._estimates_at(fixed)

    @property
    @quiet
    def _subject(self) -> dict[str, float]:
        return self._estimates_at(np.r_[self.solution.theta, self.solution.point])

    @cached_property
    @quiet
    def _satterthwaite(self) -> Satterthwaite:
        covariance, padding = self.solution.covariance, (len(self.solution.theta), 0)
        means = np.c_[covariance.variants.thetas, self.solution.points]
        return Satterthwaite(means, np.pad(covariance.fixed, [(0, 0), padding, padding]), False)

    @cached_property
    def _surface(self) -> Surface:
        return self._satterthwaite.surface(self._estimates_at, self.n)

    def _direct_intervals(
        self, level: float, method: str, replicates: int | None, seed: Seed
    ) -> ConfidenceIntervals | None:
        if method in (*BOOTSTRAPS, "profile"):
            return None
        return self._t_intervals(level, np.inf if method == "wald" else self._coefficient_df)

    def _of_variances(self, quantity: Quantity) -> Callable[[Array], float] | None:
        """As a function of the marginal likelihood's point, unless it depends on a coefficient."""
        solution, subject = self.solution, self._subject
        moved = subject | {
            name: value + self.stderr[name] * np.cos(n) for n, (name, value) in enumerate(self.coef.items())
        }
        if quantity(moved) != quantity(subject) and not np.isnan(quantity(subject)):
            return None
        return lambda point: quantity(
            subject | solution.constants(point) | solution.components.at(point[: len(solution.theta)])
        )

    @one_blas_thread()
    def _ends(self, quantity: Quantity, level: float, method: str, scale: Constraint, surface: Surface) -> Array:
        """A function of the variances alone has its profile, unless that would be the same as Wald's interval."""
        own = None if method == "wald" or (self.lacks_data and method != "profile") else self._of_variances(quantity)
        if own is None or (method != "profile" and all(map(self._is_precise, self._component_errors))):
            return super()._ends(quantity, level, method, scale, surface)
        self.check_testable()
        peak, size = self.solution.peak, len(self.solution.theta)
        points = self._satterthwaite.means[
            1:, np.r_[np.ones(size, bool), peak.marginal.outer[: len(self.solution.point)]]
        ]
        ends = [
            side * profile_end(peak, partial(_signed, side, own), points, critical(level), self.n) for side in (-1, 1)
        ]
        value = quantity(self._subject)
        return np.array([min(ends[0], value), max(ends[1], value)]).clip(scale.low, scale.high)

    @cached_property
    def _component_errors(self) -> dict[str, float]:
        """Of the random effects' standard deviations and correlations, and of the family's constants."""
        variants = list(map(self._estimates_at, self._satterthwaite.means))
        names = [*self.solution.components.places, *self.solution.model.form.constants]
        shifts = shifts_of(np.array([[own[name] for name in names] for own in variants]))
        return dict(zip(names, np.sqrt(np.nansum(shifts**2, axis=0)).tolist(), strict=True))

    def _range_of(self, name: str) -> Constraint:
        components = self.solution.components
        return components.range_of(name) if name in components.places else self.solution.model.form.ranges[name]

    def _is_precise(self, name: str) -> bool:
        """Whether its likelihood is a parabola, on the scale that has no bounds."""
        scale, value = self._range_of(name), np.float64(self._subject[name])
        move = scale.to_real(value + self._component_errors[name]) - scale.to_real(value)
        return bool(abs(move) < PRECISE if scale.bounded else self.n > PRECISE**-2)

    def _component_interval(self, name: str, level: float, method: str) -> tuple[float, float]:
        value, error, scale = self._subject[name], self._component_errors[name], self._range_of(name)
        if method == "wald" or (method != "profile" and (self.lacks_data or self._is_precise(name))):
            half = critical(level) * error
            if scale.low < value < scale.high:
                return wald_ends(value, half, scale)
            return max(value - half, scale.low), min(value + half, scale.high)
        if name in self.solution.components.spreads:  # which have a corner at zero, where their squares are smooth
            low, high = self._ends(lambda own: own[name] ** 2, level, "profile", real, self._surface).clip(0.0) ** 0.5
        else:
            low, high = self._ends(lambda own: own[name], level, "profile", real, self._surface)
        near = _AT_END * error
        low, high = (scale.low if low < scale.low + near else low), (scale.high if high > scale.high - near else high)
        return float(low), float(high)

    @quiet
    def _components(self, level: float, method: str, **options: Any) -> dict[str, list[float]]:
        components, labels, found = self.solution.components, self.solution.model.labels, dict[str, list[float]]()
        sets = self._sets(method, options.get("replicates"), options.get("seed"))
        ends: Any
        for name, error in self._component_errors.items():
            if sets is not None:
                ends = np.nanquantile([own[name] for own in sets.dists], [0.5 - level / 2, 0.5 + level / 2])
            elif any(found[own][2] == 0 for own in components.spreads_of(name)):
                ends = -1.0, 1.0  # what may not vary at all may have any correlation
            else:
                ends = self._component_interval(name, level, method)
            value = self._subject[name]
            found[labels.get(name, name)] = [value, error if np.isfinite(value) else np.nan, *ends]
        return found

    @cached_property
    def shown_components(self) -> dict[str, list[float]]:
        """The rows of `variance_components()`."""
        return self._components(0.95, self.default_method)

    def shown_variances(self) -> dict[str, list[float]]:
        """Those rows, at the level of a summary."""
        is_usual = shown_level() == USUAL_LEVEL
        return self.shown_components if is_usual else self._components(shown_level(), self.default_method)

    def variance_components(
        self, level: float = 0.95, method: str | None = None, *, replicates: int | None = None, seed: Seed = None
    ) -> "pd.DataFrame":
        """The random effects' standard deviations and correlations, and the family's other parameters, as a pandas
        frame of `estimate`, `stderr`, `low` and `high`.

        Args:
            level: The chance that an interval covers the true value.
            method: "profile", "wald" or "bootstrap". The default is the profile, or Wald's where they are the same.
            replicates: For the bootstrap, as for `confint`.
            seed: For the bootstrap.
        """
        import pandas as pd

        method = self._checked_method(level, method, replicates, seed)
        is_shown = (level, method) == (0.95, self.default_method)
        rows = self.shown_components if is_shown else self._components(level, method, replicates=replicates, seed=seed)
        return pd.DataFrame(list(rows.values()), list(rows), ["estimate", "stderr", "low", "high"], float)

    @quiet
    @one_blas_thread()
    def random_effects(self, grouping: str | None = None, level: float = 0.95) -> "pd.DataFrame":
        """Each level's effect, as a pandas frame of `estimate`, `stderr`, `low` and `high`, indexed by term and level.

        The errors allow for the coefficients and the variances being estimated.

        Args:
            grouping: As in the formula, such as "shop" or "school:class". It can be left out if there is only one.
            level: The chance that an interval covers the true effect.
        """
        check_level(level)
        groupings = [effect.grouping for effect in self.solution.hierarchy.effects]
        return effects_of(self.solution, _chosen(grouping, groupings, "grouping"), level)

    @quiet
    @one_blas_thread()
    def smooth(self, name: str | None = None, level: float = 0.95) -> "pd.DataFrame":
        """A smooth on a grid of its inputs, as a pandas frame of those and `estimate`, `stderr`, `low` and `high`.

        It is on the link's scale, with its straight part, and less its mean. The intervals are for each point alone.

        Args:
            name: As in `edf`, such as "s(age)". It can be left out if there is only one.
            level: The chance that an interval covers the true value.
        """
        import pandas as pd

        check_level(level)
        smooths = {own.name: own for own in self.solution.hierarchy.smooths}
        chosen = smooths[_chosen(name, list(smooths), "smooth")]
        formula = self.inputs.formula_of(self.solution.model, chosen.predictor)
        return pd.DataFrame(curve_of(self.solution, formula, chosen, level))

    def posterior_model(self) -> Any:
        from estimand.methods.hierarchical.posterior import JointPosteriorModel

        return JointPosteriorModel(self)

    def _like(self, solution: Any) -> "HierarchicalRegression":
        return HierarchicalRegression(solution, self.inputs, self.prior).of_column(self.column)

    def refitted(self, rows: Array, response: Any) -> "HierarchicalRegression":
        solution = self.solution
        designs = [design.take(rows) for design in solution.designs]
        return self._like(
            solve_hierarchical(solution.asked, designs, response, solution.restricted, solution.hierarchy.smooths)
        )

    def simulated_response(self, rng: np.random.Generator, most: int | None = None) -> tuple[Array, Response]:
        """With new random effects and the fitted smooths. Every observation is drawn, to keep the levels' sizes."""
        solution, hierarchy = self.solution, self.solution.hierarchy
        rows, coefficients = (
            observations(solution.response.counts, len(solution.response.y)),
            solution.coefficients.copy(),
        )
        for own, factor in zip(
            hierarchy.split(coefficients)[:-1], hierarchy.variances.factors(solution.theta), strict=False
        ):
            own[:] = factor @ rng.standard_normal(own.shape)
        response, predictors = (
            solution.given.take(rows),
            solution.predictors.over([d.take(rows) for d in solution.designs]),
        )
        etas = solution.etas(predictors, response.offset, coefficients)
        found = Prediction(solution, predictors, response.offset, response.trials, response.precision, etas)
        return rows, found.drawn(response.counted(None), rng)

    @cached_property
    @quiet
    def _given_effects(self) -> GLMSolution | None:
        """An exponential family's fit, with the penalised terms as an offset."""
        solution, form, response = self.solution, self.solution.model.form, self.solution.response
        if not (form.is_glm and response.is_exact) or self.lacks_data or response.is_pilot:
            return None
        predictors, spread = Predictors(solution.predictors.bases[:1]), form.spread
        point, kernel = solution.point[: predictors.size], solution.model.glm_kernel(solution.params)
        offset = solution.etas(solution.predictors, response.offset)[0] - predictors.widest.predictor(point)
        dispersion = solution.params[spread] ** (1 / form.power) if spread else 1.0
        return GLMSolution(
            solution.model,
            kernel,
            predictors,
            response._replace(offset=offset),
            point,
            np.eye(len(point)),
            0.0,
            dispersion,
        )

    @property
    def _spare(self) -> float:
        return super()._spare - sum(self.edf.values())

    @property
    def dispersion(self) -> float | None:
        """Pearson's statistic given the fitted effects, over its degrees of freedom, for an exponential family."""
        return None if self._given_effects is None or self._spare <= 0 else self._given_effects.pearson / self._spare

    @property
    def _residual_solution(self) -> Any:
        return self._given_effects or self.solution

    def _leverage(self) -> Array:
        return self.solution.leverage()

    def _table(self, label: str, tests: bool) -> Table:
        columns, rows = super()._table(label, tests)
        dfs = [float(f"{df:.3g}") if df < self.n else None for df in self.coef_df.values()]
        return Table(
            [*columns[:-2], "df", "t", "p"], [[*row[:-2], df, *row[-2:]] for row, df in zip(rows, dfs, strict=True)]
        )

    def _other_parts(self) -> list[Part]:
        hierarchy, solution = self.solution.hierarchy, self.solution
        rows: list[list[Any]] = [
            [name, *(Measured(number, own[1]) for number in own)] for name, own in self.shown_variances().items()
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
            [[name, sizes[name], round(edf, 2)] for name, edf in self.edf.items()],
        )
        return [*[Table(["parameter", "estimate", "stderr", *end_headings()], rows)] * bool(rows), terms]

    def _scores_in_words(self) -> str:
        restricted = "" if self.restricted_loglik is None else f", restricted {self.restricted_loglik:.3f}"
        criteria = f"AIC {self.aic:.2f}, AICc {self.aicc:.2f}, BIC {self.bic:.2f}"
        if not self._is_judged_marginally:
            criteria = f"conditional {criteria}, on {self.n_params:,.2f} effective parameters"
        return f"log-likelihood {self.loglik:.3f}{restricted}; {criteria}"
