"""The holes of a model at any depth, each under one flat name: a mixture's `mean[1]` is that of its component 1."""

from collections.abc import Mapping
from typing import Any, TypeGuard

from estimand.families.base import Distribution
from estimand.families.categorical import Categorical
from estimand.families.density.base import Nonparametric
from estimand.families.family import Family
from estimand.families.flat import Flat, flatten, sticks
from estimand.families.mixture import JointMixture, Mixture
from estimand.families.multivariate.base import Multivariate
from estimand.families.multivariate.columns import ByColumn
from estimand.families.multivariate.structure import Structure, are_blank_normals
from estimand.numerics.types import Value


def count_params(model: Distribution, width: int) -> int:
    """The free numbers in a family or a mixture, on data with this many columns."""

    def size(part: Distribution, name: str) -> int:
        if not isinstance(part, Multivariate):
            return len(part.levels) - 1 if isinstance(part, Categorical) and part.levels else width
        if name in ("cov", "precision", "shape"):
            return {"diagonal": width, "spherical": 1}.get(part.given.get("covariance", ""), width * (width + 1) // 2)
        return 1 if name == "df" else width - (name == "probs")

    if isinstance(model, ByColumn):
        joining = ("correlation" in model.holes) * width * (width - 1) // 2 + ("df" in model.holes)
        return sum(count_params(margin, 1) for margin in model.margins.values()) + joining
    if not isinstance(model, Mixture | JointMixture):
        return sum(size(model, name) for name in model.holes)
    parts = model.components
    if are_blank_normals(parts, model.tied):
        k = len(parts)
        return k * width + Structure.of(model).n_params(k, width) + (k - 1) * ("weights" in model.holes)
    shared = sum(size(parts[0], name) for name in model.tied) - ("weights" in model.holes)
    return sum(count_params(part, width) for part in parts) - (len(parts) - 1) * shared


def flat(model: Family) -> Family:
    """The same model as one family of scalar parameters."""
    return flatten(model) if isinstance(model, Mixture) else model


def flat_values(model: Family, dist: Family) -> dict[str, Value]:
    """The values that a distribution of the same form gives to the flat model's parameters."""
    own = flat(model)
    return own.values_of(dist.components, dist.weights) if isinstance(own, Flat) else dist.spelled(own.spelling)  # type: ignore[attr-defined]


def _slots(model: Mixture) -> Any:
    return zip(flatten(model).slots, model.components, strict=True)


def replaced(model: Family, values: Mapping[str, Any]) -> Family:
    """With other values, or holes, under some flat names. A mixture's weights can only be made a hole."""
    if not isinstance(model, Mixture):
        return model.replace(**values) if values else model
    parts = [
        replaced(part, {name: values[slot.flat(name)] for name in part.given if slot.flat(name) in values})
        for slot, part in _slots(model)
    ]
    return model.replace(components=parts, **({"weights": None} if values.keys() & sticks([1.0] * model.k) else {}))


def with_main(model: Family) -> tuple[Family, tuple[str, ...]]:
    """The model, spelled so as to have the parameters that a regression's formula sets, and their flat names."""
    if isinstance(model, Mixture):
        if isinstance(model.k, tuple):
            raise ValueError("only es.regress chooses among a range of k; give this one number of components")
        parts = [part.with_main() if part.main_parameter() else part for part in model.components]
        model = model.replace(components=parts)
        names = (slot.flat(name) for slot, part in _slots(model) if (name := part.main_parameter()))
        if mains := tuple(dict.fromkeys(names)):
            return model, mains
    elif mains := model.main_parameters():
        return model.with_main(), mains
    what = f"{type(model).__name__}'s {model.main}" if model.main else f"a parameter of {type(model).__name__}"
    raise ValueError(
        f"the formula sets {what}, so leave it out of the family, in any spelling; "
        "priors on its coefficients go in prior="
    )


def own_name(name: str) -> str:
    """A flat name without its component."""
    return name.partition("[")[0]


def trial_names(family: type[Distribution]) -> tuple[str, ...]:
    """The settings of a flat family that are numbers of trials."""
    return tuple(name for name in family.setting_names if own_name(name) == "n")


def owner(model: Family, name: str) -> Family:
    """The family that declares a flat name."""
    if not isinstance(model, Mixture):
        return model
    return next((part for slot, part in _slots(model) if name in map(slot.flat, part.given)), model)


def labels(model: Family) -> dict[str, str]:
    """What users call each flat name that they should see. A component that is only a mass at zero has none."""
    own = flat(model)
    if not isinstance(model, Mixture):
        return {name: name for name in own.given}
    shown = {name: name.replace("stick", "weight") for name in own.given}
    if model.is_zero_inflated:
        shown = {name: own_name(name) for name in shown if not name.endswith("[0]")} | {"stick[0]": "zero"}
    return shown


def is_parametric(model: Any) -> TypeGuard[Family]:
    """Whether it is a univariate family with parameters of its own, unlike a mixture or a kernel density."""
    return isinstance(model, Family) and not isinstance(model, Mixture | Nonparametric)


def with_values(model: Family, values: Mapping[str, Any]) -> Family:
    """`model` with other held values, unchecked, and the same holes."""
    return model.unchecked(model.given | dict(values), model.spelling, model.holes)
