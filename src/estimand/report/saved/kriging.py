"""A Gaussian process. Its predictions are made from its rows, so the file holds them."""

import dataclasses
from typing import Any

from estimand.methods.kriging import kernels
from estimand.methods.kriging.likelihood import KrigingLikelihood
from estimand.methods.kriging.model import CovarianceModel
from estimand.methods.kriging.result import Kriging
from estimand.methods.kriging.sites import Sites
from estimand.methods.kriging.solution import KrigingSolution
from estimand.methods.kriging.solvers import SolverChoice
from estimand.report.saved.kinds import Fields, Supplied

_KERNELS = {name: getattr(kernels, name) for name in (*kernels.__all__, "Sum", "Product")}


def _kernel_state(kernel: Any) -> dict[str, Any]:
    if _KERNELS.get(name := type(kernel).__name__) is not type(kernel):
        raise TypeError(f"the kernel {name} is not one of es.kernels, so it cannot be saved")
    if isinstance(kernel, kernels.Sum | kernels.Product):
        return {"name": name, "parts": [_kernel_state(part) for part in kernel.parts]}
    return {"name": name, "given": {field.name: getattr(kernel, field.name) for field in dataclasses.fields(kernel)}}


def _kernel(state: dict[str, Any]) -> kernels.Kernel:
    kind = _KERNELS[state["name"]]
    return kind(tuple(map(_kernel, state["parts"]))) if "parts" in state else kind(**state["given"])


def state(fit: Kriging, whole: bool) -> dict[str, Any]:
    solution, likelihood = fit.solution, fit.solution.objective
    noise, solver = likelihood.model.slots[-1], likelihood.solver
    return {
        **Fields(inputs="inputs", own_notes="fitting_notes").of(fit),
        "rows": likelihood.sites.rows,
        "values": solution.values,
        "summary": solution.summary,
        "information": -solution.hessian,
        "level": solution.level,
        "kernel": _kernel_state(likelihood.model.kernel),
        "noise": noise.prior.dist if noise.prior else noise.held,
        "restricted": likelihood.restricted,
        "neighbours": SolverChoice.of(solver).neighbours,
        "filtered": SolverChoice.of(solver).is_filtered,
        "kernels": fit.plausible_kernels() if whole else fit.known_kernels,
        "predictors": getattr(solver, "predictors", None),
        "metric": getattr(solver, "metric", None),
    }


def restore(state: dict[str, Any], supplied: Supplied) -> Kriging:
    inputs, noise, restricted = state["inputs"], state["noise"], state["restricted"]
    model = CovarianceModel(_kernel(state["kernel"]), noise, inputs.names, inputs.globe)
    sites = Sites(state["rows"], inputs.mean_names, inputs.globe)
    choice = SolverChoice(state["neighbours"], state.get("filtered", False))
    solver = choice.solver(model, sites, state["metric"], restricted)
    if state.get("predictors"):
        solver.predictors = state["predictors"]  # type: ignore[union-attr]
    likelihood = KrigingLikelihood(model, sites, solver, restricted)
    estimate = (state[name] for name in ("values", "summary", "information", "level"))
    # A file without the field took its kernel as known.
    kernels = state.get("kernels", state["values"][None])
    return Kriging(inputs, KrigingSolution.of_estimate(likelihood, *estimate), state["own_notes"], kernels)


def with_rows(saved: Kriging, data: Any, columns: dict[str, Any]) -> Kriging:
    """The file has the rows already."""
    return saved
