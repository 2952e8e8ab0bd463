"""Results as JSON and CSV."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

import numpy as np

from estimand.data.files import cells


def plain(value: Any) -> Any:
    """Only what JSON can hold. A number that is infinite or undefined becomes null."""
    value = value.tolist() if isinstance(value, np.ndarray | np.generic) else value
    if isinstance(value, Mapping):
        return {str(key): plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(part) for part in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def attributes(result: Any, *names: str) -> dict[str, Any]:
    """Those that this kind of result has."""
    return {name: value for name in names if (value := getattr(result, name, None)) is not None}


def scores(result: Any) -> dict[str, Any]:
    n = {"n": int(result.n)} if float(result.n).is_integer() else {}
    return attributes(result, "loglik", "n", "n_missing", "n_params", "aic", "aicc", "bic", "method", "notes") | n


def fit_record(fit: Any) -> dict[str, Any]:
    record = {"family": type(fit.dist).__name__, "params": fit.params, "stderr": fit.stderr}
    if hasattr(fit.dist, "components"):
        record["components"] = [type(part).__name__ for part in fit.dist.components]
    if hasattr(fit, "confint") and fit.stderr:
        record["intervals"] = fit.confint()
    return record | scores(fit)


def best_record(result: Any) -> dict[str, Any]:
    """Of a fit, or of a ranking's winner."""
    return fit_record(getattr(result, "best", result))


def ranking_record(ranking: Any) -> dict[str, Any]:
    verdict = ranking.verdict
    found = attributes(verdict, "kind", "models", "text") | attributes(verdict.test, "statistic", "pvalue", "distance")
    found |= {name: tail.finding for name, tail in attributes(verdict, "lower_tail", "upper_tail").items()}
    return fit_record(ranking.best) | {"verdict": found, "ranking": ranking._records(), "skipped": ranking.skipped}


def posterior_record(posterior: Any) -> dict[str, Any]:
    marginals: dict[str, Any] = posterior.params
    return {
        "family": type(posterior.model).__name__,
        "params": {name: marginal.mean for name, marginal in marginals.items()},
        "sd": {name: marginal.sd for name, marginal in marginals.items()},
        "intervals": posterior.interval(),
        "log_evidence": posterior.log_evidence if posterior._has_evidence else None,
        "exact": posterior.exact,
    } | scores(posterior)


def _csv_cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else value
    if not isinstance(value, str):
        return value
    # A spreadsheet would run such text as a formula, and a terminal would obey control characters.
    text = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], value)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and text != "-" and not cells.is_number(text.strip())
    return "'" + text if is_formula else text


def write_csv(file: TextIO, names: Sequence[str] | None, columns: Iterable[Any]) -> None:
    writer = csv.writer(file, lineterminator="\n")
    if names:
        writer.writerow(map(_csv_cell, names))

    def listed(column: Any) -> Iterable[Any]:
        is_array = isinstance(column, np.ndarray)
        values = column.tolist() if is_array else column
        return (
            values if is_array and column.dtype.kind in "iuf" and np.isfinite(column).all() else map(_csv_cell, values)
        )

    writer.writerows(zip(*map(listed, columns), strict=True))
