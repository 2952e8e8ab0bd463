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

from estimand.data.columns import name_of
from estimand.data.weights import like, values_of
from estimand.errors import DataError, NotSavedError
from estimand.report.registry import saved_class, saved_kind


class Fields(dict[str, str]):
    """The name of each field in a file, and the attribute that holds it.

    The names are the format. When an attribute is renamed, its field keeps its name: `Fields(old="new")`.
    """

    def __init__(self, alike: str = "", /, **renamed: str) -> None:
        super().__init__({name: name for name in alike.split()} | renamed)

    def of(self, value: Any) -> dict[str, Any]:
        return {name: getattr(value, attribute) for name, attribute in self.items()}

    def constructed(self, cls: Any, state: Mapping[str, Any]) -> Any:
        """A field that an older file lacks gets the constructor's default."""
        return cls(**{self[name]: value for name, value in state.items()})

    def assign(self, value: Any, state: Mapping[str, Any]) -> Any:
        for name, attribute in self.items():
            setattr(value, attribute, state[name])
        return value

    def rebuilt(self, cls: Any, state: Mapping[str, Any]) -> Any:
        """For a class whose constructor wants the rows."""
        return self.assign(object.__new__(cls), state)


# The module of each kind that has a codec. A subclass is saved as the nearest of its bases in the registry.
CODECS = {
    "fit": "fits",
    "categorical fit": "categorical",
    "density fit": "densities",
    "empirical fit": "empirical",
    "classifier": "classifiers",
    "capability": "capabilities",
    "ranking": "rankings",
    "groups": "groups",
    "stream": "streams",
    "regression stream": "streams",
    "exact posterior": "conjugates",
    "numerical posterior": "posteriors",
    "shrinkage": "shrinkage",
    "conditional posterior": "conditional",
    "discrete posterior": "discrete",
    "regression": "regressions",
    "hierarchical regression": "hierarchical",
    "curve": "curves",
    "formula": "formulas",
    "link": "links",
    "kriging": "kriging",
    "latent kriging": "latent",
}
STREAMS = ("stream", "regression stream")

# Kinds that are rebuilt by handing these to their constructor.
RECORDS = {
    "estimate": Fields("value low high level method notes failed side"),
    "root": Fields("value low high level method notes failed side iterates"),
    "iterates": Fields("title unit steps values averages objective dists notes"),
    "test": Fields("name statistic pvalue method df notes failed"),
    "goodness of fit": Fields("name statistic pvalue method df notes failed distance"),
    "predictive check": Fields("name statistic pvalue method df notes failed observed replicated quantiles"),
    "posterior leave-one-out": Fields("pointwise tail_indexes frequencies n_params checksums numbers"),
    "posterior comparison": Fields("scores"),
    "group comparison": Fields("test parameters contrasts notes"),
    "contrast": Fields("key versus quantity kind estimate"),
    "verdict": Fields("kind models text test lower_tail upper_tail"),
    "tail": Fields("finding beyond observed expected"),
    "study": Fields("truth findings estimates level"),
    "finding": Fields(
        "estimator quantity n truth mean bias bias_error variance variance_error mse mse_error "
        "coverage coverage_error cramer_rao failed"
    ),
    "weighting": Fields("sampling rows total norm"),
    "censoring": Fields("exact left interval right are_times"),
    "range": Fields("low high closed whole"),
    "range towards a limit": Fields("low high closed whole"),
    "line": Fields("range centre scale"),
    "members": Fields("stacked log_weights"),
    "tally": Fields("n events rest height"),
    "counts": Fields("n totals log_arrangements"),
    "centred": Fields("n centre spread"),
    "scatter": Fields("n origin shift products"),
    "approximation": Fields("title params n n_missing dist stderr cov"),
    "regression approximation": Fields(
        "title params n n_missing dist stderr cov dispersion", _columns="columns", _link="link"
    ),
    "coefficient posterior": Fields("sd log_weights centre axes means variances"),
    "kriging inputs": Fields(
        "columns names response_name dated formula mean_names known_mean offset noise_by_row noise_column n_missing "
        "transform globe distance_note longitudes link options levels"
    ),
    "kriging rows": Fields("X y design noise numbers"),
    "kriging summary": Fields("rows logdet gram logdet_slopes gram_slopes fisher curvature"),
    "leave-one-out": Fields("rows residuals mean variance scores"),
    "variogram": Fields("distance semivariance fitted pairs unit"),
}

# Kinds whose constructors would do their work again, with the attributes that are enough to use them.
PARTS = {
    "tabulated curve": Fields("line y logs slopes below above"),
    "grid": Fields("keys weights points coarse step origin shear centres widths strides"),
    "weighted draws": Fields("points weights coarse"),
    "parameter space": Fields("ranges"),
    "regression columns": Fields("formula names"),
}

# Two fits of the same rows, by sketch or by search, agree within these: in log-likelihood, and in standard errors.
_SAME_LOGLIK, _SAME_ESTIMATE = 0.02, 0.2


def needs_code(what: str, how: str) -> NotSavedError:
    return NotSavedError(f"{what} is your own code, which a saved file does not hold; use es.load(path, model={how})")


def record_kind(value: Any) -> str | None:
    """A subclass has none, since its fields could be others."""
    kind = saved_kind(value)
    return kind if kind and kind not in CODECS and saved_class(kind) is type(value) else None


def codec_kind(value: Any) -> str | None:
    return kind if (kind := saved_kind(value)) and kind in CODECS else None


def codec(kind: str) -> Any:
    return importlib.import_module(f"estimand.report.saved.{CODECS[kind]}")


def with_rows(result: Any, data: Any, columns: dict[str, Any]) -> Any:
    kind = codec_kind(result)
    if kind is None or not hasattr(codec(kind), "with_rows"):
        raise TypeError(f"a saved {type(result).__name__} is complete, so it takes no data=")
    if "weights" in columns and hasattr(result, "weighting"):
        # They are of the kind that was fitted. In format version 1, all weights are frequencies.
        columns = columns | {"weights": like(result.weighting, values_of(columns["weights"]))}
    return codec(kind).with_rows(result, data, columns).of_column(result.column or name_of(data))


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
