"""What `prior=` says to a posterior, and the prior that each parameter gets from it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from estimand.families.base import Distribution
from estimand.families.constraints import Constraint
from estimand.model.priors import Prior, cut_prior

WEAK = "weak"
# In a dict of priors, the key for all the parameters that it does not name.
OTHERS = "*"
_WORDS = (WEAK, "flat", "jeffreys")


def split_prior(prior: Any) -> tuple[dict[str, Any], Any]:
    """The priors by name, and what covers the other parameters: None, a word or a distribution."""
    named = dict(prior) if isinstance(prior, Mapping) else {OTHERS: prior}
    rest = named.pop(OTHERS, None)
    if not (rest is None or isinstance(rest, Distribution) or (type(rest) is str and rest in _WORDS)):
        raise ValueError(
            f'prior must be "weak", "flat", "jeffreys", a distribution or a dict of distributions, not {rest!r:.60}'
        )
    for name, own in named.items():
        if not isinstance(own, Distribution):
            raise ValueError(f'the prior on {name} must be a distribution, not {own!r:.60}; "*" names all the others')
    return named, rest


def lacks_prior(names: Sequence[str], where: str = "give it in prior={...}") -> ValueError:
    return ValueError(
        f'{" and ".join(names):.300} must have a prior, or the posterior may be improper: {where}, or use prior="weak"'
    )


def check_named(named: Iterable[str], known: Iterable[str]) -> None:
    known = list(dict.fromkeys(known))
    if unknown := [name for name in named if name not in known]:
        raise ValueError(f"prior names {unknown[0]!r}, but the parameters are {', '.join(known):.400}")


class StatedPriors(NamedTuple):
    """`defaults` names those that the library chose. `flat` names the parameters that have none."""

    priors: dict[str, Prior]
    defaults: list[str]
    flat: list[str]

    @classmethod
    def of(
        cls,
        ranges: Mapping[str, Constraint],
        given: Mapping[str, Any],
        default: Callable[[str], Any],
        may_be_flat: Callable[[str], bool],
    ) -> "StatedPriors":
        """`default` gives the prior of a parameter that was `given` none, or None."""
        chosen = {name: own for name in ranges if given.get(name) is None and (own := default(name)) is not None}
        dists = {name: own for name in ranges if (own := chosen.get(name) or given.get(name)) is not None}
        flat = [name for name in ranges if name not in dists]
        if unsafe := [name for name in flat if not may_be_flat(name)]:
            raise lacks_prior(unsafe)
        return cls({name: cut_prior(own, ranges[name], name) for name, own in dists.items()}, list(chosen), flat)
