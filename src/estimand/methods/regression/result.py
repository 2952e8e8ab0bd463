"""A fitted regression."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from estimand.data.arguments import by_pieces
from estimand.data.censoring import Censoring
from estimand.data.design import Design
from estimand.data.pairing import check_paired
from estimand.data.rows import Rows
from estimand.data.weights import is_sampled
from estimand.engine.programs import TRACING_ERRORS
from estimand.errors import DataError, EstimationError
from estimand.families.constraints import Constraint, real
from estimand.families.flat import nested
from estimand.families.mixture import likeliest, normalised
from estimand.methods.regression import diagnostics
from estimand.methods.regression.at import Fitted
from estimand.methods.regression.basis import THREADED, is_small
from estimand.methods.regression.edges import EdgeProfile
from estimand.methods.regression.inputs import Inputs, NewRows
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.prediction import Prediction, check_interval, fitted
from estimand.methods.regression.recorded import (
    normal_scores,
    observations,
    redrawn,
    row_logs,
    score_ranges,
)
from estimand.methods.regression.response import Response
from estimand.methods.regression.ridge import posterior_of_combinations
from estimand.methods.regression.robust import robust_cov, with_robust_errors
from estimand.methods.regression.small_samples import (
    calibration_of,
    constant_nodes,
    is_small_and_regular,
    joined,
    lacks_others,
)
from estimand.methods.regression.solution import ConstantNodes, GLMSolution, RegressionSolution
from estimand.methods.regression.solve import solve
from estimand.methods.regression.uncertainty import sandwich_on, standardised_surface, trial_of_scores
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.floats import quiet
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed
from estimand.results.calibration import Calibration
from estimand.results.delta import LinearQuantity, Quantity
from estimand.results.edges import edge_fall
from estimand.results.estimated import Question
from estimand.results.fit import Fit
from estimand.results.intervals import BOOTSTRAPS, BY_LIKELIHOOD, ConfidenceIntervals, critical
from estimand.results.result import Estimate, Heading, Measured, Part, Table, count
from estimand.results.sandwich import Sandwich
from estimand.results.shown_level import end_headings, shown_level
from estimand.results.simulated_tests import Trial
from estimand.results.surface import Surface

if TYPE_CHECKING:
    import pandas as pd

_LEAST_PVALUE = 1e-300
# Standard errors below this share of their estimates are rounding.
_ROUNDING = 1e-13
# The null distribution of a misfit has settled by this many observations, or this many for each coefficient.
_ENOUGH_ROWS, _ENOUGH_EACH = 2000, 100
_MOST_ROWS = 50_000
# Overdispersion is worth a note once it is beyond chance, and widens the errors by this much or more.
_OVERDISPERSED_PVALUE, _OVERDISPERSED = 1e-3, 1.1**2


def scattered(values: Array, rows: Array | None, length: int) -> Array:
    """With NaN for the rows that were left out."""
    if rows is None:
        return values
    result = np.full((length, *values.shape[1:]), np.nan)
    result[rows] = values
    return result


def refuse_missing(complete: Array | None, length: int) -> None:
    if complete is not None:
        row = int(np.setdiff1d(np.arange(length), complete)[0])
        raise DataError(f"row {row} has a missing value, so it has no distribution; leave it out", row)


class Regression(Fit):
    """The result of `es.regress`.

    Attributes:
        deviance: Unscaled. Outside the exponential families it is -2 `loglik`.
        df: The degrees of freedom of the t tests, which are infinite for z tests.
        at_limit: Whether the best fit is the family's limit, as a Poisson is a NegativeBinomial's.
    """

    _plain_method = "wald"
    _fitted_kind = Fitted
    _wider_errors = "robust()"
    has_covariates = True
    # Whether it has random effects or smooths.
    has_penalised_terms = False
    # The kind of robust errors in use, if any.
    robust_kind: str | None = None
    clusters: Array | None = None

    def __init__(self, solution: RegressionSolution, inputs: Inputs, prior: Any) -> None:
        self.solution, self.inputs, self.prior = solution, inputs, prior
        self._names, self._values = solution.predictors.names, solution.predictors.shown(solution.point)
        self.n, self.n_missing, self.df = solution.response.n, inputs.n_missing, solution.df
        self.deviance, self.iterations, self.method = solution.deviance, solution.iterations, solution.method
        self.model, self.weighting, self.limit_note = solution.asked.family, inputs.weighting, solution.limit

    @staticmethod
    def of_rows(
        model: RegressionModel, inputs: Inputs, designs: Sequence[Design], response: Response, prior: Any
    ) -> "Regression":
        with one_blas_thread() if len(response.y) * len(designs[0].names) >= THREADED else nullcontext():
            fit = Regression(solve(model, designs, response, prior), inputs, prior)
            return fit.robust("HC1") if is_sampled(fit.weighting) and not fit.has_prior else fit

    @cached_property
    def censoring(self) -> Censoring | None:
        if self.lacks_data or self.solution.given.upper is None:
            return None
        support = self.solution.model.form.family.support

        def of_piece(rows: Response) -> Censoring:
            return Censoring.of(Rows(rows.observed, rows.upper), rows.counts, support.low, support.whole)

        return self.solution.given.fold(of_piece, Censoring.merge)

    @cached_property
    def coef(self) -> dict[str, float]:
        """On the link's scale. Redundant columns have none."""
        return dict(zip(self._names, self._values.tolist(), strict=True))

    @cached_property
    def cov(self) -> Array:
        """Of the coefficients, in the order of `coef`."""
        shown = self.solution.predictors.shown
        return shown(shown(self.solution.cov).T)

    @cached_property
    def stderr(self) -> dict[str, float]:
        """Of the coefficients."""
        return dict(zip(self._names, np.sqrt(self.cov.diagonal()).tolist(), strict=True))

    @property
    def _coefficient_df(self) -> Any:
        """One number, or one for each coefficient."""
        return self.df

    @cached_property
    @quiet
    def pvalues(self) -> dict[str, float]:
        """Two-sided, against zero. An exact fit has none, since rounding alone would decide them."""
        errors = np.sqrt(self.cov.diagonal())
        scores = np.where(errors > 0, -np.abs(self._values) / errors, np.nan)
        df = self._coefficient_df
        tails = special.ndtr(scores) if np.all(df == np.inf) else special.stdtr(df, scores)
        return dict(zip(self._names, (2 * tails).tolist(), strict=True))

    @property
    def dist(self) -> Any:
        """The fitted distribution, with parameters for each row that was fitted. For levels, it is a list."""
        return self._fitted_kind(self, *Regression.new_rows(self, None)).dist

    @property
    @quiet
    def params(self) -> dict[str, Any]:
        """The family's other parameters, held or estimated."""
        labels = self.solution.model.labels
        return {labels[name]: value for name, value in self.solution.params.items() if name in labels}

    @property
    @quiet
    def loglik(self) -> float:  # type: ignore[override]
        return self.solution.loglik

    @property
    def n_params(self) -> int:
        return len(self._names) + self.solution.n_others

    @property
    def link(self) -> str:
        form = self.solution.model.form
        return "softmax" if form.is_softmax else form.link.name

    @property
    def levels(self) -> tuple[Any, ...] | None:
        """Of a response that has labels. The first is the reference."""
        return self.inputs.levels

    @property
    def dropped(self) -> list[str]:
        """The columns that are combinations of earlier ones, and so are left out."""
        predictors = self.solution.predictors
        named = dict(zip(reversed(predictors.bases), reversed(predictors.prefixes), strict=True))
        shared = self.solution.model.form.is_softmax
        return [
            ("" if shared else prefix or "") + basis.design.names[column]
            for basis, prefix in reversed(named.items())
            for column in basis.dropped
        ]

    @property
    def _spare(self) -> float:
        """The residual degrees of freedom."""
        size = len(self._names)
        return (
            self.n * (1 - size / self.weighting.rows) if self.weighting and self.weighting.sampling else self.n - size
        )

    @property
    def dispersion(self) -> float | None:
        """Pearson's statistic over its degrees of freedom, for an exponential family."""
        solution, spare = self.solution, self._spare
        if not isinstance(solution, GLMSolution) or spare <= 0:
            return None
        if "pearson" not in vars(solution):
            self.check_rows()
        return solution.pearson / spare

    @cached_property
    def doubts(self) -> list[str]:
        """Those of the `notes` that give a reason to distrust the standard errors."""
        form, family = self.solution.model.form, self.solution.model.form.family
        # The mean alone sets the variance of these, and one trial cannot vary more than it should.
        is_count = form.glm is not None and not (form.spread or form.known or form.has_levels)
        is_count = is_count and ((trials := self.solution.response.trials) is None or trials.max() > 1)
        ratio = (is_count and self.robust_kind is None and self.dispersion) or 0.0
        if not (ratio > _OVERDISPERSED and special.chdtrc(self._spare, ratio * self._spare) < _OVERDISPERSED_PVALUE):
            return []
        other = f"family=es.{family.glm.wider}(), or " if family.glm.wider else ""
        return [
            f"The counts are overdispersed: their variance is {ratio:.3g} times a {family.__name__}'s, so the "
            f"standard errors are about {ratio**0.5:.2g} times too small. "
            f"Use {other}{self._wider_errors} for wider ones."
        ]

    @property
    def redundancy_notes(self) -> list[str]:
        names = ", ".join(self.dropped)
        return [f"Left out as redundant, being constant or combinations of earlier columns: {names}."] * bool(names)

    def _remarks(self) -> list[str]:
        solution, form, notes = self.solution, self.solution.model.form, []
        if edges := solution.model.form.edges * bool(solution.corners) or solution.pinned_edges:
            notes.append(f"The estimate of {' and '.join(edges)} is on an edge; at(...).estimate gives its interval.")
        notes += self.redundancy_notes
        codings = (self.inputs.formula and self.inputs.formula.codings) or {}
        if alone := [name for name, coding in codings.items() if len(coding.levels) == 1]:
            notes.append(f"With only one level, these factors have no contrasts to estimate: {', '.join(alone)}.")
        if self.levels is not None:
            notes.append(
                f"The probability is that of {self.levels[1]!r}, against {self.levels[0]!r}."
                if not form.is_softmax
                else f"Each level's coefficients are for its log odds against {self.levels[0]!r}."
            )
        notes += [*self.doubts, *solution.response.notes]
        if self.robust_kind is not None:
            notes.append(f"The standard errors are robust ({self.robust_kind}).")
        return notes

    def check_rows(self) -> None:
        self.inputs.check_unchanged(self.solution.designs)

    def check_in_memory(self, what: str = "a result for every fitted row") -> None:
        self.inputs.check_in_memory(what)
        self.check_rows()

    @property
    def has_prior(self) -> bool:
        """Other than Jeffreys', which only corrects a bias."""
        return bool(self.solution.asked.form.priors) or (self.prior is not None and not isinstance(self.prior, str))

    @property
    def _is_quadratic(self) -> bool:
        """Whether the profile intervals are the Wald ones."""
        return self.solution.is_quadratic and self.prior is None

    @property
    def _is_exact(self) -> bool:
        """Whether only rounding is left of the errors, so that the likelihood has no shape to follow."""
        return bool(np.all(self.cov.diagonal() <= np.square(_ROUNDING * self._values)) or self.loglik == np.inf)

    @property
    def _has_regular_peak(self) -> bool:
        return not (self.solution.pinned_edges or self._is_exact)

    def _check_method(self, method: str) -> None:
        if method in ("wald", "calibrated"):
            return
        trusts_rows = method == "resample" or (is_sampled(self.weighting) and self.clusters is None)
        if self.robust_kind is not None and not trusts_rows:
            raise ValueError(f'a {method} trusts the likelihood, so it cannot use robust errors; use method="resample"')
        form = self.solution.model.form
        if method == "profile" and (irregular := form.edges + form.kinks + self.solution.corners):
            raise ValueError(f'the likelihood has a corner in {irregular[0]}; use method="wald" or "resample"')
        if self.has_prior and (method != "profile" or self.solution.posterior is not None):
            raise ValueError(f"with this prior the intervals are the posterior's, so there is no {method}")
        if method != "profile":
            self.check_in_memory("refitting other data")

    def _estimates_at(self, point: Array) -> dict[str, float]:
        """The coefficients, after any of the family's other parameters that the search had beside them."""
        solution = self.solution
        coef = solution.predictors.shown(point[: solution.predictors.size])
        return solution.constants(point) | dict(zip(self._names, coef.tolist(), strict=True))

    @property
    @quiet
    def _subject(self) -> dict[str, float]:
        return self._estimates_at(self.solution.point)

    @property
    def _estimated(self) -> Sequence[str]:
        return self._names

    def _value_of(self, name: str) -> float:
        return self.coef[name]

    def _numbers_of(self, name: str) -> dict[str, tuple[int, ...]]:
        return {name: ()}

    def _parameter_scale(self, name: str) -> Constraint:
        return real

    def _profile_surface(self, solution: RegressionSolution, subject_at: Callable[[Array], Any]) -> Surface:
        # Where the classes are separated, Jeffreys' prior alone shapes the region, which then branches.
        objective, may_branch = diagnostics.maximised(solution, self.prior), isinstance(self.prior, str)
        return standardised_surface(subject_at, solution.point, solution.model_cov, self.n, objective, may_branch)

    def _profile_sandwich(self, solution: RegressionSolution, surface: Surface) -> Sandwich | None:
        if self.robust_kind is None or self._is_exact:
            return None
        return sandwich_on(surface, solution.model_cov, robust_cov(solution, "HC1", None))

    @cached_property
    def _surface(self) -> Surface:
        return self._profile_surface(self.solution.joint or self.solution, self._estimates_at)

    @cached_property
    def _sandwich(self) -> Sandwich | None:
        return self._profile_sandwich(self.solution.joint or self.solution, self._surface)

    @cached_property
    @quiet
    def _can_calibrate(self) -> bool:
        """Whether it is a small sample's regular maximum, by a likelihood that is trusted."""
        if self.lacks_data or self.has_prior or self.prior is not None or self.robust_kind:
            return False
        if not is_small_and_regular(self.solution) or self._is_exact:
            return False
        try:
            return self.solution.kernel.is_squares or self._joint_calibration is not None
        except TRACING_ERRORS:  # a user's formula may refuse a column of parameters, as `math.log` does
            return False

    @cached_property
    @quiet
    def _joint(self) -> RegressionSolution:
        """The fit in all its parameters."""
        if not lacks_others(solution := self.solution) or solution.joint is not None:
            return solution.joint or solution
        self.check_in_memory("a profile over the dispersion")
        return joined(solution, self.prior)

    @cached_property
    def _joint_surface(self) -> Surface:
        return self._profile_surface(self._joint, self._estimates_at)

    @cached_property
    def _joint_calibration(self) -> Calibration:
        return calibration_of(self._joint, self._joint_surface, self.solution.kernel.is_squares)

    @property
    def _calibration(self) -> Calibration | None:
        """Least squares has Student's t, with which a profile is exact wherever the model is linear."""
        return None if self.solution.kernel.is_squares else self._joint_calibration

    @cached_property
    @quiet
    def nodes(self) -> ConstantNodes | None:
        """What a small sample's predictions average over, unless Student's t or the coefficients alone say it all."""
        form = self.solution.model.form
        if not self._can_calibrate or self.solution.kernel.is_squares or not (form.constants or form.varying):
            return self.solution.nodes
        with one_blas_thread():
            return constant_nodes(self._joint)

    @quiet
    def _surface_for(self, method: str, function: Question | None = None) -> Surface:
        if method == "calibrated" and self._calibration is not None:
            return self._joint_surface
        if method not in BY_LIKELIHOOD or self._is_exact:
            return standardised_surface(self._estimates_at, self.solution.point, self.solution.cov, self.n)
        self.check_rows()
        return self._surface

    def _design_effect(self, quantity: Quantity, method: str) -> float:
        """Wald's surface has the robust errors already."""
        return super()._design_effect(quantity, method) if method == "profile" and self.robust_kind else 1.0

    def _direct_intervals(
        self, level: float, method: str, replicates: int | None, seed: Seed
    ) -> ConfidenceIntervals | None:
        if method in BOOTSTRAPS:
            return None
        if method in BY_LIKELIHOOD and not (self._is_quadratic or self._is_exact):
            return self._profile_intervals(level, method)
        if (posterior := self.solution.posterior) is None:
            return self._t_intervals(level, self.df)
        shown = self.solution.predictors.shown
        exact = posterior_of_combinations(posterior, shown(posterior.centre), shown(posterior.axes))
        return self._named_intervals(*exact.quantile([[0.5 - level / 2], [0.5 + level / 2]]))

    def _t_intervals(self, level: float, df: Any) -> ConfidenceIntervals:
        half = critical(level, df) * np.sqrt(self.cov.diagonal())
        return self._named_intervals(self._values - half, self._values + half)

    def _named_intervals(self, low: Array, high: Array) -> ConfidenceIntervals:
        return ConfidenceIntervals(zip(self._names, zip(low.tolist(), high.tolist(), strict=True), strict=True))

    def _profile_intervals(self, level: float, method: str) -> ConfidenceIntervals:
        """Each coefficient is linear in the surface's coordinates, which spares the search its differences."""
        surface = self._surface_for(method)
        moved, bare = list(map(surface.dist, np.eye(len(surface.point)))), replace(surface, dist=np.asarray)
        slopes = np.array([[own[name] for own in moved] for name in self._names]) - self._values[:, None]
        both, calibration = np.r_[-slopes, slopes], self._calibration if method == "calibrated" else None
        effects = [self._design_effect(itemgetter(name), method) for name in self._names] * 2
        with one_blas_thread(all(map(is_small, self.solution.designs))):
            ends = calibration.linear_ends(bare, both, critical(level)) if calibration else np.full(len(both), np.nan)
            for row in np.flatnonzero(np.isnan(ends)):
                ends[row] = self._end(LinearQuantity(both[row]), level, method, np.inf, bare, effects[row])
        return self._named_intervals(*(self._values + ends.reshape(2, -1) * [[-1], [1]]))

    def _replicate(self, rng: np.random.Generator, resample: bool) -> "Regression":
        found = self._resampled(rng) if resample else self._simulated(rng)
        if list(found._names) != list(self._names):
            raise EstimationError("a coefficient is not determined")
        return found

    def _refit(self, rng: np.random.Generator, resample: bool) -> dict[str, float]:
        found = self._replicate(rng, resample)
        return found._other_estimates() | found._subject

    def _trial(self, statistic: str | None, replicates: int, rng: np.random.Generator) -> Trial:
        self._check_method("bootstrap")
        most, name = max(_ENOUGH_ROWS, _ENOUGH_EACH * self.n_params), "ad" if statistic is None else statistic
        if (counts := self.censoring) and (closed := counts.exact + counts.interval):
            # Rows with an open end say little, so it takes more of them for the statistic to settle.
            most = max(most, min(round(most * (counts.exact + counts.censored) / closed), _MOST_ROWS))
        return trial_of_scores(
            name, self._normal_scores(), lambda: self._simulated(rng, most)._normal_scores(), replicates
        )

    def to_frame(self, level: float = 0.95, method: str | None = None, **options: Any) -> "pd.DataFrame":
        """A pandas frame of each `estimate`, `stderr`, `low`, `high` and `pvalue`. The arguments are `confint`'s."""
        return super().to_frame(level, method, **options).assign(pvalue=list(self.pvalues.values()))

    def _other_estimates(self) -> dict[str, float]:
        """Those that the model has beside the coefficients, even if this fit reached them another way."""
        form, params = self.solution.asked.form, self.solution.params
        limits = [limit for limit in getattr(form.family, "limits", ()) if self.at_limit]
        names = {old: new for limit in limits for old, new in limit.carries.items() if new in params}
        # At a limit, the parameter that it lacks has run to infinity.
        return {name: params.get(names.get(name, name), np.inf) for name in form.constants}

    def _like(self, solution: RegressionSolution) -> "Regression":
        return Regression(solution, self.inputs, self.prior).of_column(self.column)

    def _along_edges(self, level: float) -> Iterator[tuple["Regression", float]]:
        """Fits with an edge moved across its own interval, each with the share of the allowance that this uses up."""
        self.check_in_memory("an interval that allows for an estimated edge")
        solution, fall = self.solution, edge_fall(level, self.n, self.n_params)
        refit = partial(solve, designs=solution.designs, response=solution.given, prior=self.prior)
        for name in solution.pinned_edges:
            for moved, share in EdgeProfile(solution.model, name, solution.given, refit).within(fall):
                fit = self._like(moved)
                yield fit._with_sandwich("HC1", self.clusters) if self.robust_kind else fit, share

    def refitted(self, rows: Array, response: Any) -> "Regression":
        designs = [design.take(rows) for design in self.solution.designs]
        return self._like(solve(self.solution.asked, designs, response, self.prior))

    def _resampled(self, rng: np.random.Generator) -> "Regression":
        response, clusters = self.solution.given, self.clusters
        if clusters is None:
            counts = redrawn(response.counts, len(response.y), rng)
        else:
            counts = redrawn(None, clusters.max() + 1, rng)[clusters]
            counts = counts if response.counts is None else counts * response.counts
        rows = np.flatnonzero(counts)
        return self.refitted(rows, response.take(rows).counted(counts[rows]))

    def _simulated(self, rng: np.random.Generator, most: int | None = None) -> "Regression":
        """The fit of responses drawn from this one, for all the observations or a random `most` of them."""
        return self.refitted(*self.simulated_response(rng, most))

    def simulated_response(self, rng: np.random.Generator, most: int | None = None) -> tuple[Array, Response]:
        """The fitted row of each of those observations, and its new response."""
        rows = observations(self.solution.response.counts, len(self.solution.response.y), rng, most)
        return rows, fitted(self.solution, rows).drawn(self.solution.given.take(rows).counted(None), rng)

    def _normal_scores(self) -> Rows:
        """One, or a range of them, for each observation, with any sampling weight."""
        response = self.solution.response
        if self.solution.model.form.has_levels:
            raise ValueError("levels follow this family whatever their probabilities; test added terms with es.lr_test")
        rows = observations(response.counts, len(response.y))
        given = self.solution.given.take(rows)
        return score_ranges(fitted(self.solution, rows).plain, given, given.sampling)

    @quiet
    def robust(self, kind: str | None = None, *, cluster: Any = None) -> "Regression":
        """This fit with sandwich errors in its table, intervals and predictions.

        Args:
            kind: "HC0" to "HC3". The default is HC3, or with clusters HC1 for least squares and HC0 otherwise.
            cluster: A column's name, or a label for each row. G clusters add the factor G / (G - 1), and give
                t tests on G - 1 degrees of freedom.
        """
        if self.has_prior:
            raise ValueError("with a prior the errors are the posterior's, so there are no robust ones")
        if (kinks := self.solution.model.form.kinks) and (cluster is not None or not is_sampled(self.weighting)):
            raise ValueError(f'the likelihood has a corner in {kinks[0]}, and so no sandwich; use method="resample"')
        self.check_rows()
        return self._with_sandwich(kind, None if cluster is None else self.inputs.groups(cluster))

    def _with_sandwich(self, kind: str | None, groups: Array | None) -> "Regression":
        solution, kind = with_robust_errors(self.solution, kind, groups)
        result = self._like(solution)
        result.robust_kind = kind if groups is None else f"{kind}, {groups.max() + 1:,} clusters"
        result.clusters = groups
        return result

    def robust_stderr(self, kind: str | None = None, *, cluster: Any = None) -> dict[str, float]:
        """The standard errors of `robust(kind, cluster=cluster)`."""
        return self.robust(kind, cluster=cluster).stderr

    def _prediction(self, new: Any, offset: Any, trials: Any, precision: Any) -> tuple[Any, Array | None, int]:
        solution, inputs = self.solution, self.inputs
        if new is None:
            if not (offset is None and trials is None and precision is None):
                raise TypeError("offset=, trials= and precision_weights= describe new rows, so pass those too")
            self.check_in_memory()
            return fitted(solution), inputs.rows, inputs.length
        # A missing cell shows in its row's predictor, so most matrices need no pass to look for one.
        for trusting in (True, False):
            rows = inputs.read_new(new, solution.designs, offset, trials, precision, trusting)
            predictors = solution.predictors.over(rows.designs)
            found = Prediction(solution, predictors, rows.offset, rows.trials, rows.precision)
            if abs(np.add.reduce(found.etas, None)) < np.inf:
                break
        for basis, design in zip(solution.bases, rows.designs, strict=True):
            basis.refuse_unsupported(design, rows.rows)
        return found, rows.rows, rows.length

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

        A new level of a random effect is taken to have no effect. `predictive(new).mean` averages over new levels.

        Args:
            new: Rows in the form of those fitted. Scanned files and Dask tables give a column that is computed
                piece by piece.
            interval: "confidence" for the mean, or "prediction" for a new observation. The result is then an
                `Estimate`.
            level: The chance that the interval covers, by default 0.95.
            offset: For the new rows. This and the next two are looked up in `new` if the fit named a column.
            trials: For the new rows of a Binomial. `trials=1` gives probabilities.
            precision_weights: For the new rows, where they change the interval or the mean.
        """
        # A LogNormal's mean depends on its spread, and so on these weights.
        level = check_interval(interval, level, None if self.solution.asked.form.log_family else precision_weights)
        if interval is None:
            labels = [formula.labels for formula in self.inputs.formulas]
            return by_pieces(
                self._means, new, labels, offset=offset, trials=trials, precision_weights=precision_weights
            )
        found, rows, length = self._prediction(new, offset, trials, precision_weights)
        means = scattered(found.means(), rows, length)
        if interval == "confidence":
            ends = found.mean_interval(level, self.nodes if self.df == np.inf else None)
        elif found.form.is_softmax:
            raise ValueError("levels have no order, so there is no prediction interval; use predictive(new)")
        else:
            ends = found.prediction_interval(level, self.nodes)
        return Estimate(means, scattered(ends[0], rows, length), scattered(ends[1], rows, length), level, interval)

    @quiet
    def _means(self, new: Any, offset: Any = None, trials: Any = None, precision_weights: Any = None) -> Array:
        found, rows, length = self._prediction(new, offset, trials, precision_weights)
        return scattered(found.means(), rows, length)

    @quiet
    def predictive(
        self, new: Any = None, *, offset: Any = None, trials: Any = None, precision_weights: Any = None
    ) -> Any:
        """The distribution of a new observation at each row, with the estimates' uncertainty in it.

        The arguments are as for `predict`.
        """
        found, rows, length = self._prediction(new, offset, trials, precision_weights)
        refuse_missing(None if new is None else rows, length)
        indexes = check_paired({"new": new, "offset": offset, "trials": trials, "precision_weights": precision_weights})
        dist = found.predictive(self.nodes)
        return dist if isinstance(dist, list) else dist.for_rows(indexes)

    @quiet
    def at(self, new: Any, *, offset: Any = None, trials: Any = None, precision_weights: Any = None) -> Fitted:
        """The fitted distribution at some covariates, with `dist`, `estimate(function)` and `plot()`.

        The arguments are as for `predict`. A dict of single values gives one distribution.
        """
        rows = self.new_rows(new, offset=offset, trials=trials, precision_weights=precision_weights)
        return self._fitted_kind(self, *rows).of_column(self.column or self.inputs.value_name)

    def new_rows(
        self, new: Any, *, offset: Any = None, trials: Any = None, precision_weights: Any = None
    ) -> tuple[NewRows, bool]:
        """Complete rows, or the fitted ones if `new` is None, and whether they were given as single values."""
        solution = self.solution
        if new is None and offset is None and trials is None and precision_weights is None:
            self.check_in_memory()
            own = solution.response
            return NewRows(solution.designs, own.offset, own.trials, own.precision, len(own.y), None), False
        rows = self.inputs.read_new(new, solution.designs, offset, trials, precision_weights)
        refuse_missing(rows.rows, rows.length)
        for basis, design in zip(solution.bases, rows.designs, strict=True):
            basis.refuse_unsupported(design, None)
        return rows, isinstance(new, Mapping) and not any(map(np.ndim, new.values()))

    def posterior_model(self) -> Any:
        from estimand.methods.regression.posterior import RegressionPosteriorModel

        return RegressionPosteriorModel(self)

    @quiet
    def responsibilities(self) -> Array:
        """For a mixture: the probability that each row of the data came from each component, along a last axis.

        Rows that were left out have NaN. For new rows, use `at(new).dist.responsibilities(y)`.
        """
        if not self.solution.asked.form.family.is_mixed:
            raise TypeError("responsibilities are for a regression whose family is es.Mixture")
        self.check_in_memory()
        rows, dist = self.solution.given._replace(floor=None, ceiling=None), nested(fitted(self.solution).plain)
        # At a limit, one component may be all that is left.
        parts = zip(getattr(dist, "weights", [1.0]), getattr(dist, "components", [dist]), strict=True)
        logs = np.array([np.log(weight) + row_logs(part, rows) for weight, part in parts])
        return scattered(normalised(logs).T, self.inputs.rows, self.inputs.length)

    def classify(self) -> Array:
        """For a mixture: the likeliest component of each row of the data, or -1 for one that was left out."""
        return likeliest(self.responsibilities().T)

    @quiet
    def residuals(self, kind: str | None = None, seed: Seed = None) -> Array:
        """One for each row of the data, and NaN for those left out.

        Args:
            kind: "response", "pearson", "deviance" (the default for an exponential family), "standardized", or
                "quantile", which are Normal scores.
            seed: For quantile residuals, which are random for counts and censored or rounded values. Without
                one they repeat.
        """
        self.check_in_memory()
        solution, is_level = self._residual_solution, self.solution.model.form.is_softmax
        kind = kind or ("response" if is_level else "deviance" if isinstance(solution, GLMSolution) else "quantile")
        if kind == "quantile" and not is_level:
            found = normal_scores(fitted(solution).plain, solution.given, own_rng(0 if seed is None else seed))
        elif seed is not None:
            raise TypeError('seed= is for "quantile" residuals; the others are not random')
        else:
            found = diagnostics.residuals(solution, kind, self._leverage)
        return scattered(found, self.inputs.rows, self.inputs.length)

    @property
    def _residual_solution(self) -> RegressionSolution:
        return self.solution

    def _leverage(self) -> Array:
        return diagnostics.leverage(self.solution)

    @property
    @quiet
    def leverage(self) -> Array:
        """The diagonal of the hat matrix, and NaN for rows left out. With frequencies, it is for one observation."""
        self.check_in_memory()
        return scattered(self._leverage(), self.inputs.rows, self.inputs.length)

    def _parts(self) -> list[Part]:
        solution, formula = self.solution, self.inputs.formula
        title = f"{solution.model.form.family.__name__} regression, {self.link} link"
        parts: list[Part] = [Heading(f"{title}, fitted to {self.observations} by {self.method}")]
        parts += [] if formula is None else [formula.text]
        links = {} if solution.model.form.is_softmax else solution.model.form.links
        parts += [
            f"The coefficients of {solution.model.labels[name]} have the {link.name} link."
            for name, link in links.items()
            if name in solution.model.form.mains and link.name != self.link
        ]
        parts.append(table := self._table("term", tests=not self.has_prior))
        return [*parts, *self._other_parts(), *self._closing_parts(), *self._overstated(table)]

    def _other_parts(self) -> list[Part]:
        return [", ".join(others)] if (others := self._others_in_words()) else []

    def _overstated(self, table: Table) -> list[str]:
        """Wald's test can find an effect that the calibrated interval beside it does not."""
        rows = () if self.has_prior else table.rows
        names = [
            name
            for name, _, _, low, high, *_ in rows
            if self.pvalues[name] < 1 - shown_level() and low.value < 0 < high.value
        ]
        return [f"With so little data, trust the interval rather than the p-value of {', '.join(names)}."] * bool(names)

    def _table(self, label: str, tests: bool) -> Table:
        rows, intervals = [], self.confint(shown_level())
        for name, value in self.coef.items():
            error, pvalue = self.stderr[name], self.pvalues[name]
            numbers = [Measured(number, error) for number in (value, error, *intervals[name])]
            shown = f"<{_LEAST_PVALUE:g}" if pvalue < _LEAST_PVALUE else float(f"{pvalue:.3g}")
            test = [Measured(value / error, 1.0), shown] if error else [None, None]
            rows.append([name, *numbers, *test * tests])
        headings = ["z" if self.df == np.inf else "t", "p"] * tests
        return Table([label, "estimate", "stderr", *end_headings(), *headings], rows)

    def _others_in_words(self) -> list[str]:
        solution = self.solution
        others = []
        for name, value in solution.params.items():
            if label := solution.model.labels.get(name):
                error, is_given = solution.params_stderr.get(name), name in (solution.on_edges or solution.model).held
                others.append(
                    f"{label} {value:.6g}{' (given)' if is_given else f' (stderr {error:.3g})' if error else ''}"
                )
        if isinstance(solution, GLMSolution):
            others.append(f"deviance {self.deviance:.6g} on {count(max(self._spare, 0))} degrees of freedom")
        return others
