"""`OnlineRegression`: a generalised linear model by stochastic approximation."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from estimand.data.columns import per_row, refuse_first
from estimand.data.design import from_matrix
from estimand.data.frames import is_frame
from estimand.data.rows import Rows
from estimand.errors import DataError, EstimationError
from estimand.families.base import Distribution
from estimand.families.binomial import Bernoulli
from estimand.families.counts import NegativeBinomial, Poisson
from estimand.families.gamma import Gamma
from estimand.families.inverse_gaussian import InverseGaussian
from estimand.families.normal import Normal
from estimand.inference.fit import as_model
from estimand.inference.result import Heading, Part, Result, count
from estimand.inference.streams.schedule import Schedule
from estimand.inference.streams.stepper import Approximation, Stepper, Track
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.newton import Taylor, covariance, maximise
from estimand.numerics.types import Array
from estimand.regression.formula import Formula
from estimand.regression.glm import exponential
from estimand.regression.inputs import _check_support
from estimand.regression.model import Model, Response
from estimand.regression.regress import regress

_FIRST_ROWS, _FIRST_PER_COEFFICIENT = 1000, 50


class _Columns:
    """Reads a batch as a matrix of response, offset and design. The first batch settles the design's columns."""

    def __init__(self, formula: str | None, context: Mapping[str, Any] | None) -> None:
        self.formula = None if formula is None else Formula(formula, context)
        self.names: list[str] | None = None

    def design(self, data: Any, response: bool) -> tuple[Array, Any, Any]:
        """The design with a row for each column and NaN for what is missing, the offset and the response."""
        missing: Any
        if self.formula is None:
            is_one_row = self.names is not None and len(self.names) > 2 and not is_frame(data) and np.ndim(data) == 1
            design, missing, offset, y = from_matrix([data] if is_one_row else data, True), False, None, None
        else:
            reading = self.formula.read(data, response=response)
            design = reading.learn() if self.names is None else reading.design(~reading.missing)
            missing, offset, y = reading.missing, reading.offset, reading.response
        if self.names not in (None, names := list(design.shown_names)):
            raise DataError(f"this batch has the columns {names!s:.200}, but the first had {self.names!s:.200}")
        self.names = names
        return design.to_array().T, np.where(missing, np.nan, np.zeros(len(design)) if offset is None else offset), y


@dataclass(frozen=True, repr=False)
class RegressionApproximation(Approximation):
    """`params` holds the coefficients, as `coef` does."""

    dispersion: float = 1.0
    _columns: Any = None
    _link: Any = None

    @property
    def coef(self) -> dict[str, float]:
        return self.params

    def predict(self, new: Any) -> Array:
        """The mean response of each new row."""
        design, offset, _ = self._columns.design(new, response=False)
        return self._link.inverse(np.array(list(self.params.values())) @ design + offset)


class OnlineRegression(Stepper, Result):
    """Moves a GLM's coefficients towards each batch of rows, and forgets them. The steps are those of `RobbinsMonro`.

    Args:
        formula: As for `regress`. The first batch settles the levels of factors, and transforms such as `scale`.
            Without a formula, batches are `X` and `y`, and an intercept is added.
        family: Normal (the default), Bernoulli, Poisson, Gamma, InverseGaussian, or NegativeBinomial with its size.
    """

    def __init__(
        self,
        formula: str | None = None,
        family: Distribution | type[Distribution] | None = None,
        *,
        link: str | None = None,
        scale: float = 1.0,
        power: float = 1.0,
        delay: float = 0.0,
        average: bool | None = None,
        context: Mapping[str, Any] | None = None,
    ) -> None:
        self.family, self._link = as_model(family or Normal), link
        self._model = model = Model.of(self.family, link)
        is_glm = type(self.family) in (Normal, Bernoulli, Poisson, Gamma, InverseGaussian) or (
            type(self.family) is NegativeBinomial and "size" in model.held
        )
        if not (is_glm and model.form.is_glm):
            raise TypeError(
                f"{self.family!r} cannot be streamed; the families are Normal, Bernoulli, Poisson, Gamma, "
                "InverseGaussian, and NegativeBinomial with its size given"
            )
        self._kernel = exponential(type(self.family), model.form.link, model.held.get("size", 0.0))
        self._columns = _Columns(formula, context)
        self._begin(Schedule(scale, power, delay), average)

    @property
    def _first_rows(self) -> int:  # type: ignore[override]
        return max(_FIRST_ROWS, _FIRST_PER_COEFFICIENT * len(self._columns.names or ()))

    @property
    def _largest_step(self) -> float:  # type: ignore[override]
        return 1.0 if self._schedule.power == 0 else 1 / self._first_rows

    @np.errstate(all="ignore")
    def update(self, data: Any = None, *, X: Any = None, y: Any = None) -> Self:
        """Take a frame or a dict for the formula, or `X` and `y`. A bad row rejects its batch."""
        if (self._columns.formula is None) != (data is None) or (data is None) == (X is None or y is None):
            raise TypeError("update takes a frame if the stream has a formula, and otherwise X= and y=")
        columns = self._columns if self._columns.names else deepcopy(self._columns)
        one_row = data is None and np.ndim(y) == 0 and not is_frame(X)
        design, offset, response = columns.design(
            np.reshape(X, (1, -1)) if one_row else X if data is None else data, True
        )
        if data is not None and response is None:
            raise TypeError("the formula needs the response on the left of its ~")
        response = per_row(y if data is None else response, len(offset), "the response")
        table = np.vstack([response, offset, design])
        missing = np.isnan(table).any(axis=0) if not np.isfinite(table.sum()) else np.zeros(len(offset), bool)
        if not np.isfinite(table.sum()):
            infinite = np.isinf(table).any(axis=0) & ~missing
            refuse_first(infinite, response, "row {row} has an infinite value; correct or remove that row")
        if not missing.all():
            _check_support(type(self.family), table[0], None, None, ~missing if missing.any() else None)
        before, self._columns = self._columns, columns
        try:
            with one_blas_thread():
                self._advance(Rows(table[:, ~missing] if missing.any() else table))
        except BaseException:
            self._columns = before
            raise
        self._n_missing += int(missing.sum())
        return self

    def _first_estimate(self, y: Array, offset: Array, design: Array) -> tuple[Array, Array]:
        """The coefficients of the first rows, and a change of basis in which their columns are orthonormal."""
        names = self._columns.names
        assert names is not None
        named = dict(zip(names, design, strict=True))
        found = regress(X=named, y=y, family=self.family, link=self._link, offset=offset, intercept=False)
        coef = np.array([found.coef.get(name, np.nan) for name in names])
        if not np.isfinite(coef).all():
            raise EstimationError(
                f"the rows so far do not tell {names[np.isfinite(coef).argmin()]} from the other columns"
            )
        root = np.linalg.qr(design.T / np.sqrt(len(y)), mode="r")
        return root @ coef, np.linalg.inv(root)

    def _step(self, track: Track, rows: Rows, kept: float, weights: Array) -> Track:
        """The implicit step: the rows' log-likelihood, plus the quadratic that stands for the past."""
        y, offset, design = rows.x[0], rows.x[1], rows.x[2:]
        if track.seen:
            start, (basis, past, pearson) = track.point, track.extra
        else:
            (start, basis), past, pearson = self._first_estimate(y, offset, design), 0.0, 0.0
        design, slopes, past = basis.T @ design, self._kernel.bind(Response(y), "expected"), kept * past + 0 * basis
        latest: list[Any] = []

        def objective(point: Array) -> Taylor:
            loss, score, information = slopes([point @ design + offset])
            pull, curvature = past @ (point - start), (design * (information * weights)) @ design.T + past
            latest[:] = curvature, weights @ np.nan_to_num(score * score / information)
            value = -(weights @ loss) - pull @ (point - start) / 2
            return value / unit, (design @ (score * weights) - pull) / unit, -curvature / unit

        # In these units, the search's tolerance is a small share of a standard error.
        unit = 1.0
        if self._model.dispersion is None or type(self.family) is Normal:
            objective(start)
            unit = max(kept * pearson + latest[1], 1e-20 * float(start @ latest[0] @ start)) or 1.0
        unit *= weights[-1]
        top = maximise(objective, start, size=1 / weights[-1], tolerance=1e-4, polishing=True)
        if not top.converged:
            raise EstimationError("the step towards the latest rows did not converge")
        # The past's own residuals grow as the estimate moves away from it.
        pearson = kept * pearson + latest[1] + (top.point - start) @ past @ (top.point - start)
        return track.moved(top.point, kept, weights, [basis, latest[0], pearson])

    @property
    def n(self) -> int:
        return self._count

    def fit(self) -> RegressionApproximation:
        """The estimate from the rows so far."""
        with one_blas_thread():
            track, point, variance = self._latest()
        (basis, information, pearson), names = track.extra, self._columns.names or []
        dispersion = self._model.dispersion or float(pearson / max(1 - len(names) * track.noise.last, 1e-9))
        cov = basis @ covariance(-information) @ basis.T * (variance * dispersion)
        coef, stderr = (dict(zip(names, v.tolist(), strict=True)) for v in (basis @ point, np.sqrt(cov.diagonal())))
        title = f"{type(self.family).__name__} regression by stochastic approximation"
        return RegressionApproximation(
            title,
            coef,
            track.seen,
            self._n_missing,
            None,
            stderr,
            cov,
            dispersion,
            self._columns,
            self._model.form.link,
        )

    def state(self) -> dict[str, Any]:
        """All that the stream knows, with what its formula has learnt. `from_state` resumes from it."""
        columns = {"formula": self._columns.formula, "names": self._columns.names}
        return {"family": self.family, "link": self._link, **deepcopy(columns), **self._progress()}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "OnlineRegression":
        stream = cls(None, state["family"], link=state["link"], **state["options"])
        stream._columns.formula, stream._columns.names = state["formula"], state["names"]
        stream._resume(state)
        return stream

    def __reduce__(self) -> tuple[Any, ...]:
        return OnlineRegression.from_state, (self.state(),)

    def _parts(self) -> list[Part]:
        return [Heading(f"A stream of {count(self.n)} observations, for {type(self.family).__name__} regression")]
