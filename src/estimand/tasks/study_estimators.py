"""Apply one of a study's estimators to a stack of data sets."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from estimand.bayes.posterior import posterior_given
from estimand.bayes.result import Posterior
from estimand.data.grouping import by_size
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.engine.likelihood import Problem
from estimand.engine.refit import Refitter
from estimand.engine.solve import run_to_limits
from estimand.errors import DataError, EstimationError
from estimand.families.base import Distribution
from estimand.families.family import Family
from estimand.families.mixture import JointMixture, Mixture
from estimand.methods.estimators import ESTIMATORS
from estimand.methods.fit import as_model
from estimand.numerics.types import Array
from estimand.results.calibration import FEW_OBSERVATIONS
from estimand.results.edges import edge_fall
from estimand.results.family_calibration import has_tangent
from estimand.results.fit import Estimator, Fit
from estimand.results.intervals import chi_square_fall
from estimand.results.result import Estimate
from estimand.results.stacked import StackedFits
from estimand.tasks.selection.fit import fit_choosing_margins
from estimand.tasks.study_quantities import Quantities

NAMES = (*ESTIMATORS, "posterior")
# For each number, one estimate for each data set and whether its interval covered the truth. NaN is unknown.
Outcomes = dict[str, tuple[Array, Array]]


def blank(truth: Any) -> Any:
    if isinstance(truth, Mixture | JointMixture):
        return Mixture([blank(part) if np.any(part.variance) else part for part in truth.components])
    return truth.replace(**dict.fromkeys(truth.spelling.constraints))


class StackEstimator:
    def __init__(self, choice: Any, quantities: Quantities, level: float) -> None:
        self._quantities, self._level, self._truth = quantities, level, quantities.truth
        self._questions, self._targets = quantities.questions, quantities.targets
        self._model, self._method = blank(self._truth), "mle"
        self._function: Callable[[Array], Any] | None = None
        if isinstance(choice, str) and choice in ESTIMATORS:
            self._method = choice
        elif isinstance(choice, str) and choice == "posterior":
            self._function = partial(posterior_given, self._model, prior="jeffreys")
        elif issubclass(choice if isinstance(choice, type) else type(choice), Distribution):
            self._model = as_model(choice)
        elif callable(choice):
            self._function = choice
        else:
            raise TypeError(f"an estimator is {', '.join(NAMES)}, a model or a function of the data, not {choice!r}")

    def __call__(self, x: Array) -> Outcomes:
        is_own_family = isinstance(self._truth, Family) and type(self._model) is type(self._truth)
        # The intervals of L-moments are not the likelihood's.
        if self._function is None and is_own_family and self._quantities.are_parameters and self._method != "lmoments":
            return self._stacked(x)
        return self._one_by_one(x, self._function or self._fit, True)

    def _fit(self, data: Array) -> Any:
        return fit_choosing_margins(self._model, data, method=None if self._method == "mle" else self._method)

    def _one_by_one(self, x: Array, function: Callable[[Array], Any], with_coverage: bool) -> Outcomes:
        found: Outcomes = {}
        for index, row in enumerate(x):
            with suppress(EstimationError, DataError):
                for name, pair in self._read(function(row.copy()), with_coverage).items():
                    estimates, covered = found.setdefault(name, (np.full(len(x), np.nan), np.full(len(x), np.nan)))
                    estimates[index], covered[index] = pair
        return found

    def _of_fit(self, fit: Fit[Any], with_coverage: bool) -> dict[str, Any]:
        values = {name: question(fit.dist) for name, question in self._questions.items()}
        if not (with_coverage and (fit.has_own_intervals or fit.estimator is Estimator.UNBIASED)):
            return values
        known = [name for name, value in values.items() if not np.isnan(value).all()]
        # A parameter's own interval is often a formula. An angle's would need turning.
        is_direct = self._quantities.are_parameters and not getattr(fit.dist, "circular", False)
        ends = fit.confint(self._level) if is_direct and set(known) & set(fit.model.holes) else {}
        return values | {
            name: Estimate(values[name], *ends[name], self._level, "")
            if name in ends
            else fit.estimate(self._questions[name], self._level)
            for name in known
        }

    def _of_posterior(self, posterior: Posterior) -> dict[str, Any]:
        are_parameters = self._quantities.are_parameters
        if are_parameters and type(posterior.model) is not type(self._truth):
            return {}
        ends = posterior.interval(self._level) if are_parameters else {}
        return {
            name: Estimate(posterior.params[name].mean, *ends[name], self._level, "")
            if name in ends
            else posterior.estimate(question, self._level)
            for name, question in self._questions.items()
        }

    def _by_question(self, result: Any, with_coverage: bool) -> Mapping[str, Any]:
        if isinstance(result, Fit):
            return self._of_fit(result, with_coverage)
        if isinstance(result, Posterior):
            return self._of_posterior(result)
        if isinstance(result, Distribution):
            return {name: question(result) for name, question in self._questions.items()}
        if isinstance(result, Mapping):
            return result
        if len(self._questions) > 1:
            raise TypeError(f"say what the estimator estimates: return a dict with any of {', '.join(self._questions)}")
        return dict.fromkeys(self._questions, result)

    def _read(self, result: Any, with_coverage: bool) -> dict[str, tuple[float, float]]:
        answers, found = self._by_question(result, with_coverage), {}
        if unknown := answers.keys() - self._questions.keys():
            raise ValueError(
                f"the estimator returned {', '.join(unknown)}, but the quantities are {', '.join(self._questions)}"
            )
        for name, answer in answers.items():
            numbers = (answer.value, answer.low, answer.high) if isinstance(answer, Estimate) else (answer,)
            values, *ends = (self._quantities.by_entry(name, own) for own in numbers)
            for label, value in values.items():
                found[label] = value, ends[0][label] <= self._targets[label] <= ends[1][label] if ends else np.nan
        return found

    def _refit(self, model: Family, x: Array) -> Any:
        return Refitter(Problem(model, Sample(Rows(x[0]))), self._truth)(Rows(x), True)

    def _stacked(self, x: Array) -> Outcomes:
        model, n = self._model, np.float64(x.shape[1])
        found = self._refit(model, x)
        exact = (
            model.unbiased_values(found.dist, n)
            if self._method == "unbiased"
            else {}
            if self._method == "mle"
            else None
        )
        if exact is None:
            estimates = self._one_by_one(x, self._fit, False)
        else:
            dist = run_to_limits(model, {name: found.dist.given[name] for name in model.holes} | exact, self._truth)
            estimates = {name: (np.ravel(question(dist)),) * 2 for name, question in self._questions.items()}
        return {
            name: (values, self._covered(name, x, found))
            for name, (values, _) in estimates.items()
            if len(values) == len(x)
        }

    def _covered(self, name: str, x: Array, found: Any) -> Array:
        """By the calibrated interval where the maximum is regular, and otherwise by the profile."""
        model, covered = self._model, self._covered_by_profile(name, x, found)
        values = run_to_limits(model, {hole: found.dist.given[hole] for hole in model.holes}, self._truth).given
        regular = np.flatnonzero(np.isfinite(sum(values[hole][:, 0] for hole in model.holes) + covered))
        is_smooth = has_tangent(Problem(model, Sample(Rows(x[0]))), self._truth) and not model.circular
        if x.shape[1] > FEW_OBSERVATIONS or not is_smooth:
            return covered
        for which in by_size(regular, np.full(len(x), x.shape[1])):
            fits = StackedFits(model, Rows(x[which]), None, {hole: values[hole][which, 0] for hole in model.holes})
            for ends in fits.ends(self._questions[name], self._level, "calibrated", None):
                is_found = ~np.isnan(ends.low) & ~np.isnan(ends.high)
                within = (ends.low <= self._targets[name]) & (self._targets[name] <= ends.high)
                covered[which[ends.which[is_found]]] = within[is_found]
        return covered

    def _covered_by_profile(self, name: str, x: Array, found: Any) -> Array:
        """A profile interval covers the truth if holding the parameter there costs less than the cut-off."""
        model, n = self._model, x.shape[1]
        given = {key: value for key, value in model.given.items() if value is not None}
        # The quantity may belong to another spelling, in which a prior on its counterpart has no place.
        if not any(
            given.keys() - model.setting_names | {name} <= s.constraints.keys()
            for s in (model.standard_spelling, *model.spellings)
        ):
            return np.full(len(x), np.nan)
        held = self._refit(type(model)(**given | {name: self._targets[name]}), x)
        prior = Problem(model, Sample(Rows(x[0]))).priors.get(name)
        fall = found.values - held.values - (prior.logpdf(self._targets[name]) if prior else 0.0)
        is_edge = name in model.declared and model.declared[name].irregular == "edge"
        cutoff = edge_fall(self._level, n, len(model.holes)) if is_edge else chi_square_fall(self._level)
        return np.where(np.isnan(fall), np.nan, fall <= cutoff)
