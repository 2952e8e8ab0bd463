"""A regression: its coefficients, their covariance and how to read new rows. None of the fitted rows is kept."""

from types import SimpleNamespace
from typing import Any, NoReturn, TypeVar

import numpy as np

from estimand.data.design import Design
from estimand.data.weights import like
from estimand.errors import DataError, needs_data
from estimand.methods.regression.basis import Basis
from estimand.methods.regression.inputs import BY_ROW, ROW_OPTIONS, Inputs
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.objective import Predictors
from estimand.methods.regression.response import CEILING, FLOOR
from estimand.methods.regression.result import Regression
from estimand.methods.regression.solution import ConstantNodes, GLMSolution, RegressionSolution
from estimand.model import holes
from estimand.report.saved.distributions import require_code
from estimand.report.saved.kinds import Fields, Supplied, as_arrays, check_same_data, check_same_estimates, codec_kind
from estimand.report.saved.rankings import ranking_of, rejoined
from estimand.results.intervals import ConfidenceIntervals
from estimand.tasks.calls.regress import regress

_SHOWN_LEVEL = 0.95
_BASIS = Fields("size centre whitener kept_sparse dropped null slack near single")
_DESIGN = Fields("names intercept order n_dense")
_INPUTS = Fields("intercept options formula second_formulas x_columns response_name levels n_missing")
_SOLUTION = Fields("point cov df deviance dispersion method iterations loglik params posterior")
_OF_KIND = {
    GLMSolution: Fields("pearson estimated_size", **_SOLUTION),
    RegressionSolution: Fields("params_stderr", **_SOLUTION),
}


class SavedRegression(Regression):
    """A regression from `es.load`. Load it with `data=` for residuals, robust errors and profile intervals."""

    lacks_data = True

    def confint(self, level: float = _SHOWN_LEVEL, method: str | None = None, **options: Any) -> ConfidenceIntervals:
        """The default 95% intervals are those that were saved. Any others are Wald's."""
        saved = self.solution.intervals
        if saved and level == _SHOWN_LEVEL and method in (None, "calibrated") and not any(options.values()):
            return ConfidenceIntervals(zip(self.coef, saved, strict=True))
        return super().confint(level, method, **options)

    def check_rows(self) -> NoReturn:
        raise needs_data("anything about the fitted rows")

    def check_testable(self) -> NoReturn:
        raise needs_data("a likelihood-ratio test")


Saved = TypeVar("Saved", bound=SavedRegression)


def _basis_state(basis: Basis) -> dict[str, Any]:
    return _BASIS.of(basis) | _DESIGN.of(basis.design)


def _basis(state: dict[str, Any]) -> Basis:
    """On a design with no rows, which says only how new ones are to be stored."""
    width = len(state["names"]) - state["n_dense"]
    sparse = SimpleNamespace(shape=(0, width)) if width else None
    basis = Basis(Design(state["names"], 0, state["intercept"], (), sparse, state["order"]))
    return _BASIS.assign(basis, state)


def model_state(model: RegressionModel) -> dict[str, Any]:
    family = holes.replaced(model.family, dict.fromkeys(model.form.trials)) if np.ndim(model.trials) else model.family
    return {"family": family, "link": model.link, "held": model.held}


def model_from(state: dict[str, Any]) -> RegressionModel:
    require_code(state["family"])
    return RegressionModel.of(state["family"], state["link"])._replace(held=state["held"])


def solution_state(fit: Regression) -> dict[str, Any]:
    """All of the solution but its predictors."""
    solution = fit.solution
    kind, limit = GLMSolution if isinstance(solution, GLMSolution) else RegressionSolution, solution.limit_of
    if kind is GLMSolution and "pearson" not in vars(solution):
        fit.check_rows()
    return Fields("n prior notes", robust="robust_kind").of(fit) | {
        "solution": _OF_KIND[kind].of(solution),
        "model": model_state(solution.model),
        "limit_of": limit and [model_state(limit[0]), limit[1]],
        "on_edges": solution.on_edges and model_state(solution.on_edges),
        "log_dispersion_variance": getattr(solution, "log_dispersion_variance", None),
        "least_squares": solution.kernel.is_squares,
        "canonical": solution.kernel.canonical,
        "intervals": list(fit.confint().values()) if fit.default_method == "calibrated" else solution.intervals,
        "nodes": fit.nodes and list(fit.nodes),
    }


def restored_solution(state: dict[str, Any], subclass: type | None = None) -> RegressionSolution:
    kind = GLMSolution if "pearson" in state["solution"] else RegressionSolution
    solution = _OF_KIND[kind].rebuilt(subclass or kind, state["solution"])
    solution.model, solution.response = model_from(state["model"]), SimpleNamespace(n=state["n"])
    solution.kernel = SimpleNamespace(is_squares=state["least_squares"], canonical=state["canonical"])
    solution.log_dispersion_variance = state.get("log_dispersion_variance")
    if state["limit_of"]:
        solution.limit_of = model_from(state["limit_of"][0]), state["limit_of"][1]
    solution.intervals = state.get("intervals") and [(low, high) for low, high in state["intervals"]]
    if state.get("nodes"):
        solution.nodes = ConstantNodes(*state["nodes"])
    if state.get("on_edges"):
        solution.on_edges = model_from(state["on_edges"])
    return solution


def state(fit: Regression, whole: bool) -> dict[str, Any]:
    predictors, inputs = fit.solution.predictors, fit.inputs
    distinct = list(dict.fromkeys(predictors.bases))
    return solution_state(fit) | {
        "inputs": _INPUTS.of(inputs) | {"width": getattr(inputs, "width", None)},
        "bases": [_basis_state(basis) for basis in distinct],
        "predictors": [distinct.index(basis) for basis in predictors.bases],
        "prefixes": tuple(predictors.prefixes),
        **({} if fit.ranking is None else {"ranking": ranking_of(fit)}),
    }


def _check_texts(inputs: Inputs, *models: RegressionModel) -> None:
    """Loading with data hands these to `regress`, so each text must be one that the formulas' codec has checked."""
    formulas, texts = inputs.formulas, {text for model in models for text in model.family.formulas.values()}
    if not (
        all(codec_kind(formula) == "formula" for formula in formulas)
        and texts <= {formula.text for formula in formulas}
        and inputs.options.keys() <= set(ROW_OPTIONS)
    ):
        raise ValueError("the formulas are not those that were fitted")


def restore(state: dict[str, Any], supplied: Supplied) -> SavedRegression:
    return restored(state, SavedRegression)


def restored(state: dict[str, Any], kind: type[Saved], solution_kind: type | None = None) -> Saved:
    solution, bases = restored_solution(state, solution_kind), [*map(_basis, state["bases"])]
    solution.predictors = Predictors(
        [bases[index] for index in state["predictors"]], state["prefixes"], len(solution.model.form.mains)
    )
    inputs = Fields("width", **_INPUTS).rebuilt(Inputs, state["inputs"])
    inputs.fingerprints = [None] * (1 + len(inputs.second_formulas))
    _check_texts(inputs, solution.model, *(solution.limit_of or ())[:1])
    fit = kind(solution, inputs, state["prior"])
    fit.notes, fit.robust_kind = state["notes"], state["robust"]
    fit.doubts = saved_doubts(state)
    return rejoined(fit, state.get("ranking"))


def saved_doubts(state: dict[str, Any]) -> list[str]:
    """A file has them only among the notes."""
    return [note for note in state["notes"] if "overdispersed" in note]


def saved_cluster(saved: Regression, columns: dict[str, Any]) -> Any:
    """Takes it out of `columns`."""
    if ("clusters" in (saved.robust_kind or "")) != ((cluster := columns.pop("cluster", None)) is not None):
        raise TypeError("es.load takes cluster= for a fit whose errors are robust to clusters, and for no other")
    return cluster


def as_robust_as(saved: Regression, found: Any, cluster: Any) -> Any:
    return found.robust(saved.robust_kind.partition(",")[0], cluster=cluster) if saved.robust_kind else found


def with_rows(saved: Regression, data: Any, columns: dict[str, Any]) -> Regression:
    inputs, solution, columns = saved.inputs, saved.solution, dict(columns)
    model, cluster = solution.asked, saved_cluster(saved, columns)
    by_row = [name.partition("[")[0] for name, given in inputs.options.items() if given == BY_ROW]
    if lacking := [name for name in by_row if name not in columns]:
        raise DataError(f"the fit had {lacking[0]} for each row; pass {lacking[0]}= to es.load too")
    arguments: dict[str, Any] = inputs.options | {"link": model.link, "prior": saved.prior}
    if "weights" in arguments:
        arguments["weights"] = like(saved.weighting, arguments["weights"])
    if FLOOR in arguments:
        arguments["truncated"] = arguments.pop(FLOOR), arguments.pop(CEILING)
    if model.trials is not None and "trials" in arguments:
        del arguments["trials"]
    if formulas := inputs.formulas:
        arguments["context"] = {name: value for formula in formulas for name, value in formula.context.items()}
    if inputs.formula is not None:
        arguments |= {"formula": inputs.formula.text, "data": data}
    else:
        arguments |= {"intercept": inputs.intercept, **as_arrays(data, columns)}
    found = regress(family=model.family, **arguments | columns)
    check_same_data(saved, found)
    check_same_estimates(saved.coef, found.coef, saved.stderr)
    return rejoined(as_robust_as(saved, found, cluster), saved.ranking)
