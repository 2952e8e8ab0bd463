"""A fitted curve. A named one is complete, and a user's function comes back through `model=`."""

import functools
from typing import Any, NoReturn

import numpy as np

from estimand.regression.curve_rows import MIXES_ROWS, Dependence, Placed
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
# Where to try a function between the ends of x. Their mean and median are not those of the ends.
_UNEVEN = (0, 0.1, 0.15, 0.3, 0.45, 0.8, 1)


class SavedCurve(Curve):
    """A curve from `es.load`. Load it with `data=(x, y)` for residuals and pictures."""

    lacks_data = True

    @property
    def _rows(self) -> NoReturn:
        raise needs_data("anything about the fitted rows")

    def _place(self, x: Any, length: int | None) -> Placed:
        """Of the fitted rows only the ends are known, and a file may not say what the function needs of them."""
        known = None if self._span is None else np.interp(_UNEVEN, [0, 1], self._span)
        if (dependence := self._dependence) is None and known is not None:
            dependence = self._function.dependence(known, len(known))
        elif dependence is None:
            dependence = self._function.dependence(x, np.size(self._f(x, **self.params)) if length is None else length)
        if dependence is Dependence.NONE:
            return Placed(x, length)
        if dependence is Dependence.ENDS and known is not None:
            return self._function.place(x, known, len(known), True)
        raise needs_data(f"{MIXES_ROWS}, so a prediction")


def _absent(*args: Any, **named: Any) -> NoReturn:
    raise needs_code("the curve's function", "f")


def state(fit: Curve, whole: bool) -> dict[str, Any]:
    shape = getattr(fit._f, "args", None) if getattr(fit._f, "func", None) is _named_shape else None
    return attributes(fit, *_FIELDS, *_SCORES, "_span") | {
        "shape": shape,
        "dependence": fit._dependence and fit._dependence.value,
    }


def restore(state: dict[str, Any], supplied: Supplied) -> SavedCurve:
    fit = rebuilt(SavedCurve, state, *_FIELDS, *_SCORES, "_span")
    fit._dependence = Dependence(state["dependence"]) if state.get("dependence") else None
    if state["shape"] is None:
        fit._f = supplied.take(lambda item: item if callable(item) else None) or _absent
    elif state["shape"][0] in SHAPES:
        fit._f, fit._dependence = functools.partial(_named_shape, *state["shape"]), Dependence.NONE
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
