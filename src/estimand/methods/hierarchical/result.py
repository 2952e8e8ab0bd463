"""A fitted regression with random effects or smooths."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from estimand.data.design import Design
from estimand.methods.hierarchical import summary
from estimand.methods.hierarchical.at import FittedWithEffects
from estimand.methods.hierarchical.curves import curve_of
from estimand.methods.hierarchical.estimates import HierarchicalEstimates
from estimand.methods.hierarchical.levels import effects_of
from estimand.methods.hierarchical.solution import HierarchicalSolution
from estimand.methods.hierarchical.solve import solve_hierarchical
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.prediction import Prediction
from estimand.methods.regression.recorded import observations
from estimand.methods.regression.response import Response
from estimand.methods.regression.result import Regression
from estimand.methods.regression.solution import GLMSolution
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array
from estimand.results.result import Part, Table, check_level

if TYPE_CHECKING:
    import pandas as pd


def _chosen(name: str | None, names: Sequence[str], what: str) -> str:
    known = list(dict.fromkeys(names))
    if not known:
        raise ValueError(f"the model has no {what}s")
    if name is None and len(known) == 1:
        return known[0]
    if name not in known:
        raise ValueError(f"name one of the {what}s: {', '.join(map(repr, known))}")
    return name


class HierarchicalRegression(HierarchicalEstimates, Regression):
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
    def at_limit(self) -> bool:
        return self.limit_note is not None or bool(summary.limits_in_words(self.solution))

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
        solution = self.solution
        rows = observations(solution.response.counts, len(solution.response.y))
        response, predictors = (
            solution.given.take(rows),
            solution.predictors.over([d.take(rows) for d in solution.designs]),
        )
        etas = solution.etas(predictors, response.offset, solution.with_new_effects(rng))
        found = Prediction(solution, predictors, response.offset, response.trials, response.precision, etas)
        return rows, found.drawn(response.counted(None), rng)

    @cached_property
    @quiet
    def _given_effects(self) -> GLMSolution | None:
        return None if self.lacks_data else self.solution.given_effects()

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
        return summary.term_tables(self)

    def _remarks(self) -> list[str]:
        return [*summary.remarks(self.solution), *super()._remarks()]

    def _scores_in_words(self) -> str:
        restricted = "" if self.restricted_loglik is None else f", restricted {self.restricted_loglik:.3f}"
        criteria = f"AIC {self.aic:.2f}, AICc {self.aicc:.2f}, BIC {self.bic:.2f}"
        if not self._is_judged_marginally:
            criteria = f"conditional {criteria}, on {self.n_params:,.2f} effective parameters"
        return f"log-likelihood {self.loglik:.3f}{restricted}; {criteria}"
