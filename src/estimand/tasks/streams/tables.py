"""A stream's memory of tables."""

from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from estimand.data.coreset import LARGEST, Coreset
from estimand.data.matrix import Matrix, Names, with_names
from estimand.data.reading import read_matrix
from estimand.data.rows import Rows
from estimand.data.sample import Sample
from estimand.data.scatter import Scatter
from estimand.data.sketch import tabulate
from estimand.data.tables import as_table
from estimand.data.tallies import Tallies, count_tallies, log_share_sums
from estimand.data.weights import FrequencyWeights, optional_weights
from estimand.engine.checks import check_support
from estimand.engine.likelihood import Problem
from estimand.errors import DataError
from estimand.families.categorical import Categorical
from estimand.families.family import Family
from estimand.families.mixture import JointMixture
from estimand.families.multivariate.columns import is_by_column
from estimand.families.multivariate.compositions import Dirichlet, DirichletMultinomial, Multinomial
from estimand.families.multivariate.normal import MultivariateNormal
from estimand.families.multivariate.student import MultivariateT
from estimand.methods.incomplete_rows import lacking_rule
from estimand.methods.vectors.batches import condensed_rows, scatter_rows
from estimand.methods.vectors.compositions import composition_fit
from estimand.methods.vectors.coreset import fit_coreset, widening
from estimand.methods.vectors.dirichlet import HUGE_COUNT, solve_counts, solve_dirichlet
from estimand.methods.vectors.fit import by_method
from estimand.numerics.types import Array
from estimand.tasks.streams.labels import LabelMemory
from estimand.tasks.streams.memory import Memory, State, nothing

_ELLIPTICAL = MultivariateNormal | MultivariateT


class TableMemory(Memory):
    """Of rows of numbers. The first batch settles the columns."""

    def __init__(self, model: Any, names: Names = None, width: int | None = None) -> None:
        self.model, self.names = model, names or getattr(model, "names", None)
        self.width: Any = width or getattr(model, "dim", None)
        self._parts = getattr(model, "components", [model])
        self._lacking = lacking_rule(model)

    @property
    def columns(self) -> Any:
        return [self.names and list(self.names), self.width]

    def with_columns(self, columns: Any) -> Memory:
        return type(self)(self.model, columns[0] and tuple(columns[0]), columns[1])

    def is_one_row(self, data: Any) -> bool:
        if isinstance(data, Mapping):
            return bool(data) and super().is_one_row(next(iter(data.values())))
        if isinstance(data, list | tuple):
            return bool(data) and super().is_one_row(data[0])
        return getattr(data, "ndim", 2) == 1 and getattr(data.dtype, "names", None) is None

    def read(self, data: Any, weights: Any) -> tuple[Memory, Rows]:
        values, names = as_table(data, self.names)
        if not values.size:
            return self, Rows(np.empty((self.width or 0, 0)))
        matrix = read_matrix(np.atleast_2d(values), None, None, self.width)
        settled = self if self.width and (self.names or not names) else type(self)(self.model, names, matrix.width)
        return settled, Rows(matrix.values.T, weights=optional_weights(weights, len(matrix)))

    def missing(self, rows: Rows) -> Array:
        return self._lacking(np.isnan(rows.x), axis=0) | np.isnan(rows.frequencies)

    def _n_missing(self, rows: Rows) -> int:
        return int(np.count_nonzero(self.missing(rows) & (rows.frequencies != 0)))

    def _summarise(self, matrix: Matrix) -> State:
        raise NotImplementedError

    def summarise(self, rows: Rows) -> State:
        weights = None if rows.weights is None else np.nan_to_num(rows.weights)
        suspect = not len(rows) or weights is not None or np.isnan(rows.x[:, 0]).any()
        if suspect and np.all(self.missing(rows) | (rows.frequencies == 0)):
            return nothing(self._n_missing(rows))
        state = self._summarise(Matrix(rows.x.T, weights, self.names))
        return state | {"missing": 0 if weights is None and state["n"] == len(rows) else self._n_missing(rows)}

    def agreed_with(self, other: Any) -> Memory:
        super().agreed_with(other)
        if self.width and other.width and (self.width, self.names) != (other.width, other.names):
            raise ValueError("streams merge only if they have the same columns, in the same order")
        return self if self.width else other

    def _placeholder(self, state: State) -> Matrix:
        """A table with the right columns and weight, for a fitter that is given its statistics."""
        return Matrix(np.zeros((1, self.width)), np.array([state["n"]]), self.names)

    @np.errstate(all="ignore")
    def fit(self, state: State, **options: Any) -> Any:
        found = self._fit(state)
        found.forget_rows()
        return found

    def _fit(self, state: State) -> Any:
        return super().fit(state)


def _forgotten() -> NoReturn:
    raise DataError("this needs rows, and the stream has forgotten them; make it with sketch=True")


class NormalMemory(TableMemory):
    """The scatter of the complete rows, and for each pattern of gaps, rows that have the same statistics."""

    sums = ("complete", "products", "weights")

    def check(self, rows: Rows) -> None:
        matrix = Matrix(rows.x.T, None, self.names)
        block = matrix.block(slice(None))
        matrix.refuse(block, np.abs(block.columns) > LARGEST, f"a stream takes finite values up to {LARGEST:g}")

    def _summarise(self, matrix: Matrix) -> State:
        scatter, gapped = matrix.scatter(self.model.covariance != "full"), np.zeros(0, int)
        if matrix.has_gaps:
            lacking = np.isnan(matrix.values).sum(axis=1)
            gapped = np.flatnonzero((lacking > 0) & (lacking < self.width) & (matrix.frequencies > 0))
        state = _with_gaps(scatter, matrix.take(gapped), len(gapped) > 0)
        return state | {"n": float(scatter.n + state["weights"].sum())}

    @staticmethod
    def _scatter(state: State) -> Scatter:
        return Scatter(state["complete"], state["origin"], state["shift"], state["products"])

    def _merge(self, a: State, b: State) -> State:
        gapped = Matrix(np.c_[a["x"], b["x"]].T, np.r_[a["weights"], b["weights"]])
        # Only as they double, since rows whose patterns are all rare get no fewer.
        is_due = len(gapped).bit_length() > max(len(a["weights"]), len(b["weights"])).bit_length()
        return _with_gaps(self._scatter(a).merge(self._scatter(b)), gapped, is_due)

    def holds_rows(self, state: State) -> bool:
        return len(state["weights"]) > 0

    def fit(self, state: State, **options: Any) -> Any:
        found: Any = by_method(super().fit(state), options.get("method") or "mle")
        found.plot = found.dist.plot  # there are no rows to draw
        return found

    def arguments(self, state: State) -> tuple[Any, dict[str, Any]]:
        complete = [scatter_rows(self._scatter(state), np.zeros(self.width))] if state["complete"] else []
        rows, weights = map(np.concatenate, zip(*complete, (state["x"].T, state["weights"]), strict=True))
        return with_names(rows, self.names), {"weights": FrequencyWeights(weights)}


def _with_gaps(scatter: Scatter, gapped: Matrix, condense: bool) -> State:
    gapped = condensed_rows(gapped, np.zeros(gapped.width)) if condense else gapped
    return scatter._asdict() | {
        "complete": scatter.n,
        "x": gapped.values.T.astype(float),
        "weights": gapped.frequencies,
    }


class SharesMemory(TableMemory):
    sums = ("logs",)

    def _summarise(self, matrix: Matrix) -> State:
        n, logs = log_share_sums(matrix)
        return {"n": n, "logs": logs}

    def _merge(self, a: State, b: State) -> State:
        return {"logs": a["logs"] + b["logs"]}

    def arguments(self, state: State) -> NoReturn:
        _forgotten()

    def _fit(self, state: State) -> Any:
        matrix = self._placeholder(state)
        return composition_fit(self.model, matrix, solve_dirichlet(self.model, matrix, state["n"], state["logs"]))


class CountsMemory(TableMemory):
    """It grows with the number of distinct counts."""

    sums = ("sums", "weights", "total_weights")

    def _summarise(self, matrix: Matrix) -> State:
        tallies = count_tallies(matrix, self.model.n)
        if tallies.totals.max() >= HUGE_COUNT:
            raise DataError(f"a stream takes rows that add up to less than {HUGE_COUNT:g}; use es.fit")
        return {"n": tallies.n, **tallies._asdict()}

    def _merge(self, a: State, b: State) -> State:
        both = Tallies(*(np.r_[a[name], b[name]] for name in Tallies._fields))
        cells, weights = tabulate(both.columns + 1j * both.counts, both.weights)
        totals = tabulate(both.totals, both.total_weights)
        return Tallies(a["sums"] + b["sums"], cells.real.astype(int), cells.imag.copy(), weights, *totals)._asdict()

    def holds_rows(self, state: State) -> bool:
        return True

    def _fit(self, state: State) -> Any:
        matrix = self._placeholder(state)
        return composition_fit(self.model, matrix, solve_counts(self.model, matrix, self._tallies(state)))

    @staticmethod
    def _tallies(state: State) -> Tallies:
        return Tallies(*(state[name] for name in Tallies._fields))

    def posterior(self, state: State, prior: Any) -> Any:
        from estimand.bayes.shares import Counts, DirichletPosterior

        if not DirichletPosterior.suits(self.model, prior):
            _forgotten()
        model, tallies = self.model.replace(names=self.names), self._tallies(state)
        counts = Counts(tallies.n, dict(enumerate(tallies.sums.tolist())), tallies.log_arrangements)
        return DirichletPosterior(model, prior).with_summary(model, counts, 0)


class RowsMemory(TableMemory):
    """Keeps the rows until they are many, and from then on a coreset of them."""

    sketched, sums = True, ("weights",)

    def check(self, rows: Rows) -> None:
        part = MultivariateNormal() if isinstance(self._parts[0], _ELLIPTICAL) else self._parts[0]
        if isinstance(part, Family):
            for column in rows.x[~np.isnan(rows.x).all(axis=1)]:
                check_support(Problem(part, Sample(Rows(column)), summarised=False))
        else:
            table_memory(part).with_columns(self.columns).check(rows)

    def _summarise(self, matrix: Matrix) -> State:
        self.check(rows := Rows(matrix.values.T, weights=matrix.frequencies))
        usable = rows.take(np.flatnonzero(~self.missing(rows) & (rows.frequencies > 0)))
        return Coreset.of(usable)._asdict() | {"n": float(usable.frequencies.sum())}

    def _merge(self, a: State, b: State) -> State:
        return _coreset(a).merge(_coreset(b))._asdict()

    def arguments(self, state: State) -> tuple[Any, dict[str, Any]]:
        return with_names(state["x"].T, self.names), {"weights": FrequencyWeights(state["weights"])}

    def as_rows(self, state: State) -> Matrix:
        return Matrix(state["x"].T, state["weights"], self.names)

    def is_approximate(self, state: State) -> bool:
        return state["thinned"]

    def fit(self, state: State, **options: Any) -> Any:
        if state["thinned"] and isinstance(getattr(self.model, "k", None), tuple):
            chosen = Memory.fit(self, _downweighted(state, _coreset(state).sampling_effect), **options)
            options.pop("criterion", None)
            found = RowsMemory(chosen.model, self.names, self.width).fit(state, **options)
            found.ranking = chosen.ranking
            found.notes.append(chosen.notes[-1])
            return found
        return fit_coreset(self.model, _coreset(state), self.names, **options)

    def posterior(self, state: State, prior: Any) -> Any:
        factor = widening(_coreset(state), Memory.fit(self, state), self.names) if state["thinned"] else 1.0
        found = super().posterior(_downweighted(state, factor), prior)
        found.n *= factor
        return found

    def select(self, state: State, **options: Any) -> Any:
        return super().select(_downweighted(state, _coreset(state).sampling_effect), **options)


def _coreset(state: State) -> Coreset:
    return Coreset(state["x"], state["weights"], state["thinned"])


def _downweighted(state: State, factor: float) -> State:
    return state | {"weights": state["weights"] / factor}


def table_memory(model: Any, sketch: bool | None = None, has_prior: bool = False) -> Memory:
    if isinstance(model, Categorical):
        if sketch is False:
            raise ValueError("the counts of labels are their own sketch, so it cannot be left out")
        return LabelMemory(model)
    if is_by_column(model) or not isinstance(
        model, JointMixture | Dirichlet | Multinomial | DirichletMultinomial | _ELLIPTICAL
    ):
        raise TypeError(f"{type(model).__name__} needs its rows, so it cannot be streamed; use es.fit")
    is_conjugate = isinstance(model, MultivariateNormal | Multinomial)
    if sketch or isinstance(model, JointMixture | MultivariateT) or (has_prior and not is_conjugate):
        if sketch is False:
            raise ValueError(f"a stream of {model!r} needs its sketch")
        return RowsMemory(model)
    if isinstance(model, MultivariateNormal):
        return NormalMemory(model)
    return SharesMemory(model) if isinstance(model, Dirichlet) else CountsMemory(model)
