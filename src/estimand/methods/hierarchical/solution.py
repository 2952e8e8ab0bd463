"""What the search for a regression with penalised terms finds, and what follows from it for any rows."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from estimand.data.fold import spans
from estimand.methods.hierarchical.adequacy import cramped
from estimand.methods.hierarchical.columns import RowBlock, block_rows
from estimand.methods.hierarchical.components import Components
from estimand.methods.hierarchical.covariance import (
    EffectCovariance,
    combined,
    precise_covariance,
    shifts_of,
    variants_of,
)
from estimand.methods.hierarchical.hierarchy import Hierarchy, pair_keys
from estimand.methods.hierarchical.likelihood import RowLikelihood
from estimand.methods.hierarchical.marginal import Evaluation
from estimand.methods.hierarchical.search import with_zeros
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.objective import Predictors, RowKernel
from estimand.methods.regression.response import Response
from estimand.methods.regression.solution import GLMSolution, RegressionSolution, RowErrors
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.floats import quiet
from estimand.numerics.types import Array, Value


class HierarchicalSolution(RegressionSolution):
    """Its `predictors`, `point` and `cov` are of the fixed coefficients and the family's constants.

    `coefficients` has those too, among all the working ones of its `hierarchy`. `loglik` is the marginal one.
    """

    hierarchy: Hierarchy
    dispersion = 1.0
    # Whether quadrature was tried, and could not be made to settle.
    lacks_quadrature = False
    # Whether REML, the default, had no estimate.
    lacks_reml = False

    def __init__(
        self,
        model: RegressionModel,
        kernel: RowKernel,
        rows: RowLikelihood,
        response: Response,
        peak: Evaluation,
        rates: Array,
    ) -> None:
        """`rates` has the slope of the log dispersion in each outer dense coefficient."""
        self.model, self.kernel, self.predictors, self.response = model, kernel, rows.predictors, response
        self.rows, self.peak, self._rates, self._reported = rows, peak, rates, with_zeros(peak)
        self.hierarchy, self.restricted, mode = rows.hierarchy, peak.marginal.restricted, self._reported.mode
        self.theta, self.coefficients = mode.theta, mode.coefficients
        self.point = self.hierarchy.dense(self.coefficients)[: self.predictors.size]
        self.loglik, self.conditional_loglik = float(self._reported.loglik), float(mode.expansion.value)
        self.deviance, self.n_nodes = -2 * self.loglik, peak.marginal.nodes
        others = {} if model.form.is_softmax else model.held | self.constants(self.point)
        self.params = {name: float(value) for name, value in others.items()}
        self.method = "restricted maximum likelihood" if self.restricted else "maximum likelihood"

    @cached_property
    def restricted_loglik(self) -> float | None:
        """With a flat prior on the coefficients of the user's own columns."""
        if not self.restricted:
            return None
        size = int(np.sum(self.hierarchy.is_fixed & self.peak.marginal.integrated))
        stretch = np.linalg.slogdet(self.predictors.shown(np.eye(len(self.point)))[:size, :size])[1]
        return float(self._reported.restricted_loglik + stretch + size / 2 * np.log(2 * np.pi))

    @cached_property
    def components(self) -> Components:
        return Components(self.hierarchy)

    @cached_property
    @quiet
    @one_blas_thread()
    def covariance(self) -> EffectCovariance:
        variants = variants_of(self.peak, self._reported, self._rates)
        return EffectCovariance(self.hierarchy, self._reported.mode.expansion.information, variants)

    @property
    def points(self) -> Array:
        """Each variant's `point`, as far from the estimate as its error calls for."""
        variants, size = self.covariance.variants, len(self.point)
        found = self.hierarchy.dense(variants.coefficients)[:, :size]
        if not (self.restricted and self.model.form.is_squares and variants.widening is None):
            return found
        # At estimated variances, a coefficient's own is too small by as much again as they add (Kenward and Roger).
        return found[0] + (found - found[0]) * np.where(self.hierarchy.is_fixed[:size], np.sqrt(2), 1.0)

    @cached_property
    @quiet
    @one_blas_thread()
    def cov(self) -> Array:  # type: ignore[override]
        if (found := precise_covariance(self.peak)) is not None:
            return found[: len(self.point), : len(self.point)]
        shifts = shifts_of(self.points)
        return self.covariance.fixed[0] + shifts.T @ shifts

    @property
    def model_cov(self) -> Array:
        return self.cov

    @cached_property
    def coefficient_df(self) -> Array:
        shown = self.predictors.shown
        variances = np.array([shown(shown(cov).T).diagonal() for cov in self.covariance.fixed])
        return combined(shown(self.points.T).T, variances, False)[1]

    @cached_property
    def params_stderr(self) -> dict[str, float]:  # type: ignore[override]
        return self.model.form.errors_of_constants(self.point, self.cov)

    @cached_property
    @quiet
    @one_blas_thread()
    def edfs(self) -> tuple[Array, Array]:
        """The effective number of parameters of each grouping, and of each of the smooths' variances."""
        mode = self._reported.mode
        inverse = mode.factor.keeping(~self.hierarchy.is_constant).inverse()
        traces = mode.expansion.information.traces(mode.factors, inverse)
        groupings = [np.vdot(*pair) for pair in zip(mode.factors[:-1], traces[:-1], strict=True)]
        return np.array(groupings), self.hierarchy.variances.by_owner(mode.factors[-1] * traces[-1])

    @cached_property
    @one_blas_thread()
    def edf_of_variances(self) -> float:
        """What estimating the variances adds, by how far it moves the fit."""
        shifts = shifts_of(self.covariance.variants.coefficients)
        self.hierarchy.dense(shifts)[:, self.hierarchy.is_constant] = 0.0
        return max(float(np.vdot(shifts, self.covariance.information.times(shifts))), 0.0)

    @cached_property
    @quiet
    @one_blas_thread()
    def cramped(self) -> list[bool]:
        """For each smooth, whether its basis is too small."""
        return cramped(self.rows, self.coefficients, self.edfs[1])

    @one_blas_thread()
    def leverage(self) -> Array:
        """For one observation from each row. Over all the observations it adds up to the effective coefficients."""
        cov, frequency = next(self.covariance.matrices()), self.response.frequency
        scale = 1 / self.variance if self.peak.marginal.likelihood.is_quadratic else 1.0
        found = self.rows.leverage(self.coefficients, cov.scaled(scale), len(self.model.prefixes))
        return found if frequency is None else found / frequency

    def with_new_effects(self, rng: np.random.Generator) -> Array:
        """The `coefficients`, with every level's drawn from its fitted distribution."""
        hierarchy, found = self.hierarchy, self.coefficients.copy()
        for own, factor in zip(hierarchy.split(found)[:-1], hierarchy.variances.factors(self.theta), strict=False):
            own[:] = factor @ rng.standard_normal(own.shape)
        return found

    def given_effects(self) -> GLMSolution | None:
        """An exponential family's fit, with the penalised terms as an offset."""
        model, response, predictors = self.model, self.response, Predictors(self.predictors.bases[:1])
        if not (model.form.is_glm and response.is_exact) or response.is_pilot:
            return None
        point, kernel = self.point[: predictors.size], model.glm_kernel(self.params)
        offset = self.etas(self.predictors, response.offset)[0] - predictors.widest.predictor(point)
        response, dispersion = response._replace(offset=offset), model.form.dispersion_of(self.params)
        return GLMSolution(model, kernel, predictors, response, point, np.eye(len(point)), 0.0, dispersion)

    def _blocks(self, hierarchy: Hierarchy, predictors: Predictors) -> Iterator[RowBlock]:
        rows = spans(len(predictors.widest.design), block_rows(hierarchy, predictors))
        return (RowBlock(hierarchy, predictors, span) for span in rows)

    def etas(self, predictors: Predictors, offset: Array | None, coefficients: Array | None = None) -> Array:
        """A new level's effects are zero."""
        raw = self.hierarchy.raw(self.coefficients if coefficients is None else coefficients)
        found = [block.stacked(raw) for block in self._blocks(self.hierarchy, predictors)]
        return np.array(predictors.with_offset(list(np.hstack([np.empty((len(predictors.bases), 0)), *found])), offset))

    @one_blas_thread()
    def row_errors(self, predictors: Predictors, noise: Value) -> RowErrors:
        """A new level's effects have their prior's variance."""
        hierarchy, covariance = self.hierarchy.within(pair_keys(self.hierarchy.effects, predictors)), self.covariance
        blocks, count = list(self._blocks(hierarchy, predictors)), len(self.model.prefixes)
        if not blocks:
            return RowErrors(np.empty((0, *[len(predictors.bases)] * 2)), np.inf, np.inf)
        means = np.array(
            [np.hstack([b.stacked(raw) for b in blocks]) for raw in hierarchy.raw(covariance.variants.coefficients)]
        )
        cov = np.einsum("kir,kjr->rij", *[shifts_of(means)] * 2)
        variances = np.empty((len(means), count, len(cov)))
        each = zip(covariance.matrices(hierarchy), covariance.priors(hierarchy.loadings), strict=True)
        for variant, (matrix, priors) in enumerate(each):
            raw = matrix.transformed(hierarchy.transposed)
            parts = [block.covariances(raw, count, priors) for block in blocks]
            for i, j in parts[0]:
                values = np.concatenate([part[i, j] for part in parts])
                if i == j:
                    variances[variant, i] = values.clip(0.0)
                elif not variant:
                    cov[:, i, j] = cov[:, j, i] = cov[:, i, j] + values
        totals, dfs = combined(means[:, :count], variances, True)
        cov[:, range(count), range(count)] = totals.T
        if not self.model.form.is_squares or self.model.form.varying:
            return RowErrors(cov, dfs[0], np.inf)
        noises = np.outer(self.variance / covariance.variants.precisions, noise)
        return RowErrors(cov, dfs[0], combined(means[:, 0], variances[:, 0] + noises, True)[1])
