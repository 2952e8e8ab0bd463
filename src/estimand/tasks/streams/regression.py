"""`OnlineRegression`: a generalised linear model by stochastic approximation."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from estimand.data.arguments import Arguments
from estimand.data.columns import per_row, refuse_first
from estimand.data.design import Design, from_matrix
from estimand.data.frames import is_frame
from estimand.data.rows import Rows
from estimand.data.weights import is_sampled
from estimand.errors import DataError, EstimationError
from estimand.families.base import Distribution
from estimand.families.normal import Normal
from estimand.methods.fit import as_model
from estimand.methods.formulas.formula import Formula
from estimand.methods.regression.inputs import option_column
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.regress import checked_options
from estimand.methods.regression.response import Response, check_values, product
from estimand.methods.regression.solve import solve
from estimand.numerics.blas_threads import one_blas_thread
from estimand.numerics.blocks import Explicit, ones
from estimand.numerics.floats import quiet
from estimand.numerics.newton import covariance, maximise
from estimand.numerics.solution import Taylor
from estimand.numerics.types import Array
from estimand.results.result import Heading, Part, Result, count
from estimand.tasks.streams.schedule import Noise, Schedule
from estimand.tasks.streams.stepper import Approximation, Stepper, Track

_FIRST_ROWS, _FIRST_PER_COEFFICIENT = 1000, 50


def _refuse(others: Mapping[str, Any]) -> None:
    if others:
        raise TypeError(
            f"{min(others)}= is not for this call. A stream is one GLM of exact responses; es.regress takes by=, "
            "truncated=, resolution= and prior=, on es.scan and Dask too"
        )


class BatchReader:
    """Reads a batch as a matrix of response, offset and design. The first batch settles the design's columns."""

    def __init__(self, formula: str | None, context: Mapping[str, Any] | None) -> None:
        self.formula = None if formula is None else Formula(formula, context)
        if self.formula is not None:
            self.formula.refuse_penalised("an online regression")
        self.names: list[str] | None = None

    @property
    def definition(self) -> Any:
        """Functions in the context go by their names alone, since each process has its own copies."""
        if (formula := self.formula) is None:
            return None
        values = {name: callable(value) or np.asarray(value).tolist() for name, value in formula.context.items()}
        return formula.text, values

    @property
    def learnt(self) -> tuple[Any, ...]:
        return self.names, self.formula and (repr(sorted(self.formula.state.items())), repr(self.formula.codings))

    def design(self, data: Any, response: bool) -> tuple[Array, Any, Any]:
        """The design with a row for each column and NaN for what is missing, the offset and the response."""
        if self.formula is None:
            is_one_row = self.names is not None and len(self.names) > 2 and not is_frame(data) and np.ndim(data) == 1
            design, y = from_matrix([data] if is_one_row else data, True), None
            offset = np.zeros(len(design))
        else:
            reading = self.formula.read(data, response=response)
            design = reading.learn() if self.names is None else reading.design(~reading.missing)
            offset, y = (
                np.where(reading.missing, np.nan, 0.0 if reading.offset is None else reading.offset),
                reading.response,
            )
        if self.names not in (None, names := list(design.shown_names)):
            raise DataError(f"this batch has the columns {names!s:.200}, but the first had {self.names!s:.200}")
        self.names = names
        return design.to_array().T, offset, y


@dataclass(frozen=True, repr=False)
class RegressionApproximation(Approximation):
    """`params` holds the coefficients, as `coef` does."""

    dispersion: float = 1.0
    columns: Any = None
    link: Any = None

    @property
    def coef(self) -> dict[str, float]:
        return self.params

    def predict(self, new: Any, *, offset: Any = 0.0) -> Array:
        """The mean of each `new` row, or a Binomial's probability. `offset` is added to any in the formula."""
        design, own, _ = self.columns.design(new, response=False)
        offset = own + option_column(offset, new, len(own), "offset")
        return self.link.inverse(np.array(list(self.params.values())) @ design + offset)


def _pooled(first: Track, second: Track, dispersion: float | None) -> Track:
    """The peak of the two tracks' quadratics together, in the first one's basis."""
    seen, basis = first.seen + second.seen, first.extra[0]
    shares, change = np.array([first.seen, second.seen]) / seen, np.linalg.solve(second.extra[0], basis)
    points = first.point, np.linalg.solve(change, second.point)
    curvatures = shares[0] * first.extra[1], shares[1] * change.T @ second.extra[1] @ change
    point = points[0] + np.linalg.solve(sum(curvatures), curvatures[1] @ (points[1] - points[0]))
    pearson, counted = shares @ [first.extra[2:4], second.extra[2:4]]
    pearson += sum((point - own) @ matrix @ (point - own) for own, matrix in zip(points, curvatures, strict=True))
    extra = [basis, sum(curvatures), pearson, counted]
    if first.extra[4:] or second.extra[4:]:
        extra.append(shares[0] * _meat(first, dispersion) + shares[1] * change.T @ _meat(second, dispersion) @ change)
    return Track(seen, point, point, Noise(1 / seen), extra)


def _meat(track: Track, dispersion: float | None) -> Array:
    """The mean product of the rows' weighted scores. Rows from before any sampling weights count as the model says."""
    _, information, pearson, counted, *own = track.extra
    return own[0] if own else information * (dispersion * counted if dispersion else pearson)


class OnlineRegression(Stepper, Result):
    """Moves a GLM's coefficients towards each batch of rows, and forgets them. The steps are those of `RobbinsMonro`.

    Args:
        formula: As for `regress`. The first batch settles the levels of factors, and transforms such as `scale`.
            Without a formula, batches are `X` and `y`, and an intercept is added.
        family: Normal (the default), Bernoulli, Binomial, Poisson, Gamma, InverseGaussian, or NegativeBinomial with
            its size given.
        link: As for `regress`.
        scale: The step for row N is scale / (N + delay)^power. The defaults give every row the same weight.
        power: Below 1, old rows are forgotten, and at 0 the step is constant.
        delay: Shortens the first steps.
        average: Whether to report the average of the iterates, which by default it does if 0 < power < 1.
        keep_path: Whether to keep the steps for `path`. Beyond 2,000 of them, they are thinned evenly.
        context: Functions and constants for the formula to use, by name.
        **others: Refused, with advice.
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
        keep_path: bool = False,
        context: Mapping[str, Any] | None = None,
        **others: Any,
    ) -> None:
        _refuse(others)
        self.family, self._link = as_model(family or Normal), link
        self._model = model = RegressionModel.of(self.family, link)
        if not model.form.is_glm or model.form.known in model.form.constants:
            raise TypeError(
                f"{self.family!r} cannot be streamed, since its coefficients depend on other parameters that are "
                "estimated; the families are Normal, Bernoulli, Binomial, Poisson, Gamma, InverseGaussian, "
                "NegativeBinomial with its size given, and Tweedie with its power given. es.regress takes any family, "
                "on es.scan and Dask too"
            )
        if context is not None and formula is None:
            raise TypeError("context= is for formulas, and this stream has none")
        self._kernel = model.glm_kernel()
        self.columns = BatchReader(formula, context)
        self._begin(Schedule(scale, power, delay), average, keep_path)

    @property
    def _first_rows(self) -> int:  # type: ignore[override]
        return max(_FIRST_ROWS, _FIRST_PER_COEFFICIENT * len(self.columns.names or ()))

    # Whether any batch has had sampling weights.
    _sampling = False

    @property
    def _largest_step(self) -> float:  # type: ignore[override]
        return 1.0 if self._schedule.power == 0 else 1 / self._first_rows

    @quiet
    def update(
        self,
        data: Any = None,
        *,
        X: Any = None,
        y: Any = None,
        weights: Any = None,
        precision_weights: Any = None,
        offset: Any = None,
        trials: Any = None,
        **others: Any,
    ) -> Self:
        """Take a batch: `data` for the formula, or else `X` and `y`. A bad row rejects its batch.

        The other arguments are as for `regress`. The steps count rows, whatever their weights.
        """
        _refuse(others)
        if (self.columns.formula is None) != (data is None) or (data is None) == (X is None or y is None):
            raise TypeError("update takes a frame if the stream has a formula, and otherwise X= and y=")
        options = checked_options(self._model, weights, precision_weights, offset, trials)
        options = Arguments.read(data, options, X, y).options
        columns = self.columns if self.columns.names else deepcopy(self.columns)
        source = data if data is not None else X if np.ndim(y) or is_frame(X) else np.reshape(X, (1, -1))
        design, own_offset, response = columns.design(source, True)
        if data is not None and response is None:
            raise TypeError("the formula needs the response on the left of its ~")
        length = len(own_offset)
        found = {name: option_column(value, source, length, name) for name, value in options.items()}
        response, trials = per_row(y if data is None else response, length, "the response"), found.get("trials")
        frequency = found.get("weights", ones(length))
        weight: Any = product(frequency, found.get("precision_weights"), trials)
        table = np.vstack([response, own_offset + found.get("offset", 0.0), frequency, weight, design])
        missing = np.zeros(length, bool)
        if not abs(np.add.reduce(table, None)) < np.inf:
            missing = np.isnan(table).any(axis=0)
            infinite = np.isinf(table).any(axis=0) & ~missing
            refuse_first(infinite, response, "row {row} has an infinite value; correct or remove that row")
        used = ~missing & (weight > 0)
        if used.any():
            check_values(type(self.family), Response(table[0], trials=trials), None if used.all() else used)
        table[0] /= 1.0 if trials is None else trials
        before = self.columns, self._sampling
        self.columns, self._sampling = columns, self._sampling or is_sampled(options.get("weights"))
        try:
            self._advance(Rows(table if used.all() else table[:, used]))
        except BaseException:
            self.columns, self._sampling = before
            raise
        self._n_missing += int(missing.sum())
        return self

    def _first_estimate(self, rows: Response, design: Array) -> tuple[Array, Array]:
        """The coefficients of the first rows, and a change of basis in which their columns are orthonormal."""
        names = self.columns.names
        assert names is not None
        found = solve(self._model, [Design(names, len(rows.y), False, design.T)], rows, None)
        known = dict(zip(found.predictors.names, found.predictors.shown(found.point), strict=True))
        coef = np.array([known.get(name, np.nan) for name in names])
        if not np.isfinite(coef).all():
            raise EstimationError(
                f"the rows so far do not tell {names[np.isfinite(coef).argmin()]} from the other columns"
            )
        root = np.linalg.qr(design.T / np.sqrt(len(rows.y)), mode="r")
        return root @ coef, np.linalg.inv(root)

    @one_blas_thread()
    def _step(self, track: Track, rows: Rows, kept: float, weights: Array) -> Track:
        """The implicit step: the rows' log-likelihood, plus the quadratic that stands for the past."""
        (y, offset, frequency, weight), design = rows.x[:4], rows.x[4:]
        if track.seen:
            start, (basis, past, pearson, counted, *_) = track.point, track.extra
        else:
            sampling = frequency if self._sampling else None
            first = Response(y, offset=offset, frequency=frequency, weight=weight, sampling=sampling)
            (start, basis), past, pearson, counted = self._first_estimate(first, design), 0.0, 0.0, 0.0
        counted, shares = kept * counted + weights @ frequency, weights * weight
        design, slopes, past = basis.T @ design, self._kernel.bind(Response(y), "expected"), kept * past + 0 * basis
        latest: list[Any] = []

        def objective(point: Array) -> Taylor:
            loss, score, information = slopes([point @ design + offset])
            pull, curvature = past @ (point - start), Explicit(design).gram(information * shares) + past
            latest[:] = curvature, shares @ (score * score / (information + 1e-300))
            value = -(shares @ loss) - pull @ (point - start) / 2
            return value / unit, (design @ (score * shares) - pull) / unit, -curvature / unit

        # In these units, the search's tolerance is a small share of a standard error.
        unit = counted if self._sampling else 1.0
        if self._model.dispersion is None or self._kernel.is_squares:
            objective(start)
            unit = max(kept * pearson + latest[1], 1e-20 * float(start @ latest[0] @ start)) or 1.0
        unit *= weights[-1]
        top = maximise(objective, start, size=1 / weights[-1], tolerance=1e-4, polishing=True)
        if not top.converged:
            raise EstimationError("the step towards the latest rows did not converge")
        # The past's own residuals grow as the estimate moves away from it.
        pearson = kept * pearson + latest[1] + (top.point - start) @ past @ (top.point - start)
        extra = [basis, latest[0], pearson, counted]
        if self._sampling:
            scores = slopes([top.point @ design + offset])[1] * weight
            before = kept * _meat(track, self._model.dispersion) if track.seen else 0.0
            extra.append(before + Explicit(design).gram(scores * scores * weights))
        return track.moved(top.point, kept, weights, extra)

    def merge(self, other: "OnlineRegression") -> Self:
        """Take in the rows of `other`, a stream with the same model and the default steps, which is left as it was."""
        if not isinstance(other, OnlineRegression):
            raise TypeError(f"a regression stream merges with another, not with {type(other).__name__}")
        if any(stream._schedule != Schedule() or stream._average for stream in (self, other)):
            raise ValueError("steps other than the default depend on the order of the rows, so they cannot be merged")
        if repr(self.family) != repr(other.family) or self._model.form.link is not other._model.form.link:
            raise ValueError("only streams with the same family and link can be merged")
        if self.columns.definition != other.columns.definition:
            raise ValueError("only streams with the same formula and context can be merged")
        if self.columns.names is None:
            self.columns = deepcopy(other.columns)
        if other.columns.names is not None and self.columns.learnt != other.columns.learnt:
            raise DataError("the streams' columns differ, since their first batches settled other levels or transforms")
        if other._track.seen:
            self._track = (
                _pooled(self._track, other._track, self._model.dispersion) if self._track.seen else other._track
            )
        self._n_missing += other._n_missing
        self._sampling |= other._sampling
        if other._held is not None:
            self._advance(other._held)
        return self

    def _numbers(self, track: Track, point: Array) -> dict[str, float]:
        return dict(zip(self.columns.names or (), track.extra[0] @ point, strict=True))

    @property
    def n(self) -> int:
        return self._count

    def fit(self) -> RegressionApproximation:
        """The estimate from the rows so far."""
        track, point, variance = self._latest()
        (basis, information, pearson, counted, *meat), names = track.extra, self.columns.names or []
        spent, bread = len(names) * track.noise.last, basis @ covariance(-information)
        spare = counted * max(1 - spent, 1e-9) if meat else max(counted - spent, 1e-9)
        dispersion = self._model.dispersion or float(pearson / spare)
        cov = bread @ (meat[0] @ bread.T * (counted / spare) if meat else basis.T * dispersion) * variance
        coef, stderr = (dict(zip(names, v.tolist(), strict=True)) for v in (basis @ point, np.sqrt(cov.diagonal())))
        title = f"{type(self.family).__name__} regression by stochastic approximation"
        own = dispersion, self.columns, self._model.form.link
        return RegressionApproximation(title, coef, track.seen, self._n_missing, None, stderr, cov, *own)

    def state(self) -> dict[str, Any]:
        """All that the stream knows, with what its formula has learnt. `from_state` resumes from it."""
        columns = {"formula": self.columns.formula, "names": self.columns.names}
        return {
            "family": self.family,
            "link": self._link,
            "sampling": self._sampling,
            **deepcopy(columns),
            **self._progress(),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "OnlineRegression":
        stream = cls(None, state["family"], link=state["link"], **state["options"])
        stream.columns.formula, stream.columns.names = state["formula"], state["names"]
        stream._sampling = state.get("sampling", False)
        stream._resume(state)
        return stream

    def __reduce__(self) -> tuple[Any, ...]:
        return OnlineRegression.from_state, (self.state(),)

    def _parts(self) -> list[Part]:
        return [Heading(f"A stream of {count(self.n)} observations, for {type(self.family).__name__} regression")]
