"""`fit(..., by=)` on scanned files or Dask partitions: one pass, with a stream for each piece."""

import math
from functools import partial
from typing import Any

from estimand.data.parts import Derived, LazyCensored, Parts, alongside
from estimand.errors import DataError
from estimand.families.base import Distribution
from estimand.inference.groups.result import Groups
from estimand.inference.streams.online import Online


def _stream_of(model: Distribution, options: dict[str, Any], data: Any, weights: Any, by: Any) -> Online:
    stream = Online(model, **options).update(data, weights, by)
    stream._flush()
    return stream


def fit_streamed_groups(model: Distribution, data: Any, by: Any, weights: Any = None, **options: Any) -> Groups:
    if unknown := options.keys() - {"truncated", "resolution"}:
        raise TypeError(f"groups that are scanned or on Dask cannot take {', '.join(sorted(unknown))}")
    options |= {"sketch": True} if isinstance(data, LazyCensored) else {}
    Online(model, **options)  # refuses a model that cannot be streamed, before any reading
    pieces = Derived(partial(_stream_of, model, options), data, alongside(weights, "weights"), alongside(by, "by"))
    # A merge makes a new stream, since Dask may use a piece's again after losing a worker.
    total = Parts(pieces).fold(lambda stream, start: stream, lambda a, b: Online(model, **options).merge(a).merge(b))
    if total is None or not total._keyed:
        raise DataError("the data is empty")
    parts = (part for key in total._codes for part in (key if isinstance(key, tuple) else [key]))
    if any(isinstance(part, float) and 2**53 <= abs(part) < math.inf for part in parts):
        raise DataError("the keys were read as floats, and are too long for floats to tell apart; store them as text")
    if getattr(by, "ndim", 1) == 1:
        total._key_names = [getattr(by, "name", None) or "group"]
    return total.fit()
