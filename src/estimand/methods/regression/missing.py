"""Find the rows of a regression that lack a value, refuse infinite ones, and keep the places of those left out."""

from typing import Any

import numpy as np

from estimand.data.columns import refuse_first
from estimand.data.design import Design
from estimand.errors import DataError
from estimand.methods.regression.basis import THREADED, Basis, checksum, is_small
from estimand.numerics.types import Array


def either(first: Array | None, second: Array | None) -> Array | None:
    return second if first is None else first if second is None else first | second


def _total(values: Array) -> Any:
    """A number that is finite only if they all are. A product is quickest, until BLAS would start threads."""
    return np.vdot(values, values) if values.size < THREADED else abs(np.add.reduce(values, None, float))


def missing_values(values: Array, what: str) -> Array | None:
    """Which values are missing, or None if none is."""
    if _total(values) < np.inf:
        return None
    refuse_first(np.isinf(values), values, f"{what} is {{value}} in row {{row}}; correct or remove that row")
    return np.isnan(values)


def incomplete_rows(design: Design) -> tuple[Array | None, Array | None]:
    """The rows with a missing cell, and the design's checksum if it is too large to copy."""
    if is_small(design) and type(design.dense) in (np.ndarray, tuple) and design.sparse is None:
        total = sum(map(_total, design.dense)) if type(design.dense) is tuple else _total(design.dense)
        fingerprint = None
    else:
        fingerprint = checksum(design)
        total = fingerprint.sum()
    if abs(total) < np.inf:
        return None, fingerprint
    basis = Basis(design)
    rows = np.flatnonzero(~np.isfinite(basis.predictor(np.ones(basis.size))))
    suspects = Basis(design.take(rows))
    infinite = suspects.each_row(lambda span: np.isinf(suspects.block(span).filled()).any(axis=0), filled=True)
    if infinite.any():
        row = int(rows[infinite.argmax()])
        raise DataError(f"X has an infinite value in row {row}; correct or remove that row", row)
    missing = np.zeros(len(design), bool)
    missing[rows] = True
    return missing, None


def scattered(values: Array, rows: Array | None, length: int) -> Array:
    """With NaN for the rows that were left out."""
    if rows is None:
        return values
    result = np.full((length, *values.shape[1:]), np.nan)
    result[rows] = values
    return result


def refuse_missing(complete: Array | None, length: int) -> None:
    if complete is not None:
        row = int(np.setdiff1d(np.arange(length), complete)[0])
        raise DataError(f"row {row} has a missing value, so it has no distribution; leave it out", row)
