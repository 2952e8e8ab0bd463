"""A fitted regression: what it says of fitted and new rows, and how it is fitted again to others."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np

from estimand.data.arguments import by_pieces
from estimand.data.censoring import Censoring
from estimand.data.design import Design
from estimand.data.pairing import check_paired
from estimand.data.quantities import LabReadings, as_response
from estimand.data.rows import Rows
from estimand.data.weights import is_sampled
from estimand.errors import EstimationError
from estimand.families.flat import nested
from estimand.families.mixture import likeliest, normalised
from estimand.methods.regression import diagnostics, summary
from estimand.methods.regression.at import Fitted
from estimand.methods.regression.basis import THREADED
from estimand.methods.regression.edges import EdgeProfile
from estimand.methods.regression.estimates import RegressionEstimates
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.missing import refuse_missing, scattered
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.new_rows import NewRows, read_new
from estimand.methods.regression.prediction import Prediction, check_interval, fitted
from estimand.methods.regression.recorded import (
    normal_scores,
    observations,
    redrawn,
    row_logs,
    score_ranges,
)
from estimand.methods.regression.response import Response
from estimand.methods.regression.robust import cluster_codes, with_robust_errors
from estimand.methods.regression.solution import GLMSolution, RegressionSolution
from estimand.methods.regression.solve import solve
from estimand.methods.regression.uncertainty import trial_of_scores
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.floats import quiet
from estimand.numerics.seeds import own_rng
from estimand.numerics.types import Array, Seed
from estimand.results.edges import edge_fall
from estimand.results.result import Estimate, Heading, Part, Table
from estimand.results.simulated_tests import Trial

# The null distribution of a misfit has settled by this many observations, or this many for each coefficient.
_ENOUGH_ROWS, _ENOUGH_EACH = 2000, 100
_MOST_ROWS = 50_000


class Regression(RegressionEstimates):
    """The result of `es.regress`.

    Attributes:
        deviance: Unscaled. Outside the exponential families it is -2 `loglik`.
        df: The degrees of freedom of the t tests, which are infinite for z tests.
        at_limit: Whether the best fit is the family's limit, as a Poisson is a NegativeBinomial's.
    """

    _fitted_kind = Fitted
    _wider_errors = "robust()"
    # Whether it has random effects or smooths.
    has_penalised_terms = False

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

        found = self.solution.given.fold(of_piece, Censoring.merge)
        is_reading = self.inputs.formula and isinstance(as_response(self.inputs.response_name), LabReadings)
        return found._replace(are_times=False) if is_reading else found

    @property
    def dist(self) -> Any:
        """The fitted distribution, with parameters for each row that was fitted. For levels, it is a list."""
        return self._fitted_kind(self, *Regression.new_rows(self, None)).dist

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
        return summary.overdispersion(self)

    @property
    def redundancy_notes(self) -> list[str]:
        names = ", ".join(self.dropped)
        return [f"Left out as redundant, being constant or combinations of earlier columns: {names}."] * bool(names)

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
        return self._with_sandwich(kind, None if cluster is None else cluster_codes(self.inputs, cluster))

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
            rows = read_new(inputs, new, solution.designs, offset, trials, precision, trusting)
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
        rows = read_new(self.inputs, new, solution.designs, offset, trials, precision_weights)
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
        return [*parts, *self._other_parts(), *self._closing_parts(), *summary.overstated(self, table)]

    def _table(self, label: str, tests: bool) -> Table:
        return summary.coefficient_table(self, label, tests)

    def _others_in_words(self) -> list[str]:
        return summary.others_in_words(self)

    def _remarks(self) -> list[str]:
        return summary.remarks(self)

    def _other_parts(self) -> list[Part]:
        return [", ".join(others)] if (others := self._others_in_words()) else []
