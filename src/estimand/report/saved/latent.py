"""Kriging of a family: the ordinary kriging that predicts its field, and what Laplace's likelihood needs."""

from typing import Any

from estimand.methods.kriging.latent.blocks import Tiling
from estimand.methods.kriging.latent.laplace import LaplaceLikelihood, latent_sites
from estimand.methods.kriging.latent.propagation import PropagatedLikelihood
from estimand.methods.kriging.latent.result import LatentKriging
from estimand.methods.kriging.latent.rows import RowModel
from estimand.methods.kriging.latent.solution import LatentSolution
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.regression.response import Response
from estimand.report.saved.kinds import Fields, Supplied
from estimand.report.saved.regressions import model_from, model_state

_RESPONSE, _TILING = Fields("y offset precision trials weight"), Fields("order edges knots")


def state(fit: LatentKriging, whole: bool) -> dict[str, Any]:
    solution, likelihood = fit.laplace, fit.laplace.objective
    noise = likelihood.model.slots[-1]
    if whole:
        fit.plausible_kernels()
    return {
        **Fields("field", own_notes="fitting_notes").of(fit),
        **Fields("point value level").of(solution),
        "information": -solution.hessian,
        "model": model_state(likelihood.rows.model),
        "response": _RESPONSE.of(likelihood.rows.response),
        "unit": likelihood.rows.unit,
        "rows": likelihood.sites.rows,
        "noise": noise.prior.dist if noise.prior else noise.held,
        "is_propagated": isinstance(likelihood, PropagatedLikelihood),
        "tiling": _TILING.of(likelihood.tiling),
        "predictors": likelihood.eta,
    }


def restore(state: dict[str, Any], supplied: Supplied) -> LatentKriging:
    field, inputs = state["field"], state["field"].inputs
    model = CovarianceModel(field.solution.objective.model.kernel, state["noise"], inputs.names, inputs.globe)
    rows = RowModel(model_from(state["model"]), _RESPONSE.constructed(Response, state["response"]), state["unit"])
    sites, tiling = latent_sites(state["rows"], inputs), _TILING.constructed(Tiling, state["tiling"])
    method = PropagatedLikelihood if state["is_propagated"] else LaplaceLikelihood
    likelihood = method(model, sites, rows, tiling, state["predictors"])
    solution = LatentSolution.at(likelihood, *(state[name] for name in ("point", "value", "information", "level")))
    return LatentKriging(field, solution, state["own_notes"])


def with_rows(saved: LatentKriging, data: Any, columns: dict[str, Any]) -> LatentKriging:
    """The file has the rows already."""
    return saved
