"""A fitted regression."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from estimand.data.columns import needs_memory
from estimand.errors import DataError
from estimand.families.binomial import Bernoulli, Binomial
from estimand.families.categorical import Categorical
from estimand.families.counts import Poisson
from estimand.inference.result import Estimate, Heading, Part, Test, check_level, count
from estimand.numerics.types import Array, Seed
from estimand.regression.estimates import Estimates, check_interval, critical, quiet
from estimand.regression.inputs import Inputs
from estimand.regression.solution import GLMSolution, Solution

# Overdispersion is worth a note once it is beyond chance, and widens the errors by this much or more.
_OVERDISPERSED_PVALUE, _OVERDISPERSED = 1e-3, 1.1**2


def scattered(values: Array, rows: Array | None, length: int) -> Array:
    """With NaN for the rows that were left out."""
    if rows is None:
        return values
    result = np.full((length, *values.shape[1:]), np.nan)
    result[rows] = values
    return result


class Regression(Estimates):
    """The result of `es.regress`."""

    # The kind of robust errors in use, if any.
    _robust: str | None = None

    def __init__(self, solution: Solution, inputs: Inputs, prior: Any) -> None:
        self._solution, self._inputs, self.prior = solution, inputs, prior
        self._names, self._values = solution.predictors.names, solution.predictors.shown(solution.point)
        self.n, self.n_missing, self.df = solution.response.n, inputs.n_missing, solution.df
        self.deviance, self.iterations, self.method = solution.deviance, solution.iterations, solution.method
        self.at_limit = solution.limit_of is not None
        self.model = (solution.limit_of or (solution.model,))[0].family

    @cached_property
    def coef(self) -> dict[str, float]:
        """On the link's scale. Redundant columns have none."""
        return dict(zip(self._names, self._values.tolist(), strict=True))

    @cached_property
    def cov(self) -> Array:  # type: ignore[override]
        """Of the coefficients, in the order of `coef`."""
        shown = self._solution.predictors.shown
        return shown(shown(self._solution.cov).T)

    @property
    @quiet
    def params(self) -> dict[str, Any]:
        """The family's other parameters, held or estimated."""
        return dict(self._solution.params)

    @property
    @quiet
    def loglik(self) -> float:  # type: ignore[override]
        return self._solution.loglik

    @property
    def n_params(self) -> int:  # type: ignore[override]
        return len(self._names) + len((self._solution.limit_of or (self._solution.model,))[0].form.constants)

    @property
    def link(self) -> str:
        form = self._solution.model.form
        return "softmax" if form.family is Categorical else form.link.name

    @property
    def levels(self) -> tuple[Any, ...] | None:
        """Of a response that has labels. The first is the reference."""
        return self._inputs.levels

    @property
    def dropped(self) -> list[str]:
        """The columns that are combinations of earlier ones, and so are left out."""
        predictors = self._solution.predictors
        named = dict(zip(reversed(predictors.bases), reversed(predictors.prefixes), strict=True))
        shared = self._solution.model.form.family is Categorical
        return [
            ("" if shared else prefix or "") + basis.design.names[column]
            for basis, prefix in reversed(named.items())
            for column in basis.dropped
        ]

    @property
    def dispersion(self) -> float | None:
        """Pearson's statistic over its degrees of freedom, for an exponential family."""
        solution, spare = self._solution, self.n - len(self._names)
        if not isinstance(solution, GLMSolution) or spare <= 0:
            return None
        if "pearson" not in vars(solution):
            self._check_rows()
        return solution.pearson / spare

    @cached_property
    def notes(self) -> list[str]:  # type: ignore[override]
        solution, notes = self._solution, []
        family = solution.model.form.family
        if solution.limit_of is not None:
            notes.append(
                f"The best {type(self.model).__name__} is its limit, {family.__name__}: {solution.limit_of[1]}."
            )
        if self.dropped:
            notes.append(
                f"Left out as redundant, being constant or combinations of earlier columns: {', '.join(self.dropped)}."
            )
        codings = (self._inputs.formula and self._inputs.formula.codings) or {}
        if alone := [name for name, coding in codings.items() if len(coding.levels) == 1]:
            notes.append(f"With only one level, these factors have no contrasts to estimate: {', '.join(alone)}.")
        if self.levels is not None:
            notes.append(
                f"The probability is that of {self.levels[1]!r}, against {self.levels[0]!r}."
                if family is Bernoulli
                else f"Each level's coefficients are for its log odds against {self.levels[0]!r}."
            )
        is_count = family is Poisson or (family is Binomial and np.max(solution.response.trials) > 1)  # type: ignore[arg-type]
        if is_count and self._robust is None and (ratio := self.dispersion or 0.0) > _OVERDISPERSED:
            spare = self.n - len(self._names)
            if special.chdtrc(spare, ratio * spare) < _OVERDISPERSED_PVALUE:
                other = "family=es.NegativeBinomial(), or " if family is Poisson else ""
                notes.append(
                    f"The counts are overdispersed: their variance is {ratio:.3g} times a {family.__name__}'s, so the "
                    f"standard errors are about {ratio**0.5:.2g} times too small. Use {other}robust() for wider ones."
                )
        if self._robust is not None:
            notes.append(f"The standard errors are robust ({self._robust}).")
        return notes

    def _check_rows(self) -> None:
        bases = list(dict.fromkeys(self._solution.predictors.bases))
        self._inputs.check_unchanged([basis.design for basis in bases[: len(self._inputs.fingerprints)]])

    @quiet
    def confint(self, level: float = 0.95, method: str = "wald") -> dict[str, tuple[float, float]]:
        """Each coefficient's (low, high). "profile" follows the likelihood, which is better in small samples."""
        from estimand.regression import diagnostics, prediction

        solution = self._solution
        if method not in ("wald", "profile"):
            raise ValueError(f'method must be "wald" or "profile", not {method!r}')
        if method == "profile" and self._robust is not None:
            raise ValueError("a profile interval trusts the likelihood, so it cannot use robust errors")
        check_level(level)
        shown = solution.predictors.shown
        if (posterior := solution.posterior) is not None:
            exact = prediction.posterior_of(posterior, shown(posterior.centre), shown(posterior.axes))
            return self._by_name(*exact.quantile([[0.5 - level / 2], [0.5 + level / 2]]))
        if method == "wald" or (diagnostics.is_quadratic(solution) and self.prior is None):
            return super().confint(level)
        self._check_rows()
        solution = solution.joint or solution
        shown = solution.predictors.shown
        objective, z = diagnostics.target(solution, self.prior), critical(level, self.df)
        ends = [diagnostics.profile_interval(objective, solution, row, z) for row in shown(np.eye(len(solution.point)))]
        return dict(zip(self._names, ends, strict=True))

    @quiet
    def robust(self, kind: str | None = None, *, cluster: Any = None) -> "Regression":
        """This fit with sandwich errors in its table, intervals and predictions.

        `kind` is "HC0" to "HC3". The default is HC3, or with `cluster` (a column's name, or labels) HC1 for least
        squares and HC0 otherwise. Clusters add the factor G / (G - 1) and give t tests on G - 1 degrees of freedom.
        """
        from estimand.regression import diagnostics

        if self.prior is not None and not isinstance(self.prior, str):
            raise ValueError("with a prior the errors are the posterior's, so there are no robust ones")
        self._check_rows()
        solution = copy.copy(self._solution)
        groups = None if cluster is None else self._inputs.groups(cluster)
        if kind is None and groups is None:
            kind = "HC3" if isinstance(solution, GLMSolution) else "HC1"
        kind = str(kind or ("HC1" if diagnostics.is_quadratic(solution) else "HC0")).upper()
        solution.cov = diagnostics.robust_cov(solution, kind, groups)
        if groups is not None:
            solution.df = int(groups.max())
        result = Regression(solution, self._inputs, self.prior)
        result._robust = kind if groups is None else f"{kind}, {groups.max() + 1:,} clusters"
        return result

    def robust_stderr(self, kind: str | None = None, *, cluster: Any = None) -> dict[str, float]:
        """The standard errors of `robust(kind, cluster=cluster)`."""
        return self.robust(kind, cluster=cluster).stderr

    def _prediction(self, new: Any, offset: Any, trials: Any, precision: Any) -> tuple[Any, Array | None, int]:
        from estimand.regression.prediction import Prediction

        solution, inputs = self._solution, self._inputs
        if new is None:
            if not (offset is None and trials is None and precision is None):
                raise TypeError("offset=, trials= and precision_weights= describe new rows, so pass those too")
            if inputs.streamed:
                raise needs_memory("a result for every fitted row")
            self._check_rows()
            own = solution.response
            return (
                Prediction(solution, solution.predictors, own.offset, own.trials, own.precision),
                inputs.rows,
                inputs.length,
            )
        bases = list(dict.fromkeys(solution.predictors.bases))[: len(inputs.fingerprints)]
        rows = inputs.read_new(new, [basis.design for basis in bases], offset, trials, precision)
        for basis, design in zip(bases, rows.designs, strict=True):
            basis.refuse_unsupported(design, rows.rows)
        predictors = solution.predictors.over(rows.designs)
        return Prediction(solution, predictors, rows.offset, rows.trials, rows.precision), rows.rows, rows.length

    @quiet
    def predict(
        self,
        new: Any = None,
        *,
        interval: str | None = None,
        level: float | None = None,
        offset: Any = None,
        trials: Any = None,
        precision_weights: Any = None,
    ) -> Any:
        """The mean of each new row, or of each fitted one. A row with a missing value gets NaN.

        With `interval` it is an `Estimate`: "confidence" is for the mean, and "prediction" for a new observation.
        Offsets and trials are looked up in `new` if they were named, and must be passed if they were arrays.
        """
        level = check_interval(interval, level)
        found, rows, length = self._prediction(new, offset, trials, precision_weights)
        means = scattered(found.means(), rows, length)
        if interval is None:
            return means
        if interval == "confidence":
            ends = found.mean_interval(level)
        elif found.form.family is Categorical:
            raise ValueError("levels have no order, so there is no prediction interval; use predictive(new)")
        else:
            ends = found.predictive().quantile([[0.5 - level / 2], [0.5 + level / 2]])
        return Estimate(means, scattered(ends[0], rows, length), scattered(ends[1], rows, length), level, interval)

    @quiet
    def predictive(
        self, new: Any = None, *, offset: Any = None, trials: Any = None, precision_weights: Any = None
    ) -> Any:
        """The distribution of a new observation at each row, with the coefficients' uncertainty in it."""
        found, rows, length = self._prediction(new, offset, trials, precision_weights)
        if rows is not None and new is not None:
            row = int(np.setdiff1d(np.arange(length), rows)[0])
            raise DataError(f"row {row} has a missing value, so it has no distribution; leave it out", row)
        return found.predictive()

    @quiet
    def residuals(self, kind: str | None = None, seed: Seed = 0) -> Array:
        """One for each row of the data, and NaN for those left out.

        `kind` is "response", "pearson", "deviance" (the default for an exponential family), "standardized", or
        "quantile": Normal scores, which for counts and censored values are randomised by `seed`.
        """
        from estimand.regression.diagnostics import residuals

        found, rows, length = self._prediction(None, None, None, None)
        default = "deviance" if isinstance(self._solution, GLMSolution) else "quantile"
        kind = kind or ("response" if found.form.family is Categorical else default)
        return scattered(residuals(found, kind, seed), rows, length)

    @property
    @quiet
    def leverage(self) -> Array:
        """The diagonal of the hat matrix, and NaN for rows left out. With frequencies, it is for one observation."""
        from estimand.regression.diagnostics import leverage

        if self._inputs.streamed:
            raise needs_memory("a result for every fitted row")
        self._check_rows()
        return scattered(leverage(self._solution), self._inputs.rows, self._inputs.length)

    def plot(self, kind: str = "residuals", ax: Any = None) -> Any:
        """Draw "residuals" against fitted means, their "qq" plot, "leverage", or the "coefficients"."""
        from estimand.report.plots.regression import plot_regression

        return plot_regression(self, kind, ax)

    @quiet
    def _lr_test(self, restricted: Any) -> Test:
        from estimand.regression.nesting import regression_lr_test

        return regression_lr_test(restricted, self)

    def _parts(self) -> list[Part]:
        solution, formula = self._solution, self._inputs.formula
        title = f"{solution.model.form.family.__name__} regression, {self.link} link"
        parts: list[Part] = [Heading(f"{title}, fitted to {count(self.n)} observations by {self.method}")]
        parts += [] if formula is None else [formula.text]
        parts.append(self._table("term", tests=self.prior is None or isinstance(self.prior, str)))
        others = []
        for name, value in self.params.items():
            error = solution.params_stderr.get(name)
            others.append(
                f"{name} {value:.6g}"
                + (" (given)" if name in solution.model.held else f" (stderr {error:.3g})" if error else "")
            )
        if isinstance(solution, GLMSolution):
            others.append(
                f"deviance {self.deviance:.6g} on {count(max(self.n - len(self._names), 0))} degrees of freedom"
            )
        return [*parts, *([", ".join(others)] if others else []), *self._closing_parts()]
