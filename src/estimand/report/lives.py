"""Whether a result is about lives, and so is told in terms of failures and B10."""

from typing import Any

from estimand.data.quantities import LabReadings, Lives, as_response


def is_life_data(result: Any) -> bool:
    """They came with a status or dates, or are times of which those not known exactly had mostly not ended."""
    censoring, name = getattr(result, "censoring", None), getattr(result, "column", None)
    if name is None and getattr(getattr(result, "inputs", None), "formula", None):
        name = as_response(result.inputs.response_name)
    if isinstance(name, Lives | LabReadings):
        return isinstance(name, Lives)
    return censoring is not None and censoring.are_times and censoring.right > censoring.left
