"""A Gaussian process. Its predictions are made from its rows, so the file holds them."""

import dataclasses
from typing import Any

from estimand.methods.kriging import kernels
from estimand.methods.kriging.model import Model
from estimand.methods.kriging.result import Kriging
from estimand.methods.kriging.search import Optimum, solver_for
from estimand.methods.kriging.sites import Sites
from estimand.report.saved.kinds import Fields, Supplied

_KERNELS = {name: getattr(kernels, name) for name in (*kernels.__all__, "Sum", "Product")}


def _kernel_state(kernel: Any) -> dict[str, Any]:
    if _KERNELS.get(name := type(kernel).__name__) is not type(kernel):
        raise TypeError(f"the kernel {name} is not one of es.kernels, so it cannot be saved")
    if hasattr(kernel, "parts"):
        return {"name": name, "parts": [_kernel_state(part) for part in kernel.parts]}
    return {"name": name, "given": {field.name: getattr(kernel, field.name) for field in dataclasses.fields(kernel)}}


def _kernel(state: dict[str, Any]) -> kernels.Kernel:
    kind = _KERNELS[state["name"]]
    return kind(tuple(map(_kernel, state["parts"]))) if "parts" in state else kind(**state["given"])


def state(fit: Kriging, whole: bool) -> dict[str, Any]:
    noise, solver = fit._model.slots[-1], fit._solver
    return {
        **Fields(inputs="_inputs", own_notes="_own_notes").of(fit),
        "rows": fit._sites.rows,
        **Fields("values summary information level").of(fit._optimum),
        "kernel": _kernel_state(fit._model.kernel),
        "noise": noise.prior.dist if noise.prior else noise.held,
        "restricted": fit._likelihood.restricted,
        "neighbours": getattr(solver, "neighbours", None),
        "metric": getattr(solver, "metric", None),
    }


def restore(state: dict[str, Any], supplied: Supplied) -> Kriging:
    inputs, noise, restricted = state["inputs"], state["noise"], state["restricted"]
    model = Model(_kernel(state["kernel"]), noise, inputs.names)
    sites = Sites(state["rows"], inputs.mean_names)
    solver = solver_for(model, sites, state["metric"], state["neighbours"], restricted)
    optimum = Optimum(solver, state["values"], state["summary"], state["information"], state["level"])
    return Kriging(inputs, model, sites, optimum, restricted, state["own_notes"])


def with_rows(saved: Kriging, data: Any, columns: dict[str, Any]) -> Kriging:
    """The file has the rows already."""
    return saved
