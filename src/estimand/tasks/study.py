"""`study`: how estimators behave, by simulation from a known truth."""

import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from estimand.data.fold import spans
from estimand.data.weights import FrequencyWeights
from estimand.errors import EstimationError
from estimand.families import numerical
from estimand.families.base import Distribution
from estimand.families.density.base import Nonparametric
from estimand.families.family import Family
from estimand.families.mixture import JointMixture, Mixture
from estimand.families.multivariate.compositions import Dirichlet, DirichletMultinomial, Multinomial
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.methods.fit import fit_model
from estimand.methods.vectors.batches import sigma_points
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed
from estimand.progress import progress
from estimand.results.interval_search import entry_of
from estimand.results.intervals import check_replicates
from estimand.results.replicas import STACK_VALUES
from estimand.results.result import Heading, Measured, Part, Question, Result, Table, check_level
from estimand.tasks.study_estimators import StackEstimator, blank
from estimand.tasks.study_quantities import Quantities

# Quadrature points with a lower log probability add nothing to the information.
_LEAST_LOG = -60.0
_IDEAL_ROWS = 1e6
_OF_VECTORS = (MultivariateNormal, MultivariateT, Dirichlet, Multinomial, DirichletMultinomial, JointMixture)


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
        self, truth: Distribution, findings: list[Finding], estimates: dict[tuple[str, str, int], Array], level: float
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
        note = f"MSE = bias² + variance. Coverage is of {100 * self.level:g}% intervals. Each ± is a Monte Carlo error."
        title = " ".join(f"Estimators of {self.truth:.6g}".split())
        return [Heading(title), Table(columns, rows), note]


def _ideal_rows(truth: Any) -> tuple[Array, Array] | None:
    """Weighted rows whose averages are the truth's, unless there are none or its support moves."""
    if isinstance(truth, MultivariateNormal):
        return sigma_points(truth)
    parts = truth.components if isinstance(truth, Mixture) else [truth]
    if not isinstance(truth, Family) or any(p.irregular == "edge" for part in parts for p in part.declared.values()):
        return None
    x, logs = numerical.table(truth).points()
    return x[logs > _LEAST_LOG], np.exp(logs[logs > _LEAST_LOG])


def _information_bounds(quantities: Quantities) -> dict[str, float]:
    """Each number's Cramer-Rao bound for one observation."""
    if (rows := _ideal_rows(quantities.truth)) is None:
        return dict.fromkeys(quantities.targets, np.nan)
    # A fit to those has the expected information as its observed one.
    ideal = fit_model(blank(quantities.truth), rows[0], weights=FrequencyWeights(rows[1] * _IDEAL_ROWS))
    return {
        label: _IDEAL_ROWS * ideal.stderr_of(partial(entry_of, quantities.questions[name], index)) ** 2
        for name, entries in quantities.entries.items()
        for label, index in entries.items()
    }


def _usual_estimators(truth: Any) -> list[str]:
    is_exact = blank(truth).unbiased_values(truth, np.float64(10)) if isinstance(truth, Family) else None
    return ["mle", "unbiased"] if is_exact or isinstance(truth, MultivariateNormal) else ["mle"]


def _check_truth(truth: Any) -> None:
    is_column = isinstance(truth, Family) and not (isinstance(truth, Nonparametric) or truth.batch_shape)
    if not (is_column or isinstance(truth, _OF_VECTORS)) or truth.holes:
        raise ValueError(
            f"truth must be one distribution of numbers or vectors, with all its parameters, not {truth!r}"
        )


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
    truth: Distribution,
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
        truth: The distribution of numbers or vectors to draw from, with all its parameters.
        n: The size of each sample, or several sizes.
        estimators: A list, or a dict by name. Each is "mle", "unbiased", "moments" or "lmoments"; "posterior", the
            posterior mean under Jeffreys' prior; a model, such as one with a prior; or a function of the data that
            returns a fit, a posterior, a distribution, or a dict of numbers or `Estimate`s. By default maximum
            likelihood, and the unbiased estimator where there is an exact one.
        quantities: Functions of a distribution, by name. By default the parameters, and a Normal's variance. Each
            entry of an array is studied by itself.
        replicates: The number of samples of each size.
        level: Of the intervals whose coverage is measured.
        seed: For the samples.
    """
    _check_truth(truth)
    wanted = list(n) if isinstance(n, Iterable) else [n]
    if not wanted or not all(size >= 1 and size % 1 == 0 for size in wanted):
        raise ValueError(f"n must be positive whole numbers, not {n!r}")
    sizes = [int(size) for size in dict.fromkeys(wanted)]
    check_replicates(replicates)
    check_level(level)
    if estimators is None:
        estimators = _usual_estimators(truth)
    if not isinstance(estimators, Mapping):
        listed = estimators if isinstance(estimators, list | tuple) else [estimators]
        estimators = {getattr(choice, "__name__", str(choice)): choice for choice in listed}
        if len(estimators) < len(listed):
            raise ValueError("two estimators have the same name; pass a dict of them by name")
    asked = Quantities(truth, quantities)
    runners = {name: StackEstimator(choice, asked, level) for name, choice in estimators.items()}

    rng = own_rng(seed)
    parts: dict[tuple[str, str, int], Array] = {}
    with np.errstate(all="ignore"), warnings.catch_warnings(), progress(replicates * sum(sizes), "study") as advance:
        warnings.filterwarnings("ignore", ".*could not be fitted")
        bounds = _information_bounds(asked)
        for size in sizes:
            for span in spans(replicates, max(STACK_VALUES // size, 1)):
                x = truth.sample((span.stop - span.start, size), rng).astype(float)  # type: ignore[attr-defined]
                for name, run in runners.items():
                    for quantity, outcome in run(x).items():
                        parts.setdefault((name, quantity, size), np.full((2, replicates), np.nan))[:, span] = outcome
                advance(len(x) * size)
        if silent := runners.keys() - {label[0] for label, part in parts.items() if not np.isnan(part[0]).all()}:
            advice = "" if quantities else "; a model of another family needs `quantities` that both have"
            raise EstimationError(f"{', '.join(silent)} gave no estimate on any simulated data set{advice}")
        order = sorted(
            parts, key=lambda label: ([*asked.targets].index(label[1]), [*runners].index(label[0]), label[2])
        )
        findings = [_finding(label, asked.targets[label[1]], parts[label], bounds[label[1]]) for label in order]
    return Study(truth, findings, {label: parts[label][0] for label in order}, level)
