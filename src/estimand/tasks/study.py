"""`study`: how estimators behave, by simulation from a known truth."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from estimand.data.fold import spans
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.weights import FrequencyWeights
from estimand.engine.likelihood import Problem
from estimand.engine.refit import Refitter
from estimand.engine.solve import run_to_limits
from estimand.errors import DataError, EstimationError
from estimand.families import numerical
from estimand.families.base import Distribution
from estimand.families.circular import nearest_turn
from estimand.families.density.base import Nonparametric
from estimand.families.family import Family
from estimand.families.mixture import Mixture
from estimand.methods.fit import fit_model
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed
from estimand.progress import progress
from estimand.results.edges import edge_fall
from estimand.results.fit import Fit
from estimand.results.intervals import check_replicates, chi_square_fall
from estimand.results.replicas import STACK_VALUES
from estimand.results.result import Estimate, Heading, Measured, Part, Result, Table, check_level

_METHODS = ("mle", "unbiased", "moments")

Question = Callable[[Any], Any]
# For each quantity, one estimate for each data set and whether its interval covered the truth. NaN is unknown.
_Outcomes = dict[str, tuple[Array, Array]]
# Quadrature points with a lower log probability add nothing to the information.
_LEAST_LOG = -60.0


class Finding(NamedTuple):
    """One estimator's performance on one quantity at one sample size. Each `_error` is a Monte Carlo standard error."""

    estimator: str
    quantity: str
    n: int
    truth: float
    mean: float
    bias: float
    bias_error: float
    variance: float
    variance_error: float
    mse: float
    mse_error: float
    coverage: float
    coverage_error: float
    cramer_rao: float
    failed: int


class Study(Result):
    """`findings` has the figures, and `estimates[estimator, quantity, n]` the simulated estimates behind them."""

    def __init__(
        self, truth: Family, findings: list[Finding], estimates: dict[tuple[str, str, int], Array], level: float
    ) -> None:
        self.truth, self.findings, self.estimates, self.level = truth, findings, estimates, level

    def to_frame(self) -> Any:
        """A pandas DataFrame with one row for each estimator, quantity and sample size."""
        import pandas as pd

        return pd.DataFrame(self.findings)

    def _parts(self) -> list[Part]:
        def with_error(value: float, error: float) -> str | None:
            return None if np.isnan(value) else f"{value: .3g} ± {error:.1g}"

        rows = [
            [
                *(f.quantity, f.estimator, f.n),
                *(
                    with_error(getattr(f, name), getattr(f, f"{name}_error"))
                    for name in ("bias", "variance", "mse", "coverage")
                ),
                None if np.isnan(f.cramer_rao) else Measured(f.cramer_rao, f.cramer_rao),
                f.failed,
            ]
            for f in self.findings
        ]
        columns = ["quantity", "estimator", "n", "bias", "variance", "MSE", "coverage", "Cramer-Rao", "failed"]
        note = f"MSE = bias² + variance. Coverage is of {self.level:.0%} intervals. Each ± is a Monte Carlo error."
        return [Heading(f"Estimators of {self.truth:.6g}"), Table(columns, rows), note]


def _questions(truth: Family, quantities: Mapping[str, Question] | None) -> dict[str, Question]:
    def parameter(name: str) -> Question:
        spelling = truth.spelling_with({name})
        if truth.circular and name == "mean":
            return lambda dist: nearest_turn(dist.mean, truth.mean, dist.period)
        return lambda dist: dist.spelled(spelling)[name] if type(dist) is type(truth) else np.nan

    if quantities is not None:
        return dict(quantities)
    if isinstance(truth, Mixture):
        return {"mean": lambda dist: dist.mean, "variance": lambda dist: dist.variance}
    names = [*truth.spelling.constraints]
    if "sd" in names and any("variance" in spelling.constraints for spelling in truth.spellings):
        names.append("variance")
    return {name: parameter(name) for name in names}


class _StackEstimator:
    """Applies one estimator to stacks of data sets."""

    def __init__(
        self, truth: Family, choice: Any, questions: dict[str, Question], own_questions: bool, level: float
    ) -> None:
        self._truth, self._questions, self._own_questions, self._level = truth, questions, own_questions, level
        self._targets = {name: float(question(truth)) for name, question in questions.items()}
        self._model: Any = blank(truth)
        self._method, self._function = "mle", None
        if isinstance(choice, str) and choice in _METHODS:
            self._method = choice
        elif isinstance(choice, Distribution):
            self._model = choice
        elif callable(choice):
            self._function = choice
        else:
            raise TypeError(f"an estimator is {', '.join(_METHODS)}, a model or a function of the data, not {choice!r}")

    def __call__(self, x: Array) -> _Outcomes:
        if self._function is None and type(self._model) is type(self._truth) and not self._own_questions:
            return self._stacked(x)
        return self._one_by_one(
            x, self._function or (lambda row: fit_model(self._model, row, method=self._method)), True
        )

    def _one_by_one(self, x: Array, function: Callable[[Array], Any], with_coverage: bool) -> _Outcomes:
        found: _Outcomes = {}
        for index, row in enumerate(x):
            with suppress(EstimationError, DataError):
                for name, pair in self._read(function(row.copy()), with_coverage).items():
                    estimates, covered = found.setdefault(name, (np.full(len(x), np.nan), np.full(len(x), np.nan)))
                    estimates[index], covered[index] = pair
        return found

    def _read(self, result: Any, with_coverage: bool) -> dict[str, tuple[float, float]]:
        if isinstance(result, Fit):
            values = {name: question(result.dist) for name, question in self._questions.items()}
            if with_coverage and result.has_own_intervals:
                known = (name for name, value in values.items() if not np.isnan(value))
                values |= {name: result.estimate(self._questions[name], self._level) for name in known}
            result = values
        elif isinstance(result, Distribution):
            result = {name: question(result) for name, question in self._questions.items()}
        elif not isinstance(result, Mapping):
            if len(self._questions) > 1:
                raise TypeError(
                    f"say what the estimator estimates: return a dict with any of {', '.join(self._questions)}"
                )
            result = dict.fromkeys(self._questions, result)
        if unknown := result.keys() - self._questions.keys():
            raise ValueError(
                f"the estimator returned {', '.join(unknown)}, but the quantities are {', '.join(self._questions)}"
            )
        return {
            name: (value.value, value.low <= self._targets[name] <= value.high)
            if isinstance(value, Estimate)
            else (value, np.nan)
            for name, value in result.items()
        }

    def _refit(self, model: Family, x: Array) -> Any:
        return Refitter(Problem(model, Sample(Rows(x[0]))), self._truth)(Rows(x), True)

    def _stacked(self, x: Array) -> _Outcomes:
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
            estimates = self._one_by_one(x, lambda row: fit_model(model, row, method=self._method), False)
        else:
            dist = run_to_limits(model, {name: found.dist.given[name] for name in model.holes} | exact, self._truth)
            estimates = {name: (np.ravel(question(dist)),) * 2 for name, question in self._questions.items()}
        return {
            name: (values, self._covered(name, x, found))
            for name, (values, _) in estimates.items()
            if len(values) == len(x)
        }

    def _covered(self, name: str, x: Array, found: Any) -> Array:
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


def blank(truth: Family) -> Family:
    if isinstance(truth, Mixture):
        return Mixture([blank(part) if part.variance else part for part in truth.components])
    return truth.replace(**dict.fromkeys(truth.spelling.constraints))


def _information_bounds(truth: Family, questions: dict[str, Question]) -> dict[str, float]:
    """Each quantity's Cramer-Rao bound for one observation. There is none where the support moves."""
    parts = truth.components if isinstance(truth, Mixture) else [truth]
    if any(p.irregular == "edge" for part in parts for p in part.declared.values()):
        return dict.fromkeys(questions, np.nan)
    x, logs = numerical.table(truth).points()
    # A fit to the distribution's own quadrature points has the expected information as its observed one.
    kept = logs > _LEAST_LOG
    ideal = fit_model(blank(truth), x[kept], weights=FrequencyWeights(np.exp(logs[kept]) * 1e6))
    return {name: 1e6 * ideal.stderr_of(question) ** 2 for name, question in questions.items()}


def _finding(label: tuple[str, str, int], truth: float, outcomes: Array, bound: float) -> Finding:
    estimates, covered = outcomes
    values, covered = estimates[~np.isnan(estimates)], covered[~np.isnan(covered)]

    def mean_with_error(terms: Array) -> tuple[float, float]:
        return (float(terms.mean()), float(terms.std() / np.sqrt(len(terms)))) if len(terms) else (np.nan, np.nan)

    bias = mean_with_error(values - truth)
    deviations = values - truth - (bias[0] if np.isfinite(bias[0]) else 0.0)
    spread, squared = mean_with_error(deviations**2), mean_with_error((values - truth) ** 2)
    return Finding(
        *label,
        truth,
        truth + bias[0],
        *bias,
        *spread,
        *squared,
        *mean_with_error(covered),
        bound / label[2],
        len(estimates) - len(values),
    )


def study(
    truth: Family,
    n: int | Iterable[int],
    estimators: Any = None,
    *,
    quantities: Mapping[str, Question] | None = None,
    replicates: int = 2000,
    level: float = 0.95,
    seed: Seed = 0,
) -> Study:
    """Simulate samples of each size `n` from `truth`, and measure each estimator's bias, variance and coverage.

    Args:
        truth: The distribution to draw from, with all its parameters.
        n: The size of each sample, or several sizes.
        estimators: A list, or a dict by name. Each is "mle", "unbiased" or "moments"; a model, such as one with a
            prior; or a function of the data that returns a fit, a distribution, or a dict of numbers or `Estimate`s.
            By default maximum likelihood, and the unbiased estimator where there is an exact one.
        quantities: Functions of a distribution, by name. By default the parameters, and a Normal's variance.
        replicates: The number of samples of each size.
        level: Of the intervals whose coverage is measured.
        seed: For the samples.
    """
    if not isinstance(truth, Family) or isinstance(truth, Nonparametric) or truth.holes or truth.batch_shape:
        raise ValueError(f"truth must be one univariate distribution with all its parameters, not {truth!r}")
    wanted = list(n) if isinstance(n, Iterable) else [n]
    if not wanted or not all(size >= 1 and size % 1 == 0 for size in wanted):
        raise ValueError(f"n must be positive whole numbers, not {n!r}")
    sizes = [int(size) for size in dict.fromkeys(wanted)]
    check_replicates(replicates)
    check_level(level)
    if estimators is None:
        estimators = ["mle", "unbiased"] if blank(truth).unbiased_values(truth, np.float64(10)) else ["mle"]
    if not isinstance(estimators, Mapping):
        listed = estimators if isinstance(estimators, list | tuple) else [estimators]
        estimators = {getattr(choice, "__name__", str(choice)): choice for choice in listed}
        if len(estimators) < len(listed):
            raise ValueError("two estimators have the same name; pass a dict of them by name")
    questions = _questions(truth, quantities)
    runners = {
        name: _StackEstimator(truth, choice, questions, quantities is not None or isinstance(truth, Mixture), level)
        for name, choice in estimators.items()
    }

    rng = own_rng(seed)
    parts: dict[tuple[str, str, int], Array] = {}
    with np.errstate(all="ignore"), warnings.catch_warnings(), progress(replicates * sum(sizes), "study") as advance:
        warnings.filterwarnings("ignore", ".*could not be fitted")
        bounds = _information_bounds(truth, questions)
        for size in sizes:
            for span in spans(replicates, max(STACK_VALUES // size, 1)):
                x = truth.sample((span.stop - span.start, size), rng).astype(float)
                for name, run in runners.items():
                    for quantity, outcome in run(x).items():
                        parts.setdefault((name, quantity, size), np.full((2, replicates), np.nan))[:, span] = outcome
                advance(x.size)
        if silent := runners.keys() - {label[0] for label, part in parts.items() if not np.isnan(part[0]).all()}:
            advice = "" if quantities else "; a model of another family needs `quantities` that both have"
            raise EstimationError(f"{', '.join(silent)} gave no estimate on any simulated data set{advice}")
        order = sorted(parts, key=lambda label: ([*questions].index(label[1]), [*runners].index(label[0]), label[2]))
        findings = [
            _finding(label, float(questions[label[1]](truth)), parts[label], bounds[label[1]]) for label in order
        ]
    return Study(truth, findings, {label: parts[label][0] for label in order}, level)
