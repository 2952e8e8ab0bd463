"""The fixed list of things that a file may name, and what their codecs share.

A codec is a module with `state(result, whole)`, which returns plain values by name, and `restore(state, supplied)`.
If the data can give a loaded result more, it has `with_rows(result, data, columns)` too. `whole` is false for a
result inside another, which should not start work of its own to be saved.
"""

import importlib
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from estimand.data.weights import like, values_of
from estimand.errors import DataError

# Each kind's class, under `estimand`, and its codec. A subclass is saved as the nearest of its bases that is listed.
_CODECS = {
    "fit": ("results.fit:Fit", "fits"),
    "categorical fit": ("methods.categorical:CategoricalFit", "categorical"),
    "density fit": ("methods.density.result:DensityFit", "densities"),
    "classifier": ("tasks.classify:Classifier", "classifiers"),
    "ranking": ("results.ranking:Ranking", "rankings"),
    "groups": ("tasks.groups.result:Groups", "groups"),
    "stream": ("tasks.streams.buffer:Buffered", "streams"),
    "regression stream": ("tasks.streams.regression:OnlineRegression", "streams"),
    "exact posterior": ("bayes.conjugate:Conjugate", "conjugates"),
    "numerical posterior": ("bayes.approximate:Numerical", "posteriors"),
    "regression": ("methods.regression.result:Regression", "regressions"),
    "curve": ("methods.curves.result:Curve", "curves"),
    "formula": ("methods.formulas.formula:Formula", "formulas"),
    "link": ("model.links:Link", "links"),
    "kriging": ("methods.kriging.result:Kriging", "kriging"),
}
STREAMS = ("stream", "regression stream")

# Classes that are rebuilt by handing their constructor the attributes of the same names.
RECORDS = {
    "estimate": "results.result:Estimate",
    "test": "results.result:Test",
    "goodness of fit": "results.simulated_tests:GoodnessOfFit",
    "verdict": "results.verdict:Verdict",
    "tail": "results.verdict:Tail",
    "study": "tasks.study:Study",
    "finding": "tasks.study:Finding",
    "weighting": "data.weights:Weighting",
    "range": "families.constraints:Constraint",
    "range towards a limit": "families.constraints:TowardsLimit",
    "line": "families.tabulated:Line",
    "members": "families.tabulated:Members",
    "tally": "bayes.rates:Tally",
    "counts": "bayes.shares:Counts",
    "centred": "data.statistics:Centred",
    "scatter": "data.matrix:Scatter",
    "approximation": "tasks.streams.stepper:Approximation",
    "regression approximation": "tasks.streams.regression:RegressionApproximation",
    "coefficient posterior": "methods.regression.linear:Posterior",
    "kriging inputs": "methods.kriging.inputs:Inputs",
    "kriging rows": "methods.kriging.sites:Rows",
    "kriging summary": "methods.kriging.sites:Summary",
    "leave-one-out": "methods.kriging.result:LeaveOneOut",
    "variogram": "methods.kriging.variogram:Variogram",
}

# Classes whose constructors would do their work again, with the attributes that are enough to use them.
PARTS = {
    "tabulated curve": ("families.tabulated:Curve", "line y logs slopes below above"),
    "grid": ("bayes.grid:Grid", "keys weights points coarse step _origin _shear _centres _widths _strides"),
    "weighted draws": ("bayes.importance:Importance", "points weights coarse"),
    "parameter space": ("bayes.target:Space", "ranges"),
    "regression columns": ("tasks.streams.regression:_Columns", "formula names"),
    "shrinkage": (
        "bayes.empirical:Shrinkage",
        "events sizes _labels n n_missing loglik at_limit notes prior posterior raw shrunk weight",
    ),
}

# Two fits of the same rows, by sketch or by search, agree within these: in log-likelihood, and in standard errors.
_SAME_LOGLIK, _SAME_ESTIMATE = 0.02, 0.2

_KINDS = {f"estimand.{place}": kind for kind, (place, _) in _CODECS.items()}
_RECORD_KINDS = {f"estimand.{place}": kind for kind, place in RECORDS.items()}
_RECORD_KINDS |= {f"estimand.{place}": kind for kind, (place, _) in PARTS.items()}


class NotSavedError(DataError, AttributeError):
    """A loaded result was asked for something that its file does not hold."""


def needs_data(what: str) -> NotSavedError:
    return NotSavedError(f"{what} needs the data, which a saved file does not hold; use es.load(path, data=...)")


def needs_code(what: str, how: str) -> NotSavedError:
    return NotSavedError(f"{what} is your own code, which a saved file does not hold; use es.load(path, model={how})")


def place_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def record_kind(value: Any) -> str | None:
    return _RECORD_KINDS.get(place_of(type(value)))


def codec_kind(value: Any) -> str | None:
    return next(filter(None, (_KINDS.get(place_of(base)) for base in type(value).__mro__)), None)


def codec(kind: str) -> Any:
    return importlib.import_module(f"estimand.report.saved.{_CODECS[kind][1]}")


def with_rows(result: Any, data: Any, columns: dict[str, Any]) -> Any:
    kind = codec_kind(result)
    if kind is None or not hasattr(codec(kind), "with_rows"):
        raise TypeError(f"a saved {type(result).__name__} is complete, so it takes no data=")
    if "weights" in columns and hasattr(result, "weighting"):
        # They are of the kind that was fitted. In format version 1, all weights are frequencies.
        columns = columns | {"weights": like(result.weighting, values_of(columns["weights"]))}
    return codec(kind).with_rows(result, data, columns)


def attributes(result: Any, *names: str) -> dict[str, Any]:
    """Some attributes, under their names without a leading underscore."""
    return {name.lstrip("_"): getattr(result, name) for name in names}


def rebuilt(cls: Any, state: Mapping[str, Any], *names: str) -> Any:
    """An instance with the attributes that `attributes` took, for a class whose constructor wants the rows."""
    result = object.__new__(cls)
    for name in names:
        setattr(result, name, state[name.lstrip("_")])
    return result


def as_arrays(data: Any, columns: Mapping[str, Any]) -> dict[str, Any]:
    if "y" in columns:
        return {"X": data, "y": columns["y"]}
    if not (isinstance(data, tuple) and len(data) == 2):
        raise TypeError("this was fitted to arrays, so es.load takes data=(X, y)")
    return {"X": data[0], "y": data[1]}


def _other_data(difference: str) -> DataError:
    return DataError(f"this is not the data that was fitted: {difference}; pass any weights= or other columns too")


def check_same_size(saved: Any, found: Any) -> None:
    if not math.isclose(found.n, saved.n, rel_tol=1e-9):
        raise _other_data(f"it has {found.n:,.12g} observations, not {saved.n:,.12g}")


def check_same_data(saved: Any, found: Any) -> None:
    """Refuse a refit whose size or log-likelihood shows that it is of other data."""
    check_same_size(saved, found)
    if not math.isclose(found.loglik, saved.loglik, rel_tol=1e-12, abs_tol=_SAME_LOGLIK):
        raise _other_data(f"its log-likelihood is {found.loglik:.10g}, not {saved.loglik:.10g}")


def check_same_estimates(saved: Mapping[str, Any], found: Mapping[str, Any], errors: Mapping[str, Any]) -> None:
    """Data that is shifted or mirrored has the same log-likelihood, and other estimates."""
    for name, error in errors.items():
        if np.any(np.abs(found.get(name, np.inf) - saved[name]) > _SAME_ESTIMATE * error + 1e-9 * np.abs(saved[name])):
            raise _other_data(f"it gives another estimate of {name}")


class Supplied:
    """The caller's own code, from `model=`. Codecs take what they need, and what none takes is an error."""

    def __init__(self, model: Any) -> None:
        self._items = [] if model is None else list(model) if isinstance(model, list | tuple) else [model]
        self._taken: set[int] = set()

    def take(self, pick: Any) -> Any:
        """The first answer other than None that `pick` gives for a supplied item."""
        for index, item in enumerate(self._items):
            if (found := pick(item)) is not None:
                self._taken.add(index)
                return found
        return None

    def check_used(self) -> None:
        for index, item in enumerate(self._items):
            if index not in self._taken:
                raise TypeError(f"model= is for your own code that the saved result uses, and it uses no {item!r:.60}")
