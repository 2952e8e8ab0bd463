"""Results as JSON."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from estimand.results.result import common_dist
from estimand.results.saved_fit import SavedFit
from estimand.results.shown_level import shown_level

_ESTIMATES = (
    "link",
    "kernel",
    "params",
    "family_params",
    "stderr",
    "coef",
    "coef_stderr",
    "deviance",
    "dropped",
    "solver",
    "edf",
)
_CLASSES = ("classes", "priors")
_SCORES = ("loglik", "n", "n_missing", "n_params", "aic", "aicc", "bic", "method", "notes")


def _plain(value: Any) -> Any:
    """Only what JSON can hold. A number that is infinite or undefined becomes null."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "iuf":
        return np.where(np.isfinite(value), value, None).tolist()  # type: ignore[call-overload]
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, Mapping):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def json_text(record: Any, indent: int | None = 2) -> str:
    return json.dumps(_plain(record), indent=indent, allow_nan=False)


def print_json(record: Any, indent: int | None = 2) -> None:
    print(json_text(record, indent))


def attributes(result: Any, *names: str) -> dict[str, Any]:
    """Those that this kind of result has."""
    return {name: value for name in names if (value := getattr(result, name, None)) is not None}


def record_of_test(test: Any) -> dict[str, Any]:
    return attributes(test, "name", "statistic", "df", "pvalue", "method", "notes")


def _ranking(ranking: Any) -> dict[str, Any]:
    verdict = ranking.verdict
    found = attributes(verdict, "kind", "models", "text") | attributes(verdict.test, "statistic", "pvalue", "distance")
    found |= {name: tail.finding for name, tail in attributes(verdict, "lower_tail", "upper_tail").items()}
    return record_of(ranking.best) | {"verdict": found, "ranking": ranking.to_records(), "skipped": ranking.skipped}


def _posterior(posterior: Any) -> dict[str, Any]:
    marginals: dict[str, Any] = posterior.params
    return {
        "family": type(posterior.model).__name__,
        **({"diagnostics": posterior.diagnostics} if not posterior.exact else {}),
        "params": {name: marginal.mean for name, marginal in marginals.items()},
        "sd": {name: marginal.sd for name, marginal in marginals.items()},
        "intervals": posterior.interval(shown_level()),
        "log_evidence": posterior.log_evidence if posterior.knows_evidence else None,
        "exact": posterior.exact,
    }


def _estimates(result: Any) -> dict[str, Any]:
    found = attributes(result, *_ESTIMATES, *_CLASSES)
    if (dist := common_dist(result)) is not None:
        found = {"family": type(dist).__name__} | found
        if hasattr(dist, "components"):
            found["components"] = [type(part).__name__ for part in dist.components]
    if hasattr(result, "confint") and found.get("stderr"):
        # A loaded fit has no interval for an estimate on an edge.
        lacks_them = isinstance(result, SavedFit) and result.estimation.on_edge
        found["intervals"] = None if lacks_them else result.confint(shown_level())
    for name, (_, error, *ends) in (result.shown_variances() if hasattr(result, "shown_variances") else {}).items():
        found["stderr"], found["intervals"] = found["stderr"] | {name: error}, found["intervals"] | {name: ends}
    for effect in result.solution.hierarchy.effects if hasattr(result, "random_effects") else ():
        levels = result.random_effects(effect.grouping, shown_level()).rename_axis(["term", "level"])
        found.setdefault("random_effects", {})[effect.grouping] = levels.reset_index().to_dict("records")
    if getattr(result, "ranking", None) is not None:
        found["ranking"] = result.ranking.to_records()
    return found


def is_posterior(result: Any) -> bool:
    return hasattr(result, "predictive_at")


def record_of(result: Any) -> dict[str, Any]:
    if hasattr(result, "best"):
        return _ranking(result)
    if hasattr(result, "findings"):
        return {"findings": [finding._asdict() for finding in result.findings]}
    found = (_posterior if is_posterior(result) else _estimates)(result) | attributes(result, *_SCORES)
    return found | {"n": int(found["n"])} if float(found.get("n", 0.5)).is_integer() else found
