"""A posterior needs a fit only as a start. Where the likelihood does not determine one, wide priors do."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from estimand.data.design import INTERCEPT, Design
from estimand.families.normal import Normal
from estimand.methods.regression.basis import Basis, lengths
from estimand.methods.regression.coefficient_priors import GivenPriors, WeakScales
from estimand.methods.regression.inputs import Inputs
from estimand.methods.regression.model import RegressionModel
from estimand.methods.regression.response import Response
from estimand.methods.weak_priors import WIDTH


def _wide_priors(
    model: RegressionModel, designs: Sequence[Design], response: Response, given: GivenPriors
) -> dict[str, Any]:
    """A wide Normal for each coefficient whose own prior is proper.

    The others stay flat, so a fit with these has no maximum where the posterior is improper.
    """
    scales, found = WeakScales(model, response), dict[str, Any]()
    for predictor, (prefix, design) in enumerate(model.named_designs(designs)):
        if not (places := [j for j, name in enumerate(design.names) if given.is_proper(prefix + name)]):
            continue
        (level, unit), spreads = scales.level_and_unit(predictor), lengths(design) / np.sqrt(len(design))
        sds = WIDTH * unit / np.where(spreads > 0, spreads, 1.0)
        if design.intercept:  # which makes up for the slopes at the average row
            sds[0] = np.linalg.norm(sds * Basis(design).gram(None)[0] / len(design))
        found |= {prefix + design.names[j]: Normal(level * (design.names[j] == INTERCEPT), sds[j]) for j in places}
    return found


def starting_fit(
    kind: Any, model: RegressionModel, inputs: Inputs, designs: Sequence[Design], response: Response, given: GivenPriors
) -> Any:
    """`kind` is `Regression`, or the subclass that suits the formulas."""
    return kind.of_rows(model, inputs, designs, response, _wide_priors(model, designs, response, given) or None)
