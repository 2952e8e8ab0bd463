"""Distributions and models, by their family's name and their values."""

import functools
import pkgutil
from collections.abc import Iterator
from typing import Any

import numpy as np

import estimand
from estimand.families.base import Distribution
from estimand.families.multivariate.columns import ByColumn
from estimand.families.wrapper import Wrapper
from estimand.report.registry import path_of
from estimand.report.saved.kinds import Supplied, needs_code

# The library's families that have no public name.
_UNLISTED = {
    "BackTransformed": "back_transformed",
    "JointMixture": "mixture",
    "RemainingLife": "family",
    "Rounded": "multivariate.margins",
    **dict.fromkeys(("ConditionalCopula", "ConditionalMargin"), "multivariate.copula"),
    **dict.fromkeys(("Tabulated", "Averaged"), "tabulated"),
    **dict.fromkeys(
        ("ExposedPoisson", "BetaGeometric", "BetaPrime", "RootInverseGamma", "InverseWishart"), "marginals"
    ),
}


class Absent(Distribution):
    """Stands for a user's family that was not supplied. It has its parameters, and nothing else."""

    def __getattr__(self, name: str) -> Any:
        raise needs_code(f"the family {type(self).__name__}", type(self).__name__)

    def __format__(self, digits: str) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={v}' for name, v in self.params.items())})"


@functools.cache
def _absent(name: str) -> type[Absent]:
    return type(name, (Absent,), {})


@functools.lru_cache(maxsize=256)
def _in_library(name: str) -> Any:
    if name in _UNLISTED:
        return pkgutil.resolve_name(f"estimand.families.{_UNLISTED[name]}:{name}")
    found = getattr(estimand, name) if name in dir(estimand) else None
    return found if isinstance(found, type) and issubclass(found, Distribution) else None


def _in_scipy(name: str) -> Any:
    from scipy import stats

    generator = vars(stats).get(name)
    return (
        type(estimand.from_scipy(generator)) if isinstance(generator, stats.rv_continuous | stats.rv_discrete) else None
    )


def _families_in(item: Any) -> Iterator[type]:
    if isinstance(item, type) and issubclass(item, Distribution):
        yield item
    elif isinstance(item, Distribution):
        yield type(item)
        for value in (*item.given.values(), tuple(item.shown_parts if isinstance(item, Wrapper) else ())):
            for part in value.values() if isinstance(value, dict) else value if isinstance(value, tuple) else [value]:
                yield from _families_in(part)


def lacks_code(model: Distribution) -> bool:
    return any(issubclass(family, Absent) for family in _families_in(model))


def require_code(model: Distribution) -> None:
    for family in _families_in(model):
        if issubclass(family, Absent):
            raise needs_code(f"the family {family.__name__}", family.__name__)


@functools.cache
def _source(family: type) -> str:
    if _in_library(family.__name__) is family:
        return "estimand"
    is_wrapped = any(path_of(base) == "families.scipy_family:_SciPyFamily" for base in family.__mro__)
    # One SciPy family makes several classes, which differ only in their edges.
    listed = _in_scipy(family.__name__) if is_wrapped else None
    return "scipy" if listed and listed.scipy_source is vars(family).get("scipy_source") else "own"


def state(dist: Distribution) -> dict[str, Any]:
    family: Any = getattr(type(dist), "wrapper", type(dist))
    found = {"family": family.__name__, "source": _source(family), "given": dist.given}
    if isinstance(dist, ByColumn):
        return found | {"given": {name: own for name, own in dist.arguments.items() if name != "clipped" or own}}
    if isinstance(dist, Wrapper):
        found |= {"parts": dist.shown_parts, "own": list(dist.own_names)}
    if dist.holes:
        found["holes"] = list(dist.holes)
    if (factor := vars(dist).get("cholesky")) is not None:
        # A fit's own Cholesky factor differs in its last digits from one taken of the matrix.
        found["factor"] = {name: vars(factor)[name] for name in ("root", "whitener") if name in vars(factor)}
    return found


def _family(named: dict[str, Any], supplied: Supplied) -> Any:
    name, source = named["family"], named["source"]
    own = supplied.take(lambda item: next((kind for kind in _families_in(item) if kind.__name__ == name), None))
    if source == "own":
        return own or _absent(name)
    if (found := _in_scipy(name) if source == "scipy" else _in_library(name)) is None:
        raise ValueError(f"there is no family {name!r}")
    return found


def _exact(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        value.flags.writeable = False
    return np.float64(value) if type(value) is float else value


def restore(state: dict[str, Any], supplied: Supplied) -> Distribution:
    """The values are taken as they are, since the constructors would round some of them again."""
    family, holes = _family(state, supplied), tuple(state.get("holes", ()))
    given = {name: _exact(value) for name, value in state["given"].items()}
    if lacking := [part for part in state.get("parts", ()) if lacks_code(part)]:
        family = next(own for own in _families_in(lacking[0]) if issubclass(own, Absent))
    elif "parts" in state:
        return family.around(state["parts"], **{name: given[name] for name in state["own"]})
    if issubclass(family, ByColumn):
        return family.unchecked({"clipped": {}} | given) if "margins" in given else family(**given)
    dist = object.__new__(family)
    if issubclass(family, Absent):
        vars(dist).update(given=given, holes=holes, spelling=family.standard_spelling)
        return dist
    names = given.keys() - family.setting_names
    spelling = next((s for s in (family.standard_spelling, *family.spellings) if s.constraints.keys() == names), None)
    if spelling is None or len(given) != len(names) + len(family.setting_names):
        raise estimand.DataError(f"the saved {family.__name__} has {', '.join(given)}, which are not this family's")
    if holes and state["source"] == "scipy":
        # Which parameters are edges depends on those that are held.
        return estimand.from_scipy(family.scipy_source, **given)
    dist.set_values(spelling, given, holes)
    if "factor" in state:
        from estimand.numerics.linalg import Factor

        factor = vars(dist)["cholesky"] = Factor(state["factor"]["root"])
        if "whitener" in state["factor"]:
            factor.whitener = state["factor"]["whitener"]
    return dist
