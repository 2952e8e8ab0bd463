"""A fitted curve. A named one is complete, and a user's function comes back through `model=`."""

import functools
from typing import Any, NoReturn

from estimand.regression.curves import Curve, _named_shape, fit_curve
from estimand.regression.shapes import SHAPES
from estimand.report.saved.kinds import (
    Supplied,
    as_arrays,
    attributes,
    check_same_data,
    check_same_estimates,
    needs_code,
    needs_data,
    rebuilt,
)

_FIELDS = ("_formula", "_names", "_values", "params", "cov", "df", "sd", "rss", "prior")
_SCORES = ("n", "n_params", "n_missing", "loglik", "notes")


class SavedCurve(Curve):
    """A curve from `es.load`. Load it with `data=(x, y)` for residuals and pictures."""

    @property
    def _rows(self) -> NoReturn:
        raise needs_data("anything about the fitted rows")


def _absent(*args: Any, **named: Any) -> NoReturn:
    raise needs_code("the curve's function", "f")


def state(fit: Curve, whole: bool) -> dict[str, Any]:
    shape = getattr(fit._f, "args", None) if getattr(fit._f, "func", None) is _named_shape else None
    return attributes(fit, *_FIELDS, *_SCORES, "_span") | {"shape": shape}


def restore(state: dict[str, Any], supplied: Supplied) -> SavedCurve:
    fit = rebuilt(SavedCurve, state, *_FIELDS, *_SCORES, "_span")
    if state["shape"] is None:
        fit._f = supplied.take(lambda item: item if callable(item) else None) or _absent
    elif state["shape"][0] in SHAPES:
        fit._f = functools.partial(_named_shape, *state["shape"])
    else:
        raise ValueError(f"there is no curve named {state['shape'][0]!r}")
    return fit


def with_rows(saved: Curve, data: Any, columns: dict[str, Any]) -> Curve:
    arrays = as_arrays(data, columns)
    start = {name: saved.params[name] for name in saved._names}
    found = fit_curve(
        saved._f, arrays["X"], start=start, held=saved._held, prior=saved.prior, **columns | {"y": arrays["y"]}
    )
    check_same_data(saved, found)
    check_same_estimates(saved.params, found.params, saved.stderr)
    vars(found).update({name: getattr(saved, name) for name in (*_FIELDS, *_SCORES)})
    return found
