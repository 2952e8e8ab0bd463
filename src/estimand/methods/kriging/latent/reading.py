"""Read a family's response as a regression does, and its sites and trend as kriging does."""

from dataclasses import replace
from typing import Any

import numpy as np

from estimand.errors import DataError
from estimand.methods.kriging.inputs import KrigingInputs
from estimand.methods.kriging.latent.rows import RowModel
from estimand.methods.kriging.sites import Measurements
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.model import RegressionModel
from estimand.numerics.types import Array

# The logarithm of a ratio of exposures, 7e10, that no survey has.
_WIDEST_OFFSETS = 25.0


class ResponseReader:
    """For one call of kriging's `read`, whose answer it then completes."""

    def __init__(self, model: RegressionModel, options: dict[str, Any]) -> None:
        self._model, self._options, self._inputs = model, options, Inputs(False)

    def observe(self, y: Any, name: str, source: Any, missing: Array) -> tuple[Array, Any]:
        self._inputs.response_name = name
        with np.errstate(all="ignore"):
            self._response, used = self._inputs.read_response(self._model, y, self._options, source, missing)
        if self._response.upper is not None:
            raise ValueError("kriging takes no censored response; es.regress takes censored rows that are independent")
        y, offset = self._response.y, self._response.offset
        return y if used is None else np.where(used, y, np.nan), 0.0 if offset is None else offset

    def completed(
        self, inputs: KrigingInputs, rows: Measurements, noise: Any
    ) -> tuple[KrigingInputs, Measurements, Any, RowModel]:
        options = {name: own for name, own in self._inputs.options.items() if name in ("offset", "trials")}
        response = self._response._replace(offset=inputs.offset).take(rows.numbers)
        link, offset = self._model.form.link, inputs.offset[rows.numbers]
        if not link.power and offset.min() >= 0 and np.ptp(offset) > _WIDEST_OFFSETS:
            raise DataError(
                f"the offset runs from {offset.min():.3g} to {offset.max():.3g}, which is absurd on the {link.name}"
                " scale; for an exposure, such as a population or an area, pass its logarithm"
            )
        inputs = replace(inputs, link=link.name, options=options, levels=self._inputs.levels)
        return inputs, rows, noise, RowModel(self._model, response)
