"""The multivariate Normal with unknown mean, unknown precision or both."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from estimand.bayes.conjugate import Conjugate
from estimand.bayes.errors import improper
from estimand.bayes.normal import spread_name
from estimand.bayes.reading import only_weights
from estimand.bayes.result import Posterior
from estimand.bayes.vectors import VectorPosterior
from estimand.data.reading import read_matrix
from estimand.data.scatter import Scatter
from estimand.errors import DataError, NoEstimateError
from estimand.families.marginals import InverseWishart
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.families.multivariate.wishart import NormalWishart, Wishart
from estimand.methods.vectors.stacked import normal_loglik
from estimand.numerics.linalg import Factor, SingularError
from estimand.numerics.types import Array, Value
from estimand.results.table_fit import rows_left_out


class MultivariateNormalPosterior(Conjugate):
    """It stays exact for as long as the rows are complete."""

    @classmethod
    def suits(cls, model: Any, prior: Any) -> bool:
        if type(model) is not MultivariateNormal or (model.covariance != "full" and model.holes != ("mean",)):
            return False
        if len(model.holes) == 2 or prior is not None:
            return not model.priors
        (name,) = model.holes
        return type(model.given[name]) is {"mean": MultivariateNormal, "precision": Wishart}.get(name, InverseWishart)

    def _absorb(self, data: Any, options: dict[str, Any]) -> Posterior:
        known = self.model if self.model.dim or not isinstance(self.prior, NormalWishart) else self.prior
        width = known.dim if self.statistics is None else len(self.statistics.origin)
        matrix = read_matrix(data, only_weights(self.model, options), known.names, width)
        model = self.model.replace(names=matrix.names) if matrix.names != self.model.names else self.model
        complete = matrix.scatter()
        missing = rows_left_out(matrix, np.all) if matrix.has_gaps else 0
        if not matrix.has_gaps or rows_left_out(matrix, np.any) == missing:
            if not complete.n:
                raise DataError("every row is missing or has no weight")
            return self.with_summary(model, complete, missing)
        if isinstance(self.prior, str):
            # Otherwise the likelihood can grow without bound as the covariance closes in on the complete rows.
            try:
                self.with_summary(model, complete if complete.n else None, 0)
            except NoEstimateError as error:
                raise NoEstimateError(f"counting only the complete rows, {error}") from None
        return VectorPosterior.after(self, matrix)

    def solve(self) -> None:
        scatter = self.statistics or Scatter.of(np.empty((self._stated.dim, 0)))
        if self.model.holes == ("mean",):
            self.joint = self._mean_given(scatter, self._held(self.model))
            self.params = {"mean": self.joint}
        else:
            self._solve_matrix(scatter)

    @staticmethod
    def _held(model: Any) -> Factor:
        return model.filled({"mean": np.zeros(model.dim)}).cholesky

    def _mean_given(self, scatter: Scatter, held: Factor) -> MultivariateNormal:
        stated, names = self._stated, self.model.names
        if isinstance(stated, str):
            return MultivariateNormal.from_cholesky(scatter.mean, Factor(held.root / np.sqrt(scatter.n)), names)
        if scatter.n:
            stated = stated.observe(scatter.mean, np.eye(stated.dim), noise=held.cov / scatter.n)
        return MultivariateNormal.from_cholesky(stated.mean, stated.cholesky, names)

    def _solve_matrix(self, scatter: Scatter) -> None:
        model, stated, width, name = self.model, self._stated, len(scatter.origin), spread_name(self.model)
        df: Value
        products: Value
        if isinstance(stated, str):
            # Jeffreys' prior is |cov|^(-(d + 1) / 2), which is 1 / sd in one dimension.
            flat = (width + 1) * (1 if name == "precision" else -1)
            df, products = (flat if stated == "flat" else 0) - ("mean" in model.holes), 0.0
        else:
            df = stated.df
            products = stated.scale if type(stated) is InverseWishart else Factor.of(stated.scale).precision
        if isinstance(stated, NormalWishart):
            scatter = scatter.merge(
                Scatter(float(stated.count), stated.mean, np.zeros(width), np.zeros((width, width)))
            )
        df += self.n
        products = products + (scatter.products if "mean" in model.holes else scatter.about(model.mean))
        if df <= width - 1:
            raise improper(f"there are too few rows for {width} columns")
        try:
            self._products = Factor.of(products)
        except SingularError as error:
            raise improper(f"the covariance is singular, as column {error.index} has no spread of its own") from None
        matrices = {"df": np.float64(df), "scale": self._products.precision, "names": model.names}
        self._precision = Wishart.unchecked(matrices)
        self.joint = InverseWishart.unchecked(matrices | {"scale": products}) if name == "cov" else self._precision
        self.params = {name: self.joint}
        if "mean" in model.holes:
            self.joint = NormalWishart.unchecked({"mean": scatter.mean, "count": np.float64(scatter.n)} | matrices)
            self.params = {"mean": self.joint.marginal("mean")} | self.params | {"precision": self._precision}

    def _member(self, values: Mapping[str, Value]) -> Any:
        return self.model.filled({name: np.array(value) for name, value in values.items()})

    def _log_ratio(self) -> Value:
        point: tuple[Array, ...]
        if self.model.holes == ("mean",):
            mean, precision = self.joint.mean, self._held(self.model).precision
            point = (mean,)
        elif isinstance(self.joint, NormalWishart):
            point = mean, precision = self.joint.mean, self._precision.mean
        else:
            mean, precision = self.model.mean, self._precision.mean
            point = (precision if self.joint is self._precision else self._products.cov / self.joint.df,)
        loglik = normal_loglik({(): self.statistics}, mean, precision)
        return loglik + self._stated.logpdf(*point) - self.joint.logpdf(*point)

    def _draw(self, length: int, rng: np.random.Generator) -> dict[str, Array]:
        if not isinstance(self.joint, NormalWishart):
            return super()._draw(length, rng)
        draws = self.joint.sample(length, rng)
        return draws | {"cov": np.linalg.inv(draws["precision"])} if "cov" in self.params else draws

    def _predictive(self, model: Any) -> Any:
        if len(model.holes) == 2:
            return self.joint.predictive
        if model.holes == ("mean",):
            factor = Factor.of_root(np.c_[self.joint.cholesky.root, self._held(model).root])
            return MultivariateNormal.from_cholesky(self.joint.mean, factor, model.names)
        df = self.joint.df - self.joint.dim + 1
        return MultivariateT.from_cholesky(df, model.mean, Factor(self._products.root / np.sqrt(df)), model.names)
