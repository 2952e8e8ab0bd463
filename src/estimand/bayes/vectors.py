"""The posterior of a multivariate family whose priors or gaps leave it no conjugate one."""

import copy
from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from estimand.bayes.conjugate import Conjugate
from estimand.bayes.draws import Drawn
from estimand.bayes.numerical import Numerical
from estimand.bayes.reading import only_weights
from estimand.bayes.result import Posterior
from estimand.data.matrix import Matrix
from estimand.data.reading import read_matrix
from estimand.data.scatter import Scatter
from estimand.engine.target import Target
from estimand.errors import DataError
from estimand.families.constraints import Constraint, real
from estimand.families.family import Family
from estimand.families.marginals import InverseWishart
from estimand.families.mixture import JointMixture
from estimand.families.multivariate.compositions import Dirichlet, DirichletMultinomial
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.families.multivariate.wishart import NormalWishart, Wishart
from estimand.methods.vectors.stacked import (
    MATRICES,
    BatchLoglik,
    Pattern,
    by_pattern,
    composition_loglik,
    merged,
    normal_loglik,
    pattern_scatters,
    precision_in,
    precision_of,
    rough_estimate,
    rough_values,
    student_rows_loglik,
    too_many_gaps,
    within_floats,
)
from estimand.model.chart import Chart
from estimand.model.priors import Prior, cut_prior
from estimand.model.stacks import in_slices
from estimand.model.transforms import DefiniteMatrix, Entries, Transform
from estimand.numerics.peaks import LogDensity, Mode, find_modes
from estimand.numerics.types import Array
from estimand.results.table_fit import rows_left_out

_MOST_COORDINATES = 30
_MOST_ENTRIES = 1 << 20
_MOST_STARTS = 32
_MEMBERS = 2048


class _DiagonalFirst(DefiniteMatrix):
    """The order of coordinates in which draws are made and saved."""

    @cached_property
    def entries(self) -> tuple[Array, Array]:
        index, (rows, columns) = np.arange(len(self.anchor)), np.tril_indices(len(self.anchor), -1)
        return np.r_[index, rows], np.r_[index, columns]


def _of_scatters(scatters: Mapping[Pattern, Scatter], prior: Any, values: Mapping[str, Array]) -> Array:
    """With what `prior=` gave, since that needs the same inverse."""
    mean, precision = values["mean"], precision_in(values)
    loglik = normal_loglik(scatters, mean, precision)
    if prior is None or prior == "flat":
        return loglik
    power = (precision.shape[-1] + 1) * np.linalg.slogdet(precision)[1]
    # A density of the precision is this much higher as one of its inverse.
    jacobian = 0.0 if "precision" in values else power
    return loglik + jacobian + (prior.logpdf(mean, precision) if isinstance(prior, NormalWishart) else -power / 2)


class _VectorTarget(Target):
    is_precise, has_plain_coordinates = True, False

    def __init__(self, chart: Chart, density: LogDensity, modes: list[Mode], rows: int) -> None:
        self.chart, self._density, self._modes, self.cost = chart, density, modes, rows * chart.size

    def log_density(self, points: Array) -> Array:
        return self._density(points)

    def peaks(self) -> list[Mode]:
        return self._modes


class VectorPosterior(Numerical):
    """A vector's prior is multivariate, or univariate and for each entry. A matrix's is a Wishart."""

    def __init__(self, model: Any, prior: Any) -> None:
        super().__init__(model, prior)
        known = isinstance(model, MultivariateNormal | MultivariateT | Dirichlet | DirichletMultinomial)
        if not known or (model.given.get("covariance", "full") != "full" and model.holes != ("mean",)):
            raise TypeError(f"there is no posterior for {model!r:.200}; es.fit gives the mode")
        if prior is not None:
            raise ValueError(f"prior={prior!r} is not available for {model!r:.200}; give each parameter a proper prior")
        for name, stated in model.priors.items():
            vector = Family if name == "df" else Family | MultivariateNormal | MultivariateT
            if not isinstance(stated, Wishart if name in MATRICES else Family if name == "alpha" else vector):
                raise ValueError(f"{type(stated).__name__} cannot be the prior on {type(model).__name__}'s {name}")
        self._batches: list[BatchLoglik] = []
        self.width, self._rows = model.dim, 1
        # The root of the matrix against which one that is estimated is measured.
        self.anchor: Array | None = None
        self._centres = np.empty(0)
        self._scatters: dict[Pattern, Scatter] = {}

    @classmethod
    def after(cls, exact: Conjugate, matrix: Matrix) -> Posterior:
        """A multivariate Normal's exact posterior, and then rows that lack some entries."""
        found = cls(exact.model, None)
        found.prior, found.n, found.n_missing, found.width = exact.prior, exact.n, exact.n_missing, matrix.width
        found.effort = exact.effort
        if found._chart.size > _MOST_COORDINATES:
            raise too_many_gaps(f"{_MOST_COORDINATES} parameters, which is a mean and a covariance of six columns")
        found._scatters = {} if exact.statistics is None else {(): exact.statistics}
        return found._with(matrix)

    def _prior(self, name: str) -> Any:
        """None for a hole that `prior=` covers."""
        stated, allowed = self.model.given[name], self.model.spelling.constraints[name]
        return cut_prior(stated, Constraint(allowed.low), name) if isinstance(stated, Family) else stated

    def _hole(self, name: str) -> Constraint | Transform:
        if name in MATRICES:
            return _DiagonalFirst(np.eye(self.width) if self.anchor is None else self.anchor)
        allowed = prior.constraint if isinstance(prior := self._prior(name), Prior) else real
        return allowed if name == "df" else Entries(allowed, self.width)

    @property
    def _chart(self) -> Chart:
        return Chart({name: self._hole(name) for name in self.model.holes})

    def _values(self, points: Array) -> dict[str, Array]:
        chart = self._chart
        return chart.values(within_floats(chart, points).T)

    def _log_density(self, points: Array) -> Array:
        chart, priors = self._chart, {name: self._prior(name) for name in self.model.holes}

        def of_slice(points: Array) -> Array:
            values = chart.values((kept := within_floats(chart, points)).T)
            logs = [prior.logpdf(values[name]) for name, prior in priors.items() if prior is not None]
            total = chart.log_jacobian(kept.T) + sum(own.sum(axis=1) if own.ndim > 1 else own for own in logs)
            total = total + sum(loglik(self.model.held | values) for loglik in self._batches)
            return np.where((kept != points).any(axis=1) | (total == np.inf), np.nan, total)

        return in_slices(of_slice, points, self._rows * self.width, _MOST_ENTRIES)

    def _start(self, name: str, guesses: dict[str, Array]) -> Array:
        """A row for the prior's typical value, and one for each guess."""
        size = Chart({name: self._hole(name)}).size
        if name in MATRICES:
            return np.zeros((1, size))
        if (prior := self._prior(name)) is None:
            return np.vstack([getattr(self.prior, "mean", guesses[name]), guesses[name]])
        elliptical = isinstance(prior, MultivariateNormal | MultivariateT)
        typical = prior.centre if elliptical else np.full(size, prior.quantile(0.5))
        values = np.vstack([typical, *guesses.get(name, ())])
        return np.nan_to_num(getattr(prior, "constraint", real).to_real(values), posinf=0, neginf=0)

    def _typical_matrix(self, name: str, guesses: dict[str, Array]) -> Array:
        if isinstance(self.prior, NormalWishart):
            precision = self.prior.marginal("precision").mean
            return precision if name == "precision" else precision_of(precision)
        if (prior := self._prior(name)) is None:
            return guesses[name]
        return prior.mode if isinstance(prior, InverseWishart) else prior.mean

    def _integrate(self, guesses: dict[str, Array]) -> None:
        if self._chart.size > _MOST_COORDINATES:
            raise ValueError(f"a numerical posterior has at most {_MOST_COORDINATES} parameters; use a conjugate prior")
        parts = [self._start(name, guesses) for name in self.model.holes]
        starts = np.hstack([np.resize(part, (max(map(len, parts)), part.shape[1])) for part in parts])

        def height(unit: Array) -> float:
            self.anchor = unit
            return np.fmax(self._log_density(starts), -np.inf).max()

        # A matrix is measured against the likeliest of the prior's, the batch's, and the one that served before.
        for name in set(self.model.holes) & set(MATRICES):
            typical = self._typical_matrix(name, guesses)
            units = [np.linalg.cholesky(matrix) for matrix in (typical, guesses.get(name, typical))]
            self.anchor = max([*units, units[0] if self.anchor is None else self.anchor], key=height)
        modes = self._checked(find_modes(self._log_density, starts))
        self._integrated(_VectorTarget(self._chart, self._log_density, modes, self._rows))
        self.params = self.marginals()

    def marginals(self) -> dict[str, Drawn]:
        return {name: Drawn(draws, self.rule.weights) for name, draws in self._values(self.rule.points).items()}

    def _integrate_prior(self) -> None:
        if not self.width:
            raise DataError("the data has no complete row, and the model does not say how many columns there are")
        self._integrate({})

    def _absorb(self, data: Any, options: dict[str, Any]) -> Posterior:
        return self._with(read_matrix(data, only_weights(self.model, options), self.model.names, self.width))

    def _with(self, matrix: Matrix) -> Posterior:
        found = copy.copy(self)
        found.__dict__.pop("predictive", None)
        found.model, found.width = self.model.replace(names=matrix.names), matrix.width
        found._rows = max(self._rows, len(matrix) if isinstance(self.model, MultivariateT) else min(len(matrix), 100))
        if isinstance(self.model, MultivariateNormal | MultivariateT):
            guesses = found._add_elliptical(matrix)
        else:
            loglik, n = composition_loglik(self.model, matrix)
            found._batches, found.n, guesses = [*self._batches, loglik], self.n + n, {}
            found.n_missing += rows_left_out(matrix, np.any)
        found._integrate(guesses)
        return found

    def _add_elliptical(self, matrix: Matrix) -> dict[str, Array]:
        """Take in a batch, and guess at the parameters."""
        self._scatters = merged(self._scatters, batch := pattern_scatters(matrix), Scatter.merge)
        self.n += sum(scatter.n for scatter in batch.values())
        self.n_missing += rows_left_out(matrix, np.all)
        guesses = rough_values(rough_estimate(self._scatters))
        if isinstance(self.model, MultivariateNormal):
            self._batches = [partial(_of_scatters, self._scatters, self.prior)]
            return guesses
        rows = matrix.copy().block(slice(None))
        self._batches = [*self._batches, partial(student_rows_loglik, dict(by_pattern(rows)))]
        # A t can have a peak at each cluster of rows.
        some = rows.columns.T[:: len(matrix) // _MOST_STARTS + 1]
        earlier = self._centres.reshape(-1, matrix.width)
        self._centres = np.r_[earlier, guesses["mean"], np.where(np.isnan(some), guesses["mean"], some)]
        return guesses | {"loc": self._centres}

    def _predictive(self, model: Any) -> JointMixture:
        draws = self._spread(_MEMBERS)
        members = [model.filled({name: v[i].copy() for name, v in draws.items()}) for i in range(_MEMBERS)]
        return JointMixture.of_components(members, np.full(_MEMBERS, 1 / _MEMBERS))
