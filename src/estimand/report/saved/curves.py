"""A fitted curve. A named one is complete, and a user's function comes back through `model=`."""

import functools
from typing import Any, NoReturn

import numpy as np
from scipy.linalg import block_diag

from estimand.errors import needs_data
from estimand.families.normal import Normal
from estimand.methods.curves.result import Curve, Written
from estimand.methods.curves.rows import MIXES_ROWS, Dependence, PaddedX
from estimand.methods.curves.shapes import SHAPES, named_shape
from estimand.methods.curves.text import CurveText
from estimand.methods.regression.at import Fitted
from estimand.methods.regression.basis import constant
from estimand.methods.regression.curve import CurveBasis, CurveDesign
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.objective import Predictors
from estimand.methods.regression.robust import cluster_codes
from estimand.report.saved.kinds import Fields, Supplied, as_arrays, check_same_data, check_same_estimates, needs_code
from estimand.report.saved.regressions import (
    SavedRegression,
    as_robust_as,
    restored_solution,
    saved_cluster,
    saved_doubts,
    solution_state,
)
from estimand.tasks.calls.fit_curve import fit_curve

# Where to try a function between the ends of x. Their mean and median are not those of the ends.
_UNEVEN = (0, 0.1, 0.15, 0.3, 0.45, 0.8, 1)


class SavedCurve(Curve, SavedRegression):
    """A curve from `es.load`. Load it with `data=(x, y)` for residuals and pictures."""

    def at(self, x: Any, **options: Any) -> Fitted:  # type: ignore[override]
        if self.rss is None and not self.solution.cov[-1, -1]:
            raise needs_data("in a file of version 1, the error of sd")
        return super().at(x, **options)

    def _place(self, x: Any, length: int | None) -> PaddedX:
        """Of the fitted rows only the ends are known, and a file may not say what the function needs of them."""
        known = None if self.span is None else np.interp(_UNEVEN, [0, 1], self.span)
        if (dependence := self.dependence) is None and known is not None:
            dependence = self._function.dependence(known, len(known))
        elif dependence is None:
            dependence = self._function.dependence(
                x, np.size(self.written.f(x, **self.params)) if length is None else length
            )
        if dependence is Dependence.NONE:
            return PaddedX(x, length)
        if dependence is Dependence.ENDS and known is not None:
            return self._function.place(x, known, len(known), True)
        raise needs_data(f"{MIXES_ROWS}, so a prediction")


def absent_function(*args: Any, **named: Any) -> NoReturn:
    raise needs_code("the curve's function", "f")


def state(fit: Curve, whole: bool) -> dict[str, Any]:
    title, f, held = fit.written
    return (
        solution_state(fit)
        | Fields("n_missing span").of(fit)
        | {"names": fit.solution.predictors.names}
        | {"formula": title, "held": held, "options": fit.inputs.options, "levels": fit.levels}
        | {"shape": f.args if isinstance(f, functools.partial) and f.func is named_shape else None}
        | ({"text": [f.text, list(f.columns), f.origin]} if isinstance(f, CurveText) else {})
        | {"dependence": fit.dependence and fit.dependence.value}
    )


def _upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A file of version 1 is of a Normal. Unless that is by least squares, it lacks the error of sd."""
    values, sd, rss, loglik = state["values"], state["sd"], state["rss"], state["loglik"]
    solution = {"df": state["df"], "iterations": 0, "loglik": loglik, "posterior": None}
    if rss is None:
        solution |= {"point": np.r_[values, np.log(sd)], "cov": block_diag(state["cov"], 0.0), "dispersion": 1.0}
        solution |= {"deviance": -2 * loglik, "method": "maximum likelihood", "params": {"sd": sd}, "params_stderr": {}}
    else:
        solution |= {"point": values, "cov": state["cov"], "dispersion": sd**2, "deviance": rss, "pearson": rss}
        solution |= {"method": "least squares", "params": {"sd": (rss / state["n"]) ** 0.5}, "estimated_size": None}
    held = {name: value for name, value in state["params"].items() if name not in state["names"]}
    return state | {
        "solution": solution,
        "model": {"family": Normal(), "link": None, "held": {}},
        "limit_of": None,
        "least_squares": rss is not None,
        "canonical": True,
        "robust": None,
        "held": held,
        "options": {},
        "levels": None,
        "prior": state["prior"] or None,
    }


def restore(state: dict[str, Any], supplied: Supplied) -> SavedCurve:
    state = state if "solution" in state else _upgraded(state)
    dependence = Dependence(state["dependence"]) if state.get("dependence") else None
    f: Any
    inputs = Inputs(False)
    if "text" in state:
        text, columns, origin = state["text"]
        f, inputs.x_name = CurveText(text, tuple(columns), origin), None if columns[1:] else columns[0]
    elif state["shape"] is None:
        f = supplied.take(lambda item: item if callable(item) else None) or absent_function
    elif state["shape"][0] in SHAPES:
        f, dependence = functools.partial(named_shape, *state["shape"]), Dependence.NONE
    else:
        raise ValueError(f"there is no curve named {state['shape'][0]!r}")
    solution, design, size = restored_solution(state), CurveDesign(state["names"], 0, False, ()), len(state["names"])
    design.function, design.point = functools.partial(f, **state["held"]), solution.point[:size]
    design.link, others = solution.model.form.link, range(len(solution.point) - size)
    solution.predictors = Predictors(
        [CurveBasis(design), *(constant(0) for _ in others)], ("", *(None for _ in others))
    )
    inputs.options, inputs.levels, inputs.n_missing = state["options"], state["levels"], state["n_missing"]
    fit = SavedCurve(solution, inputs, state["prior"], Written(state["formula"], f, state["held"]))
    fit.notes, fit.robust_kind, fit.span, fit.dependence = state["notes"], state["robust"], state["span"], dependence
    fit.doubts = saved_doubts(state)
    return fit


def with_rows(saved: Curve, data: Any, columns: dict[str, Any]) -> Curve:
    arrays, written, columns = as_arrays(data, columns), saved.written, dict(columns)
    cluster = saved_cluster(saved, columns)
    options = {"family": saved.model, "held": written.held, "prior": saved.prior} | columns
    found = fit_curve(written.f, arrays["X"], start=saved.coef, **options | {"y": arrays["y"]})
    check_same_data(saved, found)
    check_same_estimates(saved.params, found.params, saved.stderr)
    own, kept = as_robust_as(saved, found, cluster).solution, saved.solution
    if own.point.shape == kept.point.shape and kept.cov[-1, -1]:
        # A search that starts at the estimates still moves their last digits.
        own.point, own.cov, own.dispersion, own.params = kept.point, kept.cov, kept.dispersion, kept.params
        own.deviance, own.loglik, own.predictors = kept.deviance, kept.loglik, own.predictors.about(kept.point)
    fit = Curve(own, found.inputs, saved.prior, written)
    fit.notes, fit.robust_kind = saved.notes, saved.robust_kind
    fit.clusters = None if cluster is None else cluster_codes(found.inputs, cluster)
    return fit
